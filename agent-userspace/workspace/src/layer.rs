//! How the upper layer of an overlay says that something beneath it is gone.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Stat};

/// In each layer, the folder through which a folder is made movable. No run may use it.
pub(crate) const MOVING: &str = ".cerco-moving";

/// Whether nothing shows through this folder.
pub(crate) fn is_opaque(folder: &OwnedFd) -> bool {
    let mut value = [0];
    rustix::fs::fgetxattr(folder, "user.overlay.opaque", &mut value) == Ok(1) && value == *b"y"
}

/// Whether this stands for a name that was removed.
pub(crate) fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice && stat.st_rdev == 0
}
