//! A process that takes a descriptor over if this one dies.

use std::ffi::CStr;
use std::io::{self, PipeWriter};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::descriptors::{close_all_but, let_go_of_pipes, wait_for};
use crate::launch::fork;

/// It does nothing while this is held, and is ended when this is dropped.
pub struct Successor {
    pid: Pid,
    _alive: PipeWriter,
}

impl Successor {
    /// `carry_on` runs in a fork of a process with threads, so it may take no lock but the allocator's.
    pub fn start(
        name: &CStr,
        kept: BorrowedFd<'_>,
        carry_on: impl FnOnce(OwnedFd),
    ) -> io::Result<Self> {
        let (kept, (death, _alive)) = (kept.try_clone_to_owned()?, io::pipe()?);
        if let Some(pid) = fork()? {
            return Ok(Self { pid, _alive });
        }
        // SAFETY: the process ends below, and drops nothing else.
        unsafe { close_all_but([&kept, &death]) };
        let_go_of_pipes();
        // It must outlast the job's terminal and signals, and keep nobody's pipe open.
        let _ = (rustix::process::setsid(), rustix::stdio::dup2_stderr(&death));
        let _ = rustix::thread::set_name(name);
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        wait_for([&death], None);
        carry_on(kept);
        // SAFETY: it ends the process, without running the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}
