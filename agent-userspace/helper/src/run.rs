//! The run that this helper serves, as its threads share it.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use cerco_enforce::Backend;
use cerco_enforce_bpf::KernelRun;
use cerco_linux::{Answer, Channel, cgroup};

use crate::protocol::NetworkRequest;

/// How far the run has come, which decides what is left behind when the helper ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It has run nothing, so nothing is left.
    Unrecorded,
    /// It is left as an orphan, whose rules stay in force.
    Recording,
    /// It can do no more, and the recorder is storing the last of it.
    Ending,
    Sealed,
}

pub(crate) struct Run {
    pub(crate) kernel: KernelRun,
    pub(crate) backend: Backend,
    pub(crate) audit: bool,
    pub(crate) folder: PathBuf,
    pub(crate) stage: Mutex<Stage>,
}

impl Run {
    pub(crate) fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.kernel.entry().attached
    }

    pub(crate) fn contains(&self, pid: u32) -> bool {
        cgroup::holds(self.kernel.cgroup().path(), pid)
    }

    /// Gives the run back if cerco made its cgroup.
    pub(crate) fn if_new(self: &Arc<Self>) -> Result<&Arc<Self>> {
        ensure!(!self.is_attached(), "the run is attached");
        Ok(self)
    }

    /// Gives the run back if it isn't being recorded yet.
    pub(crate) fn if_unstarted(self: &Arc<Self>) -> Result<&Arc<Self>> {
        ensure!(*self.stage() == Stage::Unrecorded, "the run has started");
        Ok(self)
    }

    /// Gives `pid` back if it belongs to the run.
    pub(crate) fn own(&self, pid: u32) -> Result<u32> {
        ensure!(self.contains(pid), "process {pid} isn't in this run");
        Ok(pid)
    }

    /// Listens in the run's folder. Anyone may connect: who they are is checked afterwards.
    pub(crate) fn listen(&self, name: &str) -> Result<OwnedFd> {
        let path = self.folder.join(name);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("can't listen at {}", path.display()))?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        Ok(listener.into())
    }

    /// Lifts the rules from an attached cgroup, or ends the processes of a new one.
    pub(crate) fn end(&self) -> Result<()> {
        if self.is_attached() {
            return self.kernel.disarm();
        }
        ensure!(
            self.kernel.cgroup().kill()?,
            "a process of run {} is stuck in the kernel; it stays under the rules, and a later command will clean up",
            self.kernel.entry().id
        );
        Ok(self.kernel.count_lost_exits()?)
    }

    /// Answers a resolver and proxy, on a thread of its own. Gives their end of the channel.
    pub(crate) fn serve_network(self: &Arc<Self>) -> Result<OwnedFd> {
        let ((channel, theirs), run) = (Channel::pair()?, Arc::downgrade(self));
        let answer = move |request, _| {
            let run = run.upgrade().context("the run has ended")?;
            match request {
                NetworkRequest::Bind { address, name, inspected } => {
                    Answer::of(run.kernel.bind(address, &name, inspected)?)
                }
                NetworkRequest::Origin(protocol, peer) => {
                    Answer::of(run.kernel.steered(protocol, peer))
                }
            }
        };
        std::thread::Builder::new().spawn(move || while channel.serve(&answer).is_ok() {})?;
        Ok(theirs)
    }
}
