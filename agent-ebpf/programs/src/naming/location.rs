//! Where a walk starts.

use crate::memory::{Pointer, offset};

/// A dentry, and the `struct mount` that it was reached through, if that is known.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    pub dentry: Pointer,
    pub mount: Pointer,
}

impl Location {
    #[inline(always)]
    pub fn bare(dentry: Pointer) -> Self {
        Self { dentry, mount: Pointer::NULL }
    }

    /// `dentry`, on the same mount as a `struct path`.
    #[inline(always)]
    pub fn beside(path: Pointer, dentry: Pointer) -> Self {
        Self { dentry, mount: path.follow(offset!(path_mount)).container(offset!(mount_public)) }
    }

    #[inline(always)]
    pub fn of_path(path: Pointer) -> Self {
        Self::beside(path, path.follow(offset!(path_dentry)))
    }

    #[inline(always)]
    pub fn of_file(file: Pointer) -> Self {
        Self::of_path(file.at(offset!(file_path)))
    }
}
