//! Remembering the folders that files were last opened in, since naming and scanning a folder is
//! most of the cost of an open. No verdict is remembered: only the path, and where its scan ended.
//!
//! The kernel counts renames, all of them, in `rename_lock`. While that count stands still no
//! dentry has moved, so a folder has the path that it had.

use cerco_core::table::{Attribute, LANES, Table, header};
use cerco_core::{MAX_PATH, index};

use super::Naming;
use crate::judge::{FIRST, Judge, Window};
use crate::memory::{Pointer, Typed, config, offset};

pub const REMEMBERED: usize = 32;
const LONGEST: usize = 256;

/// A dentry's address can be used again, but not with the same inode and the same hash, which
/// covers its name and its parent.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Key {
    dentry: u64,
    inode: u64,
    number: u64,
    /// Differs between runs, and when a run's mounts or root change.
    view: u64,
    /// The hash, and the version of the table.
    hash_and_version: u64,
}

#[repr(C)]
pub struct Folder {
    key: Key,
    renames: u32,
    length: u32,
    magic: u32,
    states: [u32; LANES],
    /// Without the last `/`.
    text: [u8; LONGEST],
}

impl Key {
    #[inline(always)]
    fn place(&self) -> usize {
        index::<REMEMBERED>((self.dentry.wrapping_mul(0x61c8_8647) >> 27) as u32)
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        let identity = (self.dentry ^ other.dentry)
            | (self.inode ^ other.inode)
            | (self.number ^ other.number);
        identity | (self.view ^ other.view) | (self.hash_and_version ^ other.hash_and_version) == 0
    }
}

/// Odd during a rename.
#[inline(always)]
fn renames() -> u32 {
    Pointer(config!(rename_count)).u32(0)
}

impl Judge {
    /// Names an open file in the first line, and classifies it as the resource.
    #[inline(always)]
    pub fn name_and_classify(&mut self, file: Typed) {
        let dentry = file.follow(offset!(file_path) + offset!(path_dentry));
        if config!(rename_count) == 0 || !self.recall(dentry) {
            self.name_afresh(file, dentry);
        }
        let name = &self.work.lines[FIRST as usize].name;
        let (text, last) = (Window::on(name.text.as_ptr()), (name.last, MAX_PATH as u32));
        let (table, request) = (self.table, &mut self.work.request);
        request.feed(table, Attribute::Path, text, last);
        request.finish(table, Attribute::Path);
        request.classify(table, Attribute::Name, text, last);
    }

    #[inline(always)]
    fn note_folder_of(&mut self, dentry: Typed) {
        let folder = dentry.follow(offset!(dentry_parent));
        let inode = folder.follow(offset!(dentry_inode));
        let key = &mut self.work.folder;
        folder.untyped(&mut key.dentry);
        inode.untyped(&mut key.inode);
        // VERIFIER: newer ones know that a dentry may have no inode.
        key.number = if inode.0.is_null() { 0 } else { inode.load(offset!(inode_number)) };
        key.view = self.run.secret ^ self.run.root;
        let hash: u32 = folder.load(offset!(dentry_hash));
        key.hash_and_version =
            u64::from(hash) << 32 | u64::from(self.table.word(header::VERSION as u32));
    }

    #[inline(always)]
    fn recall(&mut self, dentry: Typed) -> bool {
        self.note_folder_of(dentry);
        let here = dentry.untyped(&mut self.work.spare).0;
        let place = self.work.folder.place();
        let is_top =
            here == self.work.folder.dentry || here == self.run.root || self.may_be_anchor(here);
        if is_top || !self.work.folders[place].key.is(&self.work.folder) {
            return false;
        }
        self.start_name(FIRST, self.work.folders[place].magic);
        self.prepend_part(
            Pointer(dentry.load(offset!(dentry_name))),
            dentry.load(offset!(dentry_name_length)),
        );
        let folder = &self.work.folders[place];
        // Read last, so that it vouches for the dentry's own parent and name too.
        if renames() != folder.renames || self.work.walk.naming != Naming::Climbing {
            return false;
        }
        self.work.request.values[..LANES].copy_from_slice(&folder.states);
        self.work.walk.naming = Naming::Named;
        self.prepend(Pointer::to(&folder.text), folder.length)
    }

    /// Names the file, scans its folder, and remembers that if it can.
    #[inline(never)]
    fn name_afresh(&mut self, file: Typed, dentry: Typed) {
        let before = renames();
        self.note_folder_of(dentry);
        self.name_open_file(file);
        let work = &mut *self.work;
        let name = &work.lines[FIRST as usize].name;
        work.request.begin(self.table, Attribute::Path);
        work.request.feed(
            self.table,
            Attribute::Path,
            Window::on(name.text.as_ptr()),
            (name.start, name.last),
        );

        let length = name.last.wrapping_sub(name.start + 1);
        let is_sure = work.walk.went_through_parent() && before & 1 == 0 && before == renames();
        if is_sure && length < LONGEST as u32 {
            let folder = &mut work.folders[work.folder.place()];
            (folder.key, folder.renames, folder.length, folder.magic) =
                (work.folder, before, length, work.walk.magic);
            folder.states.copy_from_slice(&work.request.values[..LANES]);
            Pointer::to(&name.text[index::<MAX_PATH>(name.start)])
                .copy_to(folder.text.as_mut_ptr(), index::<LONGEST>(length));
        }
    }
}

const _: () = assert!(Attribute::Path.slot(0) == 0, "the path's lanes are the first values");
