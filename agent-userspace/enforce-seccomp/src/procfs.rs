//! What /proc says, with the errors that a system call returns.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use cerco_linux::procfs::{self, Stat, Status};
use rustix::fs::{Mode, OFlags};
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

/// The threads of the process that `tid` is in.
pub(crate) fn threads(tid: u32) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(format!("/proc/{tid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The thread's namespace of a `kind` such as `mnt`.
pub(crate) fn namespace(tid: u32, kind: &str) -> Result<OwnedFd> {
    rustix::fs::open(format!("/proc/{tid}/ns/{kind}"), OFlags::CLOEXEC, Mode::empty())
}

/// Whether that is ours too.
pub(crate) fn shares_namespace(tid: u32, kind: &str) -> Result<bool> {
    let name = |path: String| rustix::fs::readlink(path, Vec::new());
    match name(format!("/proc/self/ns/{kind}")) {
        // This kernel has only the one.
        Err(Errno::NOENT) => Ok(true),
        ours => Ok(ours? == name(format!("/proc/{tid}/ns/{kind}"))?),
    }
}

/// The value of `key` in the text of an `fdinfo`.
pub(crate) fn field<'a>(info: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut lines = info.split(|&byte| byte == b'\n');
    lines.find_map(|line| Some(line.strip_prefix(key.as_bytes())?.strip_prefix(b":")?.trim_ascii()))
}

/// Whether the descriptor that an `fdinfo` describes was opened with `flag`.
pub(crate) fn has_flag(info: &[u8], flag: i32) -> Option<bool> {
    Some(i32::from_str_radix(str::from_utf8(field(info, "flags")?).ok()?, 8).ok()? & flag != 0)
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
    // One that has ended shows -1, and one from another namespace 0.
    parse(field(&info, "Pid").ok_or(Errno::BADF)?).filter(|&pid| pid != 0).ok_or(Errno::SRCH)
}
