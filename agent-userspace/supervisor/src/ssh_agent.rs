//! The process that answers a run's SSH agent socket.
//!
//! It parses what the run sends. So it is a program of its own, which has no key and no capability,
//! and can open no file, start no program and reach no network.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use cerco_core::Action;
use cerco_core::event::{ProcessId, Resource, Rules, Verdict};
use cerco_enforce::{NO_PROCESS, Operation};
use cerco_linux::{Answer, Channel, User, confine, role};
use cerco_ssh::{Event, Grant};

use crate::enforcement::Enforcement;

/// The whole life of the process.
pub fn main() -> Result<ExitCode> {
    let supervisor = role::enter(role::SSH)?;
    // It keeps the user's id, since their agent answers no other.
    let ids = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    User::switch_to(ids, &[])?;
    confine::to_unix_sockets()?;
    let start = |grant: Grant, descriptors: cerco_linux::Descriptors| {
        let [listener, records] = descriptors.take()?;
        let (listener, records) = (UnixListener::from(listener), Channel::from(records));
        let record = move |pid, event| records.ask(&(pid, event)).unwrap_or(false);
        std::thread::Builder::new().spawn(move || cerco_ssh::serve(&listener, &grant, &record))?;
        Answer::of(())
    };
    while supervisor.serve(start).is_ok() {}
    Ok(ExitCode::SUCCESS)
}

/// That process, as the supervisor has it. It ends when this is dropped.
pub(crate) struct Agent {
    channel: Channel,
    listener: UnixListener,
    grant: Grant,
}

impl Agent {
    pub(crate) fn start(listener: UnixListener, grant: Grant) -> Result<Self> {
        let started = role::start(role::SSH, &[], Stdio::null());
        Ok(Self { channel: started.context("can't start the SSH agent")?.1, listener, grant })
    }

    /// Has it begin to answer, and records what it does.
    pub(crate) fn serve(&self, enforcement: &Enforcement) -> Result<()> {
        let (state, members) = (Arc::clone(&enforcement.state), Arc::clone(&enforcement.members));
        let policy_version = enforcement.version;
        let records = Channel::answering(move |(pid, event): (u32, Event), _| {
            let operation = Operation {
                // Under seccomp, the supervisor itself connects for the run.
                process: if members.contains(pid) {
                    ProcessId { pid, started: 0 }
                } else {
                    NO_PROCESS
                },
                action: Action::System,
                resource: Resource::Other { text: event.text },
                policy_version,
                marks: state.marks(),
            };
            let verdict = if event.is_allowed { Verdict::Allow } else { Verdict::Deny };
            Answer::of(state.record(&operation.decided(verdict, Rules::Named(vec![event.rule]), 0)))
        })?;
        self.channel.call::<()>(&self.grant, &[self.listener.as_fd(), records.as_fd()]).map(drop)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.channel.close();
    }
}
