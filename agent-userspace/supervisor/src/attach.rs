//! A run of a workload that cerco didn't start.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cerco_enforce::Unavailable;
use cerco_helper::protocol::{self, Target};
use cerco_linux::signals::Signals;
use cerco_linux::{Front, Limits};
use cerco_trace::Outcome;
use rustix::process::Signal;

use crate::connection::Connection;
use crate::enforcement::{Enforcement, prove, strongest_backend};
use crate::load::load_policy;
use crate::request::Request;
use crate::supervisor::{Finished, Supervisor, TICK};
use crate::workload::Workload;

/// A container that is starting waits for us, so we look this often.
const SOON: Duration = Duration::from_millis(20);

/// A workload that is under rules, and recorded.
pub struct Attachment {
    supervisor: Supervisor,
    workload: Workload,
    signals: Signals,
}

impl Attachment {
    /// Puts the rules in force.
    pub fn start(
        connection: Connection,
        front: &Front,
        mut request: Request,
        workload: Workload,
    ) -> Result<Self> {
        anyhow::ensure!(
            request.selection.ssh.is_empty(),
            "--ssh needs `cerco run`, since no variable can lead a running process to an agent"
        );
        let signals = Signals::catch()?;
        front.relay_to_self()?;
        request.setting.in_container = workload.is_container();
        request.setting.git_config_unread = true;
        // No variable can lead a process that is already running to a private home.
        request.setting.shares_home = true;
        let (policy, helper) = (load_policy(&connection, &mut request)?, &connection.helper);
        crate::models::choose_servers(&mut request, None, &policy)?;
        let mut enforcement = strongest_backend(request.options.backend, |backend| {
            let message = "attach needs lsm or fmod-ret, since seccomp can't be put on a process that is already running";
            backend.in_kernel().then_some(()).context(message).context(Unavailable)?;
            // The proof denies everything for a moment, so it is made on a process of our own.
            prove(helper, backend)?;
            let target = (
                Target::Existing { container: workload.is_container() },
                &[workload.cgroup.as_fd()][..],
            );
            Enforcement::prepare(helper, backend, target, &request.options, Arc::clone(&policy))
        })?;
        if !workload.expected {
            enforcement.start_network(
                &connection,
                &request.options,
                &request.secrets,
                workload.contained,
            )?;
        }
        helper.ask::<()>(protocol::Request::Arm)?;
        let description = workload.description.clone();
        let supervisor =
            Supervisor::start(connection, request, enforcement, Limits::default(), description)?;
        Ok(Self { supervisor, workload, signals })
    }

    /// Its id, its mode and its backend, in a line.
    pub fn announcement(&self) -> String {
        self.supervisor.announcement()
    }

    /// Serves until the workload ends, or we are told to leave it. After an error the rules stay.
    pub fn supervise(mut self) -> Finished<()> {
        let outcome = match self.wait() {
            Ok(outcome) => outcome,
            Err(error) => return Finished { summary: None, result: Err(error) },
        };
        let result = self.check_that_it_started();
        self.supervisor.finish(outcome, result)
    }

    fn check_that_it_started(&self) -> Result<()> {
        let Workload { cgroup, expected, .. } = &self.workload;
        ensure!(
            self.supervisor.enforcement.in_container || !expected || cgroup.exists(),
            "{} was removed before a container started in it, so nothing was guarded",
            cgroup.path().display()
        );
        Ok(())
    }

    fn wait(&mut self) -> Result<Outcome> {
        let cgroup = self.supervisor.enforcement.cgroup.clone().context("the run has no cgroup")?;
        let expected = self.workload.expected;
        let mut has_started = false;
        loop {
            let is_awaited = expected && !self.supervisor.enforcement.in_container;
            if self.supervisor.serve(&self.signals, if is_awaited { SOON } else { TICK })? {
                cgroup.kill()?;
                return Ok(Outcome::Stopped);
            }
            self.admit_container()?;
            while let Some(received) = self.signals.receive() {
                if let Some(Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT) =
                    Signal::from_named_raw(received.signal)
                {
                    return Ok(Outcome::Detached);
                }
            }
            has_started |=
                self.supervisor.enforcement.in_container || (!expected && !cgroup.is_empty());
            if (has_started && cgroup.is_empty()) || !cgroup.exists() {
                return Ok(Outcome::Detached);
            }
        }
    }

    /// Sets up a container whose first process the kernel has stopped for us.
    fn admit_container(&mut self) -> Result<()> {
        let Supervisor { connection, request, enforcement, .. } = &mut self.supervisor;
        let waiting: Option<u32> = connection.helper.ask(protocol::Request::TakeWaitingProcess)?;
        let Some(pid) = waiting else { return Ok(()) };
        enforcement.start_network(connection, &request.options, &request.secrets, waiting)?;
        connection.helper.ask(protocol::Request::Continue(pid as i32))
    }
}
