//! What /proc says about a process.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{Result, checked};

/// Reads a small file that the kernel makes up.
pub(super) fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    read_all(rustix::fs::open(path.as_ref(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
}

pub(super) fn read_all(file: impl AsFd) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        text.reserve(4096);
        if rustix::io::read(&file, spare_capacity(&mut text))? == 0 {
            return Ok(text);
        }
    }
}

/// A path that leads to the very object behind one of our descriptors.
pub(super) fn path_to(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub(super) fn parse<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Whether `tid` is a thread of `process`.
pub(super) fn is_thread_of(process: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is never delivered.
    let result = checked(unsafe { libc::syscall(libc::SYS_tgkill, process, tid, 0) });
    !matches!(result, Err(Errno::SRCH | Errno::INVAL))
}

pub(super) fn exists(pid: u32) -> bool {
    rustix::fs::stat(format!("/proc/{pid}")).is_ok()
}

pub(super) fn processes() -> Result<impl Iterator<Item = u32>> {
    let entries = std::fs::read_dir("/proc").map_err(super::errno)?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// A file of `Key: value` lines.
pub(super) struct Fields(Vec<u8>);

impl Fields {
    pub(super) fn status(tid: u32) -> Result<Self> {
        read(format!("/proc/{tid}/status")).map(Self)
    }

    pub(super) fn of_descriptor(fd: impl AsFd) -> Result<Self> {
        read(format!("/proc/self/fdinfo/{}", fd.as_fd().as_raw_fd())).map(Self)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.value(key).is_ok()
    }

    pub(super) fn number(&self, key: &str, radix: u32) -> Result<u64> {
        u64::from_str_radix(self.value(key)?, radix).map_err(|_| Errno::IO)
    }

    pub(super) fn numbers(&self, key: &str) -> Result<Vec<u32>> {
        let words = self.value(key)?.split_ascii_whitespace();
        words.map(|word| word.parse().map_err(|_| Errno::IO)).collect()
    }

    fn value(&self, key: &str) -> Result<&str> {
        // A process picks its own name, but the kernel escapes line ends in it.
        let mut lines = self.0.split(|&byte| byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b":"));
        value.and_then(|value| str::from_utf8(value).ok()).map(str::trim).ok_or(Errno::IO)
    }
}

/// The start of a `stat` file.
pub(super) struct Stat {
    pub(super) state: char,
    pub(super) group: u32,
    pub(super) session: u32,
    /// The controlling terminal's device number, or 0.
    pub(super) terminal: u32,
}

impl Stat {
    pub(super) fn of(tid: u32) -> Result<Self> {
        let text = read(format!("/proc/{tid}/task/{tid}/stat"))?;
        let after_name = text.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        Self::parse(after_name).ok_or(Errno::IO)
    }

    fn parse(fields: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(fields).ok()?.split_ascii_whitespace();
        let state = fields.next()?.chars().next()?;
        let mut numbers = fields.skip(1).map_while(|field| field.parse::<i32>().ok());
        let mut next = || numbers.next().map(i32::cast_unsigned);
        Some(Self { state, group: next()?, session: next()?, terminal: next()? })
    }
}
