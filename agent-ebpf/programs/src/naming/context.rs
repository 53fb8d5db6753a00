//! Finding a file's context bits: who made it, and whether its folders ignore case.

use cerco_core::context::{IGNORES_CASE, REPOSITORY, SAME_RUN, is_shared};
use cerco_core::{MAX_PATH, Step, index, machine, repeat};

use super::magic;
use crate::authorizer::Authorizer;
use crate::made;
use crate::memory::{Pointer, offset};

/// Beside a file's context bits: the maker of its name is tracked. Beside a folder's: of each name in it.
pub const TRACKED: u8 = 1 << 7;
/// That name is the run's, or nobody's yet.
pub const OWN_NAME: u8 = 1 << 6;

const S_CASEFOLD: u32 = 1 << 15;

#[inline(always)]
fn is_shared_folder(dentry: Pointer) -> bool {
    is_shared(dentry.follow(offset!(dentry_inode)).u32(offset!(inode_mode)))
}

#[inline(always)]
fn is_repository(dentry: Pointer) -> bool {
    dentry.u32(offset!(dentry_name_length)) as usize == REPOSITORY.len()
        && dentry.follow(offset!(dentry_name)).u32(0) == u32::from_ne_bytes(REPOSITORY)
}

impl Authorizer {
    /// Sets the context of the file just named in `line`.
    #[inline(always)]
    pub fn find_context(&mut self, line: u32, dentry: Pointer) {
        self.find_folder_context(dentry.follow(offset!(dentry_parent)));
        self.find_file_context(line, dentry);
    }

    /// Sets `scratch.folder_context`, from the folder and those above it on its filesystem.
    #[inline(never)]
    pub(super) fn find_folder_context(&mut self, folder: Pointer) {
        let (scratch, run) = (&mut *self.scratch, &*self.run);
        let kind = scratch.walk.magic;
        scratch.folder_context = if machine::may_ignore_case(kind) { IGNORES_CASE } else { 0 };
        if kind == magic::DEVPTS || is_shared_folder(folder) {
            scratch.folder_context |= TRACKED;
        }
        scratch.ancestor = folder;
        repeat(MAX_PATH as u32, move || {
            let at = scratch.ancestor;
            if at.follow(offset!(dentry_inode)).u32(offset!(inode_flags)) & S_CASEFOLD != 0 {
                scratch.folder_context |= IGNORES_CASE;
            }
            scratch.ancestor = at.follow(offset!(dentry_parent));
            if scratch.ancestor == at {
                return Step::Stop;
            }
            if (is_shared_folder(scratch.ancestor) || is_repository(at))
                && scratch.is_made_by(run, at)
            {
                scratch.folder_context |= SAME_RUN;
            }
            Step::Next
        });
    }

    /// Sets the context of the file named in `line`, once that of its folder is known.
    #[inline(always)]
    pub(super) fn find_file_context(&mut self, line: u32, dentry: Pointer) {
        let of_folder = self.scratch.folder_context;
        let named = self.line(line);
        named.tail.context = of_folder;
        if of_folder & TRACKED != 0 || made::ends_in_repository(&named.name.text, named.name.last) {
            self.find_maker(line, dentry);
        }
    }

    #[inline(never)]
    fn find_maker(&mut self, line: u32, dentry: Pointer) {
        let inode = dentry.follow(offset!(dentry_inode));
        let is_own = inode.is_null() || self.scratch.is_made_by(self.run, dentry);
        let context = &mut self.scratch.lines[index::<2>(line)].tail.context;
        // Any name may be taken in a shared folder. A `.git` is the run's only once it is made.
        let is_same_run = is_own && (*context & TRACKED != 0 || !inode.is_null());
        *context |=
            TRACKED | if is_own { OWN_NAME } else { 0 } | if is_same_run { SAME_RUN } else { 0 };
    }
}
