//! The signal that gets one of our threads out of a blocking system call.

use crate::errno::{Result, checked};

/// Makes the call fail with `EINTR`.
pub(crate) fn wake_signal() -> i32 {
    libc::SIGRTMAX() - 1
}

pub(crate) fn catch_wake_signal() -> Result<()> {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: all zeros is an action with no flags and an empty mask. The handler does nothing.
    checked(unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as *const () as usize;
        libc::sigaction(wake_signal(), &action, std::ptr::null_mut())
    })
    .map(drop)
}

/// New threads inherit this. It also keeps a `SIGXFSZ` meant for a caller from ending the supervisor.
pub(crate) fn block_other_signals() {
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut blocked = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, wake_signal());
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
    }
}
