//! The dentries whose names make up a path, and a digest that changes if one of them moves.

use cerco_core::index;

use crate::memory::Pointer;

pub(super) const LONGEST: usize = 32;

#[repr(C)]
pub struct Trail {
    /// Of all but the first, which is the file itself.
    pub(super) digest: u64,
    /// It may be more than there is room for.
    pub(super) length: u64,
    pub(super) dentries: [Pointer; LONGEST],
}

/// The kernel steps a dentry's sequence count when it moves. The hash covers its name and its parent,
/// in case its address has been used again.
#[inline(always)]
pub(super) fn mix(dentry: Pointer, sequence: u32, hash: u32) -> u64 {
    (dentry.0 ^ (u64::from(hash) << 32 | u64::from(sequence))).wrapping_mul(dentry.0 | 1)
}

impl Trail {
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        (self.digest, self.length) = (0, 0);
    }

    #[inline(always)]
    pub(super) fn add(&mut self, dentry: Pointer, sequence: u32, hash: u32) {
        // VERIFIER: a branch here would double what it has to follow.
        let unless_first = (self.length.wrapping_neg() as i64 >> 63) as u64;
        self.digest ^= mix(dentry, sequence, hash) & unless_first;
        self.dentries[index::<LONGEST>(self.length as u32)] = dentry;
        self.length += 1;
    }

    #[inline(always)]
    pub(super) fn copy_to(&self, other: &mut Self) {
        Pointer::to(self).copy_to(core::ptr::from_mut(other).cast(), size_of::<Self>());
    }
}
