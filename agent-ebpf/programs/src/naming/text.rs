//! Writing a path into a line, from its last part to its first.

use cerco_core::kernel::Name;
use cerco_core::{MAX_PATH, index};

use super::Naming;
use crate::authorizer::{Authorizer, FIRST};
use crate::memory::Pointer;

impl Authorizer {
    #[inline(always)]
    pub(super) fn text(&mut self) -> &mut Name {
        let line = self.scratch.walk.line;
        &mut self.line(line).name
    }

    /// Starts a name that is put together without a walk.
    #[inline(always)]
    pub(super) fn start_name(&mut self, line: u32) {
        (self.scratch.walk.line, self.scratch.walk.naming) = (line, Naming::Climbing);
        let name = &mut self.line(line).name;
        (name.start, name.last) = (MAX_PATH as u32, 0);
    }

    /// Names in the first line something that is no file.
    #[inline(always)]
    pub fn name_plainly(&mut self, path: &'static str) {
        self.start_name(FIRST);
        self.prepend(Pointer::to(path), path.len() as u32);
        let line = self.line(FIRST);
        (line.name.last, line.tail.context) = (line.name.start, 0);
    }

    #[inline(always)]
    pub(super) fn reach_root(&mut self) {
        self.scratch.walk.naming = Naming::Named;
        let name = self.text();
        if name.start == MAX_PATH as u32 {
            name.text[MAX_PATH - 1] = b'/';
            (name.start, name.last) = (MAX_PATH as u32 - 1, MAX_PATH as u32);
        }
    }

    #[inline(never)]
    pub(super) fn finish_with(&mut self, prefix: Pointer, length: u32) {
        if self.scratch.walk.second_climb != 0 || self.prepend(prefix, length) {
            self.scratch.walk.naming = Naming::Named;
        }
    }

    #[inline(always)]
    pub(super) fn prepend_part(&mut self, part: Pointer, length: u32) {
        let name = self.text();
        let start = name.start.wrapping_sub(length);
        let target = name.text.as_mut_ptr().wrapping_add(index::<MAX_PATH>(start));
        // Some network filesystems allow parts of up to 1,024 bytes.
        if length >= name.start || length >= 2048 || !part.copy_to(target, index::<2048>(length)) {
            self.scratch.walk.naming = Naming::Failed;
            return;
        }
        if name.last == 0 {
            name.last = start;
        }
        name.start = start - 1;
        name.text[index::<MAX_PATH>(start - 1)] = b'/';
    }

    #[inline(always)]
    fn prepend(&mut self, bytes: Pointer, length: u32) -> bool {
        let name = self.text();
        let start = name.start.wrapping_sub(length);
        let target = name.text.as_mut_ptr().wrapping_add(index::<MAX_PATH>(start));
        let fits = length <= name.start && bytes.copy_to(target, index::<512>(length));
        if fits {
            name.start = start;
        } else {
            self.scratch.walk.naming = Naming::Failed;
        }
        fits
    }
}
