//! The dentries whose names make up a path, and whether any of them has moved since.

use cerco_core::kernel::HEAD;
use cerco_core::{Step, index, repeat};

use super::Walk;
use crate::memory::{Pointer, offset};

const LONGEST: usize = 32;

#[repr(C)]
pub struct Trail {
    /// Of all but the first, which is the file itself.
    digest: u64,
    /// It may be more than there is room for.
    length: u64,
    dentries: [Pointer; LONGEST],
}

/// The kernel steps a dentry's sequence count when it moves. The hash covers its name and its parent,
/// in case its address has been used again.
#[inline(always)]
fn mix(dentry: Pointer, sequence: u32, hash: u32) -> u64 {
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

    /// Whether the file's folders are all where they were. It spoils the trail in `walk`.
    #[inline(never)]
    pub(super) fn is_unmoved(&self, walk: &mut Walk) -> bool {
        (walk.trail.digest, walk.trail.length) = (self.digest, 1);
        repeat(LONGEST as u32 - 1, || {
            if walk.trail.length >= self.length {
                return Step::Stop;
            }
            let dentry = self.dentries[index::<LONGEST>(walk.trail.length as u32)];
            dentry.copy_to(walk.head.as_mut_ptr().cast(), HEAD);
            let sequence = walk.head_field(offset!(dentry_sequence));
            walk.trail.digest ^= mix(dentry, sequence, walk.head_field(offset!(dentry_hash)));
            walk.trail.length += 1;
            Step::Next
        });
        walk.trail.digest | (walk.trail.length ^ self.length) == 0
    }
}
