//! A container's root and files.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, ResolveFlags};

/// A container, as seen through one of its processes.
pub struct Container {
    pub pid: u32,
    pub(super) root: OwnedFd,
}

impl Container {
    /// `None` if the process has the same root as we do.
    pub fn of_process(pid: u32) -> Result<Option<Self>> {
        let open =
            |path: &str| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let root = open(&format!("/proc/{pid}/root"))
            .with_context(|| format!("can't open the root of process {pid}"))?;
        let (theirs, ours) = (rustix::fs::fstat(&root)?, rustix::fs::fstat(open("/")?)?);
        Ok(((theirs.st_dev, theirs.st_ino) != (ours.st_dev, ours.st_ino))
            .then_some(Self { pid, root }))
    }

    pub(super) fn mount_table(&self) -> PathBuf {
        format!("/proc/{}/mountinfo", self.pid).into()
    }

    /// A small text file of the container's, found as it would find it. Empty if there is none.
    pub fn read(&self, path: &str) -> String {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = open_beneath(&self.root, Path::new(path), flags).map(std::fs::File::from);
        let file = file.ok().filter(|file| file.metadata().is_ok_and(|status| status.is_file()));
        file.and_then(|file| std::io::read_to_string(std::io::Read::take(file, 1 << 20)).ok())
            .unwrap_or_default()
    }
}

pub(super) fn open_beneath(
    root: &OwnedFd,
    path: &Path,
    flags: OFlags,
) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(
        root,
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
    )
}
