//! What /proc says about a process.

use std::fmt::Display;
use std::io;

use procfs_core::FromRead;
pub use procfs_core::process::{Stat, Status};
pub use procfs_core::{CGroupControllers, Devices, FromRead as Parse, ProcessCGroups};

/// Parses the file at `path`.
pub fn read<T: FromRead>(path: &str) -> io::Result<T> {
    // A process picks its own name, which needn't be UTF-8.
    let bytes = std::fs::read(path)?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).map_err(io::Error::other)
}

/// The `status` of a process or a thread.
pub fn status(pid: impl Display) -> io::Result<Status> {
    read(&format!("/proc/{pid}/status"))
}

/// The `stat` of a thread, or of a process's main thread.
pub fn stat(pid: impl Display) -> io::Result<Stat> {
    read(&format!("/proc/{pid}/task/{pid}/stat"))
}

/// Whether there is a process or a thread with this id.
pub fn exists(pid: u32) -> bool {
    rustix::fs::stat(format!("/proc/{pid}")).is_ok()
}

/// The ids of all processes.
pub fn processes() -> io::Result<impl Iterator<Item = u32>> {
    Ok(std::fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}
