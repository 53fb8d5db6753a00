//! What /proc says, with the errors that a system call returns.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use cerco_linux::procfs::{self, Stat, Status};
use rustix::io::Errno;

use crate::errno::{Result, checked, errno};

/// Reads a small file that the kernel makes up.
pub(crate) fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(errno)
}

pub(crate) fn status(tid: u32) -> Result<Status> {
    procfs::status(tid).map_err(errno)
}

pub(crate) fn stat(tid: u32) -> Result<Stat> {
    procfs::stat(tid).map_err(errno)
}

/// A path that leads to the very object behind one of our descriptors.
pub(crate) fn path_to(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub(crate) fn parse<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Whether `tid` is a thread of `process`.
pub(crate) fn is_thread_of(process: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is never delivered.
    let result = checked(unsafe { libc::syscall(libc::SYS_tgkill, process, tid, 0) });
    !matches!(result, Err(Errno::SRCH | Errno::INVAL))
}

/// The process that a pidfd of ours stands for.
pub(crate) fn pid_behind(fd: impl AsFd) -> Result<u32> {
    let info = read(format!("/proc/self/fdinfo/{}", fd.as_fd().as_raw_fd()))?;
    let pid = info.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Pid:"));
    // One that has ended shows -1, and one from another namespace 0.
    parse(pid.ok_or(Errno::BADF)?.trim_ascii()).filter(|&pid| pid != 0).ok_or(Errno::SRCH)
}
