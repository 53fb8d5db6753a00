//! The errors that a stopped system call returns.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

/// The error is what the caller's system call returns.
pub(crate) type Result<T, E = Errno> = std::result::Result<T, E>;

/// The kernel's own "make the call again, whatever a signal's handler asks". The caller must have
/// been interrupted by its tracer.
pub(crate) const RESTART: Errno = Errno::from_raw_os_error(513);

/// Turns a C function's -1 into its error.
pub(crate) fn checked(result: impl Into<i64>) -> Result<i64> {
    match result.into() {
        -1 => Err(errno(io::Error::last_os_error())),
        value => Ok(value),
    }
}

pub(crate) fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Takes charge of the descriptor that a system call has just returned.
///
/// # Safety
///
/// `result` is -1, or a descriptor that nothing else owns.
pub(crate) unsafe fn owned(result: i64) -> Result<OwnedFd> {
    // SAFETY: the caller vouches for it.
    checked(result).map(|fd| unsafe { std::os::fd::FromRawFd::from_raw_fd(fd as i32) })
}
