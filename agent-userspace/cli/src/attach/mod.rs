//! `cerco attach`.

mod engine;
mod oci;
mod slice;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cerco_guard::signals::Signals;
use cerco_guard::{Exit, Front, Target, Unavailable, User};
use cerco_net::Secrets;
use cerco_trace::Outcome;
use rustix::process::Signal;

use self::workload::Workload;
use crate::supervisor::{Brief, GuardArgs, Supervisor};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// A cgroup, by its folder or its path in the hierarchy, or a systemd slice
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// The cgroup that holds this process
    #[arg(long, value_name = "PID")]
    pid: Option<u32>,
    /// A running Podman or Docker container
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Wait for the container that `docker run --cgroup-parent PATH` will start
    #[arg(long, value_name = "PATH")]
    cgroup_parent: Option<PathBuf>,
    /// Act as an OCI createRuntime hook, and guard that container in the background
    #[arg(long)]
    oci_hook: bool,
}

impl Args {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        crate::elevate::become_root()?;
        if self.which.oci_hook && !oci::is_background() {
            return oci::start_background();
        }
        let workload = match &self.which {
            Which { cgroup: Some(path), .. } => Workload::in_cgroup(path)?,
            Which { pid: Some(pid), .. } => Workload::around(*pid)?,
            Which { container: Some(name), .. } => Workload::container(name, user)?,
            Which { cgroup_parent: Some(path), .. } => Workload::expected_in(path, user)?,
            _ => Workload::starting(oci::container_pid()?)?,
        };
        crate::front::behind(crate::FAILED, |front| self.supervise(user, workload, front))
    }

    fn supervise(self, user: &User, workload: Workload, front: &Front) -> Result<Exit> {
        let signals = Signals::catch()?;
        front.relay_to(std::process::id())?;
        let brief = Brief::new(self.guard, user, None, Secrets::default())?;
        let guard = brief.strongest_backend(|backend| {
            let message = "attach needs lsm or fmod-ret, since seccomp can't be put on a process that is already running";
            backend.in_kernel().then_some(()).context(message).context(Unavailable)?;
            // The proof denies everything for a moment, so it is made on a process of our own.
            crate::doctor::prove(backend)?;
            let target = Target::Existing { cgroup: workload.cgroup.path().to_owned(), container: workload.is_container() };
            let mut guard = brief.guard(backend, target)?;
            if !workload.expected {
                guard.start_network(&brief, workload.running_container()?)?;
            }
            guard.fence.arm()?;
            Ok(guard)
        })?;
        let mut supervisor = Supervisor::start(brief, guard, workload.description.clone())?;
        oci::report_ready();
        let outcome = wait(&mut supervisor, &signals, workload.expected)?;
        let was_started = supervisor.knows_container();
        supervisor.finish(outcome)?;
        ensure!(
            was_started || !workload.expected || workload.cgroup.exists(),
            "{} was removed before a container started in it, so nothing was guarded",
            workload.cgroup.path().display()
        );
        Ok(Exit::Code(0))
    }
}

/// Serves until the workload ends, or we are told to leave it.
fn wait(supervisor: &mut Supervisor<'_>, signals: &Signals, expected: bool) -> Result<Outcome> {
    let mut has_started = false;
    loop {
        // A container that is starting waits for us, so look often.
        let soon = (expected && !supervisor.knows_container())
            .then(|| Instant::now() + Duration::from_millis(20));
        if supervisor.serve(signals, soon)? {
            supervisor.cgroup().kill()?;
            return Ok(Outcome::Stopped);
        }
        while let Some(received) = signals.receive() {
            if let Some(Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT) =
                Signal::from_named_raw(received.signal)
            {
                return Ok(Outcome::Detached);
            }
        }
        let cgroup = supervisor.cgroup();
        has_started |= supervisor.knows_container() || (!expected && !cgroup.is_empty());
        if (has_started && cgroup.is_empty()) || !cgroup.exists() {
            return Ok(Outcome::Detached);
        }
    }
}
