//! Which run made a name: one in a shared folder, a pseudo-terminal, or a `.git`.
//!
//! Hooks come before a file exists, so it is the name that is noted. Whoever else makes that name
//! passes through the same hooks, which then forget it.

use cerco_core::kernel::{Maker, Run};
use cerco_core::{MAX_PATH, context};

use crate::maps::{CHANGING, MADE, found};
use crate::memory::{Pointer, Typed, offset};
use crate::ring;
use crate::scratch::Scratch;

/// How long an open may take between making a file and reaching its hook, in nanoseconds.
const OPENING: u64 = 1_000_000_000;

impl Scratch {
    /// Makes the name of `dentry` the one that the other functions speak of.
    #[inline(never)]
    pub fn select_name(&mut self, dentry: Pointer) {
        let folder = dentry.follow(offset!(dentry_parent)).follow(offset!(dentry_inode));
        let filesystem = dentry.follow(offset!(dentry_filesystem));
        self.made.folder = folder.u64(offset!(inode_number));
        self.made.device = filesystem.u32(offset!(filesystem_device)).into();
        // SAFETY: a reference is valid. BPF has no `memset` for LLVM to turn plain writes into.
        self.made.name.iter_mut().for_each(|word| unsafe { core::ptr::write_volatile(word, 0) });
        dentry.follow(offset!(dentry_name)).copy_string_to(self.made.name.as_mut_ptr().cast(), 256);
    }

    /// Whether `run` made `dentry`.
    #[inline(never)]
    pub fn is_made_by(&mut self, run: &Run, dentry: Pointer) -> bool {
        self.select_name(dentry);
        if found(MADE.get_ptr_mut(&self.made)).is_some_and(|maker| maker.cgroup == run.cgroup) {
            return true;
        }
        let Some(&mut Maker { cgroup, opened }) = found(CHANGING.get_ptr_mut(&self.made)) else {
            return false;
        };
        // Two processes may open one new file at once, and the one that made it can come second.
        let is_fresh = || {
            ring::now().wrapping_sub(opened) < OPENING
                && dentry.follow(offset!(dentry_inode)).u64(offset!(inode_size)) == 0
        };
        cgroup == run.cgroup && (opened == 0 || is_fresh())
    }

    /// False if there is no room.
    #[inline(always)]
    pub fn note_made(&self, run: &Run) -> bool {
        let noted = MADE.insert(&self.made, Maker { cgroup: run.cgroup, opened: 0 }, 0).is_ok();
        let _ = CHANGING.remove(&self.made);
        noted
    }

    /// The kernel asks before it has looked whether the file exists, so this proves little.
    #[inline(always)]
    pub fn note_opening(&self, run: &Run) {
        let _ = CHANGING.insert(&self.made, Maker { cgroup: run.cgroup, opened: ring::now() }, 0);
    }

    /// The name is still there until the call is done, and descriptors reach the file after that.
    #[inline(always)]
    pub fn note_removed(&self, run: &Run) {
        if CHANGING.insert(&self.made, Maker { cgroup: run.cgroup, opened: 0 }, 0).is_ok() {
            let _ = MADE.remove(&self.made);
        }
    }
}

/// Notes that `dentry` is being made by `run`, or else by a process outside every run.
#[inline(never)]
pub fn set_maker(dentry: Pointer, run: Option<&Run>) {
    let Some(scratch) = Scratch::claim() else { return };
    scratch.select_name(dentry);
    if !run.is_some_and(|run| scratch.note_made(run)) {
        let _ = MADE.remove(&scratch.made);
        let _ = CHANGING.remove(&scratch.made);
    }
    scratch.release();
}

/// Whether the maker of a name may be tracked. Every process comes here, so it must be quick.
#[inline(always)]
pub fn may_be_tracked(dentry: Typed) -> bool {
    let folder = dentry.follow(offset!(dentry_parent)).follow(offset!(dentry_inode));
    dentry.load::<u32>(offset!(dentry_name_length)) as usize == context::REPOSITORY.len()
        || (!folder.0.is_null()
            && context::is_shared(folder.load::<u16>(offset!(inode_mode)).into()))
}

/// Whether the last part of the path in `text`, which starts at `last`, is `.git`.
#[inline(always)]
pub fn ends_in_repository(text: &[u8; MAX_PATH], last: u32) -> bool {
    const LENGTH: usize = context::REPOSITORY.len();
    // SAFETY: in bounds and, as the text follows two words, aligned.
    let end = unsafe { text.as_ptr().add(MAX_PATH - LENGTH).cast::<u32>().read_volatile() };
    last as usize == MAX_PATH - LENGTH && end == u32::from_ne_bytes(context::REPOSITORY)
}
