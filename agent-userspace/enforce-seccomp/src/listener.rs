//! The descriptor on which the kernel reports stopped system calls and takes their answers.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

use crate::errno::{Result, checked};

/// Once a worker has a call, only a fatal signal ends the wait. Otherwise a restarted call could
/// take effect twice.
const NEEDED_FLAGS: libc::c_ulong = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    // Without this, some kernels slow the whole run down with a speculation barrier.
    | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;

/// From Linux 7.4, a signal that comes before a worker has the call restarts it, and gives no `EINTR`.
const RESTART_BEFORE_RECV: libc::c_ulong = 1 << 6;

const SYNC_WAKE_UP: libc::c_ulong = 1;

/// The kernel's own "restart, or fail with EINTR, as the signal's handler asks".
pub(crate) const ERESTARTSYS: i32 = 512;
/// And its "restart in any case".
pub(crate) const ERESTARTNOINTR: i32 = 513;

pub(crate) fn is_supported() -> bool {
    accepts(NEEDED_FLAGS)
}

pub(crate) fn filter_flags() -> libc::c_ulong {
    Some(NEEDED_FLAGS | RESTART_BEFORE_RECV).filter(|&all| accepts(all)).unwrap_or(NEEDED_FLAGS)
}

fn accepts(flags: libc::c_ulong) -> bool {
    // SAFETY: the program is null, so nothing is installed. The flags are checked before it.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0) };
    checked(result) == Err(Errno::FAULT)
}

pub(crate) struct Listener(OwnedFd);

impl Listener {
    /// Stands for the call of a process that is held by its tracer, and so keeps its pid.
    pub(crate) const HELD: u64 = u64::MAX;

    pub(crate) fn new(fd: OwnedFd) -> Self {
        // Since Linux 6.6, caller and worker can take turns on one CPU. It is only a speed-up.
        // SAFETY: the request takes a number.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    pub(crate) fn receive(&self) -> Result<seccomp_notif> {
        // SAFETY: the structure holds only numbers, and the kernel wants it zeroed.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request fills in a `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
        Ok(call)
    }

    /// Whether the caller still waits, so that its pid is still its own.
    pub(crate) fn is_waiting(&self, mut id: u64) -> bool {
        id == Self::HELD
            // SAFETY: the request reads a `u64`.
            || retry_on_intr(|| unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) })
                .is_ok()
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.state().contains(PollFlags::IN)
    }

    /// False once every confined process has gone.
    pub(crate) fn wait_for_call(&self) -> bool {
        cerco_linux::wait_for([&self.0], None) && !self.is_unused()
    }

    /// Whether every confined process has gone.
    pub(crate) fn is_unused(&self) -> bool {
        self.state().contains(PollFlags::HUP)
    }

    pub(crate) fn finish(&self, id: u64, result: Result<i64>) {
        let error = result.err().map_or(0, |errno| -errno.raw_os_error());
        self.send(seccomp_notif_resp { id, val: result.unwrap_or(0), error, flags: 0 });
    }

    /// Lets the kernel carry the call out.
    pub(crate) fn resume(&self, id: u64) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(seccomp_notif_resp { id, val: 0, error: 0, flags });
    }

    /// Ends the call as a signal would. The caller must have one pending.
    pub(crate) fn interrupt(&self, id: u64) {
        self.send(seccomp_notif_resp { id, val: 0, error: -ERESTARTSYS, flags: 0 });
    }

    /// Has the caller make the call again. It must have a signal or a tracer's stop pending.
    pub(crate) fn restart(&self, id: u64) {
        self.send(seccomp_notif_resp { id, val: 0, error: -ERESTARTNOINTR, flags: 0 });
    }

    /// Ends the call with a copy of `file` as its result.
    pub(crate) fn hand_over(&self, id: u64, file: BorrowedFd<'_>, close_on_exec: bool) {
        let added = self.add(id, file, libc::SECCOMP_ADDFD_FLAG_SEND as u32, close_on_exec);
        if added.is_err() {
            self.finish(id, added);
        }
    }

    /// The same but slower, with our copy closed first. While we hold a file that the caller has
    /// written and closed, it can't be run, and watchers aren't told of the write.
    pub(crate) fn give_away(&self, id: u64, file: OwnedFd, close_on_exec: bool) {
        let added = self.add(id, file.as_fd(), 0, close_on_exec);
        drop(file);
        self.finish(id, added);
    }

    /// Gives the caller a copy of `file`, and says under which number. Its call goes on waiting.
    pub(crate) fn add_descriptor(&self, id: u64, file: BorrowedFd<'_>) -> Result<i32> {
        self.add(id, file, 0, true).map(|number| number as i32)
    }

    fn add(&self, id: u64, file: BorrowedFd<'_>, flags: u32, close_on_exec: bool) -> Result<i64> {
        let mut addition = seccomp_notif_addfd {
            id,
            flags,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads a `seccomp_notif_addfd`.
        retry_on_intr(|| unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) })
    }

    fn send(&self, mut answer: seccomp_notif_resp) {
        // This fails only if the caller has been killed.
        // SAFETY: the request reads a `seccomp_notif_resp`.
        let _ =
            retry_on_intr(|| unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) });
    }

    fn state(&self) -> PollFlags {
        let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
        let _ = poll(&mut watched, Some(&Timespec::default()));
        watched[0].revents()
    }

    /// # Safety
    ///
    /// `T` is the type that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i64> {
        // SAFETY: the caller vouches for the type.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }
}
