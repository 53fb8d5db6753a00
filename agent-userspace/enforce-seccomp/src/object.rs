//! A file held by descriptor, so that what is judged is what is used.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{
    Access, AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxAttributes, StatxFlags,
};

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

    /// Opens it for use. This works in a stand-in too.
    pub(crate) fn reopen(&self, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        rustix::fs::open(procfs::path_to(self), flags, Mode::empty())
    }

    /// Its path from the top of the mount namespace that it is in.
    pub(crate) fn path(&self) -> Result<PathBuf> {
        let path = rustix::fs::readlink(procfs::path_to(self), Vec::new())?;
        Ok(OsString::from_vec(path.into_bytes()).into())
    }

    /// Its path from `above`, if it seems to be beneath that.
    pub(crate) fn path_from(&self, above: &Self) -> Option<PathBuf> {
        Some(self.path().ok()?.strip_prefix(above.path().ok()?).ok()?.into())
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
    size: u64,
    pub(crate) id: FileId,
    pub(crate) mount: u64,
    pub(crate) is_mount_top: bool,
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
            | StatxFlags::SIZE
            | StatxFlags::INO
            | StatxFlags::BTIME
            | StatxFlags::MNT_ID;
        rustix::fs::statx(folder, name, flags, wanted).map(Self::from)
    }

    pub(crate) fn filesystem(&self) -> (u32, u32) {
        (self.id.0, self.id.1)
    }

    /// Whether both are one file, reached through one mount.
    pub(crate) fn is_at(&self, other: &Self) -> bool {
        (self.id, self.mount) == (other.id, other.mount)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub(crate) fn is_hard_linked(&self) -> bool {
        self.kind == FileType::RegularFile && self.links > 1
    }

    /// Whether removing it loses nothing. Only an empty folder can be removed.
    pub(crate) fn holds_nothing(&self) -> bool {
        self.is_folder() || (self.kind == FileType::RegularFile && self.size == 0)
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
            size: stat.stx_size,
            id: (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino),
            mount: stat.stx_mnt_id,
            is_mount_top: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            device: (stat.stx_rdev_major, stat.stx_rdev_minor),
            born: dated.then_some((stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec)),
        }
    }
}
