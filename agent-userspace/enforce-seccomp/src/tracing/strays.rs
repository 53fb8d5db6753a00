//! How a process ends, as one that isn't its tracer or its parent can learn it.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::procfs;

/// Calls `ended` with the status, if that can be had, on another thread.
pub(super) fn watch(pid: u32, ended: impl FnOnce(Option<i32>) + Send + 'static) {
    let handle = Pid::from_raw(pid as i32).and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok());
    let Some(handle) = handle else { return ended(None) };
    let wait = move || {
        cerco_linux::wait_for([&handle], None);
        ended(status_of_zombie(pid, &handle).or_else(|| status_of_reaped(&handle)));
    };
    // Without a thread, the exit counts as lost when the run ends.
    let _ = std::thread::Builder::new().stack_size(256 << 10).spawn(wait);
}

fn status_of_zombie(pid: u32, handle: &OwnedFd) -> Option<i32> {
    let status = procfs::stat(pid).ok()?.exit_code;
    // Otherwise the pid may have passed to another.
    status.filter(|_| procfs::pid_behind(handle) == Ok(pid))
}

/// The kernel keeps it from Linux 6.15.
fn status_of_reaped(handle: &OwnedFd) -> Option<i32> {
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const EXIT: u32 = 1 << 3;
    // The first word of a `pidfd_info` says what it has, and the sixteenth is the status.
    let mut info = [0_u32; 16];
    info[0] = EXIT;
    // SAFETY: the request fills in 64 bytes.
    let result = unsafe { libc::ioctl(handle.as_raw_fd(), PIDFD_GET_INFO as _, info.as_mut_ptr()) };
    (result == 0 && info[0] & EXIT != 0).then_some(info[15] as i32)
}
