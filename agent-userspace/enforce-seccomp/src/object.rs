//! A file held by descriptor, so that what is judged is what is used.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Access, AtFlags, CWD, FileType, Statx, StatxFlags};

use crate::errno::Result;
use crate::procfs;

/// A device and an inode number.
pub(crate) type FileId = (u32, u32, u64);

/// Seconds and nanoseconds.
pub(crate) type Birth = (i64, u32);

pub(crate) struct Object {
    pub(crate) fd: OwnedFd,
    pub(crate) facts: Facts,
}

impl Object {
    pub(crate) fn new(fd: OwnedFd) -> Result<Self> {
        Ok(Self { facts: Facts::at(&fd, b"")?, fd })
    }

    /// Fails as the kernel would if this thread lacks `access`.
    pub(crate) fn check_access(&self, access: Access) -> Result<()> {
        rustix::fs::accessat(CWD, procfs::path_to(self), access, AtFlags::EACCESS)
    }
}

impl AsFd for Object {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) kind: FileType,
    pub(crate) mode: u32,
    pub(crate) owner: u32,
    pub(crate) links: u32,
    pub(crate) id: FileId,
    pub(crate) mount: u64,
    /// Major and minor, for a device.
    pub(crate) device: (u32, u32),
    /// When it was made, if the filesystem knows.
    pub(crate) born: Option<Birth>,
}

impl Facts {
    /// Of `name` in `folder`, or of `folder` itself if `name` is empty. A link is not followed.
    pub(crate) fn at(folder: impl AsFd, name: &[u8]) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH
            | AtFlags::SYMLINK_NOFOLLOW
            | AtFlags::NO_AUTOMOUNT
            | AtFlags::STATX_DONT_SYNC;
        let wanted = StatxFlags::TYPE
            | StatxFlags::MODE
            | StatxFlags::UID
            | StatxFlags::NLINK
            | StatxFlags::INO
            | StatxFlags::BTIME
            | StatxFlags::MNT_ID;
        rustix::fs::statx(folder, name, flags, wanted).map(Self::from)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub(crate) fn is_link(&self) -> bool {
        self.kind == FileType::Symlink
    }
}

impl From<Statx> for Facts {
    fn from(stat: Statx) -> Self {
        let dated = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        Self {
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            mode: stat.stx_mode.into(),
            owner: stat.stx_uid,
            links: stat.stx_nlink,
            id: (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino),
            mount: stat.stx_mnt_id,
            device: (stat.stx_rdev_major, stat.stx_rdev_minor),
            born: dated.then_some((stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec)),
        }
    }
}
