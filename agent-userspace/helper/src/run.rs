//! The run that this helper serves, as its threads share it.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use cerco_enforce::Backend;
use cerco_enforce_bpf::{Entry, KernelRun, RingSource, RootlessRun};
use cerco_linux::cgroup::{self, Cgroup};
use cerco_linux::{Answer, Channel, at_socket};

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

/// What has been made for a run.
pub(crate) enum Made {
    InKernel(Box<KernelRun>),
    Rootless(Box<RootlessRun>),
}

pub(crate) struct Run {
    pub(crate) made: Made,
    pub(crate) backend: Backend,
    pub(crate) audit: bool,
    pub(crate) folder: PathBuf,
    pub(crate) stage: Mutex<Stage>,
    pub(crate) overlays: Mutex<Vec<(PathBuf, OwnedFd)>>,
}

impl Run {
    pub(crate) fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn overlays(&self) -> MutexGuard<'_, Vec<(PathBuf, OwnedFd)>> {
        self.overlays.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add_overlay(&self, place: PathBuf, top: OwnedFd) -> Result<()> {
        const MOST: usize = 64;
        let is_overlay = rustix::fs::fstatfs(&top)?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
        ensure!(
            is_overlay && self.overlays().len() < MOST,
            "a dry run has at most {MOST} overlays"
        );
        self.kernel().map_or(Ok(()), |kernel| kernel.learn_overlay(&top))?;
        self.overlays().push((place, top));
        Ok(())
    }

    pub(crate) fn kernel(&self) -> Result<&KernelRun> {
        match &self.made {
            Made::InKernel(kernel) => Ok(kernel),
            Made::Rootless(_) => bail!("the run has nothing in the kernel"),
        }
    }

    pub(crate) fn entry(&self) -> &Entry {
        match &self.made {
            Made::InKernel(kernel) => kernel.entry(),
            Made::Rootless(rootless) => rootless.entry(),
        }
    }

    pub(crate) fn cgroup(&self) -> Option<&Cgroup> {
        match &self.made {
            Made::InKernel(kernel) => Some(kernel.cgroup()),
            Made::Rootless(rootless) => rootless.cgroup.as_ref(),
        }
    }

    pub(crate) fn ring(&self) -> Result<Arc<dyn RingSource>> {
        match &self.made {
            Made::InKernel(kernel) => Ok(kernel.ring()?),
            Made::Rootless(rootless) => Ok(Arc::clone(&rootless.ring) as _),
        }
    }

    pub(crate) fn admit(&self, pid: u32) -> Result<()> {
        match &self.made {
            Made::InKernel(kernel) => kernel.admit(pid),
            Made::Rootless(rootless) => rootless.admit(pid),
        }
    }

    pub(crate) fn release(&self) -> Result<()> {
        match &self.made {
            Made::InKernel(kernel) => kernel.release(),
            Made::Rootless(rootless) => rootless.release(),
        }
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.entry().attached
    }

    pub(crate) fn contains(&self, pid: u32) -> bool {
        self.cgroup().is_some_and(|it| cgroup::holds(it.path(), pid))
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
        let listener = at_socket(&path, UnixListener::bind)
            .with_context(|| format!("can't listen at {}", path.display()))?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        Ok(listener.into())
    }

    /// Lifts the rules from an attached cgroup, or ends the processes of a new one.
    pub(crate) fn end(&self) -> Result<()> {
        if self.is_attached() {
            return self.kernel()?.disarm();
        }
        ensure!(
            self.cgroup().map_or(Ok(true), Cgroup::kill)?,
            "a process of run {} is stuck in the kernel; it stays under the rules, and a later command will clean up",
            self.entry().id
        );
        Ok(self.kernel().map_or(Ok(()), KernelRun::count_lost_exits)?)
    }

    /// Answers a resolver and proxy, on a thread of its own. Gives their end of the channel.
    pub(crate) fn serve_network(self: &Arc<Self>) -> Result<OwnedFd> {
        let run = Arc::downgrade(self);
        let answer = move |request, _| {
            let run = run.upgrade().context("the run has ended")?;
            match request {
                NetworkRequest::Bind { address, name, inspected } => {
                    Answer::of(run.kernel()?.bind(address, &name, inspected)?)
                }
                NetworkRequest::Origin(protocol, peer) => {
                    Answer::of(run.kernel()?.steered(protocol, peer))
                }
            }
        };
        Ok(Channel::answering(answer)?)
    }
}
