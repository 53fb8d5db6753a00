//! Who is asking, and what is theirs.
#![expect(unsafe_code, reason = "no safe crate wraps ptrace")]

use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cerco_enforce_bpf::Entry;
use cerco_linux::cgroup::{self, Cgroup};
use cerco_linux::{User, procfs};
use rustix::net::UCred;

use crate::protocol::Hello;

/// Its members may use the helper without sudo.
const GROUP: &CStr = c"cerco";

#[derive(Clone)]
pub(crate) struct Caller {
    /// Whose run it is.
    pub(crate) user: User,
    /// Whether the caller could do all this without us: it is root, came through sudo, or has
    /// started us with its own rights.
    pub(crate) has_root: bool,
    pub(crate) cgroup: PathBuf,
}

impl Caller {
    pub(crate) fn identify(peer: UCred, has_root: bool, hello: &Hello) -> Result<Self> {
        ensure!(has_root || hello.choices.is_none(), "only root may choose where things are kept");
        let chosen = hello.choices.as_ref().filter(|_| peer.uid.is_root()).map(|it| it.user);
        let user = User::with_ids(chosen.unwrap_or((peer.uid.as_raw(), peer.gid.as_raw())));
        let pid = peer.pid.as_raw_pid();
        // The `rootless` backend does without cgroups.
        let cgroup = cgroup::of_process(pid);
        let cgroup = if has_root { cgroup.unwrap_or_default() } else { cgroup? };
        let caller = Self { user, has_root, cgroup };
        if !has_root {
            let name = &caller.user.name;
            ensure!(
                caller.user.is_in(GROUP),
                "{name} hasn't been granted runs; an administrator can type: sudo cerco setup --grant {name}"
            );
            ensure!(!cgroup::is_in_a_run(&caller.cgroup), "a run can't use the helper");
            // Otherwise its policy would be bound to other paths and addresses than ours.
            for kind in ["mnt", "net", "pid", "user", "cgroup"] {
                let id = |of| std::fs::metadata(format!("/proc/{of}/ns/{kind}")).map(|it| it.ino());
                let is_shared = id(pid)? == id(std::process::id() as i32)?;
                ensure!(is_shared, "it doesn't serve another {kind} namespace than the host's");
            }
        }
        Ok(caller)
    }

    pub(crate) fn owns(&self, run: &Entry) -> bool {
        self.has_root || run.uid == self.user.uid
    }

    /// Reaches into an attached workload, with no more rights than the caller has.
    pub(crate) fn does<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        if self.has_root { Ok(work()) } else { self.user.does(work) }
    }

    /// Fails unless the caller may put `cgroup` under rules.
    pub(crate) fn check_cgroup(&self, cgroup: &Cgroup) -> Result<()> {
        let path = cgroup.path().display();
        ensure!(!self.cgroup.starts_with(cgroup.path()), "{path} holds cerco itself");
        let is_root =
            |pid| procfs::status(pid).is_ok_and(|it| [it.ruid, it.euid, it.suid].contains(&0));
        if !self.has_root {
            ensure!(cgroup.owner()? == self.user.uid, "{path} isn't {}'s", self.user.name);
            ensure!(
                !cgroup.processes().into_iter().any(is_root),
                "{path} holds a process of root's"
            );
        }
        Ok(())
    }

    /// Does `work` if `pid` is a process of the caller's that can never gain privileges. A program
    /// that could would be at the mercy of whoever chose its denials.
    pub(crate) fn with_own_process(
        &self,
        pid: u32,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.has_root {
            // Nobody else's process is so much as traced.
            self.check_process(pid)?;
        }
        let _traced = (!self.has_root).then(|| Traced::seize(pid)).transpose()?;
        self.check_process(pid).and_then(|()| work())
    }

    fn check_process(&self, pid: u32) -> Result<()> {
        let status = procfs::status(pid).with_context(|| format!("there is no process {pid}"))?;
        let is_own = [status.ruid, status.euid, status.suid] == [self.user.uid; 3]
            && status.capprm == 0
            && status.egid == status.rgid
            && status.sgid == status.rgid
            && cgroup::of_process(pid)? == self.cgroup;
        ensure!(is_own || self.has_root, "process {pid} isn't {}'s", self.user.name);
        let is_fit = status.nonewprivs == Some(1) && status.threads == 1;
        ensure!(is_fit, "process {pid} could gain privileges");
        Ok(())
    }
}

/// While we trace a process, its pid can't pass to another.
struct Traced(i32);

impl Traced {
    fn seize(pid: u32) -> Result<Self> {
        // SAFETY: the request takes no memory.
        let seized = unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0_usize, 0_usize) } == 0;
        let error = std::io::Error::last_os_error();
        ensure!(seized, "can't hold process {pid}: {error}");
        Ok(Self(pid as i32))
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        let mut status = 0;
        // SAFETY: only `status` is written. A process must be stopped to be let go.
        unsafe {
            libc::ptrace(libc::PTRACE_INTERRUPT, self.0, 0_usize, 0_usize);
            libc::waitpid(self.0, &mut status, libc::__WALL);
            let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
            libc::ptrace(libc::PTRACE_DETACH, self.0, 0_usize, signal as usize);
        }
    }
}
