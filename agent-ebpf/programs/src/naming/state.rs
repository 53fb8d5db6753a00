//! What a walk keeps between its turns, and what it leaves behind.

use cerco_core::kernel::HEAD;

use super::Location;
use super::trail::Trail;
use crate::memory::Pointer;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Naming {
    /// The line holds as much of the path's end as was found.
    Failed,
    Named,
    /// A pipe, socket or memfd. The line holds its label.
    Anonymous,
    Climbing,
    Renamed,
}

/// Whose `/proc/PID` a file is in.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Owner {
    Nobody,
    ThisRun,
    Host,
    OtherRun,
}

#[repr(C)]
pub struct Walk {
    /// Where the walk begins, and where its probing part begins.
    pub(super) origin: Location,
    pub(super) resumed: Location,
    pub(super) at: Location,
    /// The root of the object's filesystem, if that is a procfs.
    pub(super) proc_root: Pointer,
    /// A digest of the dentries and their sequence counts. The second climb undoes the first.
    pub(super) digest: u64,
    /// How many dentries the direct part climbed.
    pub(super) direct: u32,
    /// How many of the other dentries could have been renamed. A mount point can't.
    pub(super) movable: u32,
    /// Whether `at` has just been reached by crossing a mount, or is known to have no parent.
    pub(super) crossed: u32,
    pub(super) topmost: u32,
    pub(super) second_climb: u32,
    /// Whether the probing part began with the origin's own name.
    pub(super) from_origin: u32,
    pub(super) line: u32,
    pub naming: Naming,
    pub magic: u32,
    pub owner: Owner,
    pub(super) head: [u64; HEAD / 8],
    pub(super) trail: Trail,
}

impl Walk {
    /// Whether the path is that of the dentry's parent and then its name. That is never so in `/proc`.
    #[inline(always)]
    pub(super) fn went_through_parent(&self) -> bool {
        self.naming == Naming::Named && self.direct | self.from_origin != 0
    }

    /// A field of the structure whose head was copied. The loader checks that it lies within.
    #[inline(always)]
    pub(super) fn head_field<T: Copy>(&self, offset: u32) -> T {
        // SAFETY: the verifier knows the offset, and checks it.
        unsafe { self.head.as_ptr().byte_add(offset as usize).cast::<T>().read() }
    }
}

/// A dentry's address can be used again, but not with the same inode and the same hash, which
/// covers its name and its parent.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FolderKey {
    pub(super) dentry: u64,
    pub(super) inode: u64,
    pub(super) number: u64,
    /// Differs between runs, and when a run's mounts or root change.
    pub(super) view: u64,
    /// The hash, and the version of the table.
    pub(super) hash_and_version: u64,
}
