//! A cache of folders, since naming and scanning a folder is most of the cost of judging a file in
//! it. An entry holds the path, its context, and where its scan ended.
//!
//! The kernel counts renames, all of them, in `rename_lock`. While that count stands still no
//! dentry has moved, so a folder has the path that it had. Once it has changed, the folder's
//! [`Trail`] tells whether it was one of these that moved.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use cerco_core::kernel::{HEAD, Line};
use cerco_core::table::{Attribute, LANES, Table, header};
use cerco_core::{MAX_PATH, Step, index, repeat};

use super::trail::{self, Trail, mix};
use super::{FolderKey, Location, Naming, Walk};
use crate::atomic;
use crate::authorizer::{Authorizer, Buffer, FIRST};
use crate::maps::found;
use crate::memory::{Pointer, Typed, config, offset};

/// For all runs together.
const CACHED: usize = 8192;
const LONGEST: usize = 256;

#[btf_map]
pub static FOLDERS: Array<Folder, CACHED> = Array::new();

#[repr(C)]
pub struct Folder {
    /// Whoever finds it busy does without.
    busy: u64,
    key: FolderKey,
    states: [u32; LANES],
    renames: u32,
    length: u32,
    magic: u32,
    context: u8,
    /// Ends with the path, without its last `/`.
    text: [u64; LONGEST / 8],
    trail: Trail,
}

impl FolderKey {
    /// The entry that this key may be in, to be released.
    #[inline(always)]
    fn claim(&self) -> Option<&'static mut Folder> {
        let hash = (self.dentry ^ self.view).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let folder = found(FOLDERS.get_ptr_mut(hash as u32 % CACHED as u32))?;
        (atomic::swap(&mut folder.busy, 1) == 0).then_some(folder)
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        let identity = (self.dentry ^ other.dentry)
            | (self.inode ^ other.inode)
            | (self.number ^ other.number);
        identity | (self.view ^ other.view) | (self.hash_and_version ^ other.hash_and_version) == 0
    }
}

impl Folder {
    #[inline(always)]
    fn release(&mut self) {
        atomic::swap(&mut self.busy, 0);
    }

    /// Whether it still has its path.
    #[inline(always)]
    fn is_current(&mut self, walk: &mut Walk) -> bool {
        let now = renames();
        if now == self.renames {
            return true;
        }
        let is_unmoved = self.trail.is_unmoved(walk);
        if is_unmoved && now & 1 == 0 {
            self.renames = now;
        }
        is_unmoved
    }

    /// Copies the path to end at `end`, and spoils up to [`LONGEST`] bytes before that.
    #[inline(always)]
    fn copy_to(&self, text: &mut [u8; MAX_PATH], end: u32) {
        const HALF: usize = LONGEST / 16;
        let start = index::<MAX_PATH>(end.wrapping_sub(LONGEST as u32));
        let target = text.as_mut_ptr().wrapping_add(start).cast::<u64>();
        // SAFETY: the verifier checks that this is within the map's value. BPF stores need no
        // alignment, but LLVM would split an unaligned one.
        let copy = |word: usize| unsafe { target.add(word).write_volatile(self.text[word]) };
        (HALF..2 * HALF).for_each(copy);
        if self.length as usize > LONGEST / 2 {
            (0..HALF).for_each(copy);
        }
    }
}

impl Trail {
    /// Whether the file's folders are all where they were. It spoils the trail in `walk`.
    #[inline(never)]
    fn is_unmoved(&self, walk: &mut Walk) -> bool {
        (walk.trail.digest, walk.trail.length) = (self.digest, 1);
        repeat(trail::LONGEST as u32 - 1, || {
            if walk.trail.length >= self.length {
                return Step::Stop;
            }
            let dentry = self.dentries[index::<{ trail::LONGEST }>(walk.trail.length as u32)];
            dentry.copy_to(walk.head.as_mut_ptr().cast(), HEAD);
            let sequence = walk.head_field(offset!(dentry_sequence));
            walk.trail.digest ^= mix(dentry, sequence, walk.head_field(offset!(dentry_hash)));
            walk.trail.length += 1;
            Step::Next
        });
        walk.trail.digest | (walk.trail.length ^ self.length) == 0
    }
}

/// Odd during a rename.
#[inline(always)]
fn renames() -> u32 {
    Pointer(config!(rename_count)).u32(0)
}

impl Authorizer {
    /// Names a file in the first line, and classifies it as the resource.
    ///
    /// VERIFIER: calls nest eight deep at most, and a walk leaves no room for one more.
    #[inline(always)]
    pub fn name_and_classify(&mut self, location: Location) {
        let dentry = location.dentry;
        let sequence = dentry.u32(offset!(dentry_sequence));
        let has_stayed = || dentry.u32(offset!(dentry_sequence)) == sequence & !1;
        self.note_folder_of(dentry);
        let part = (dentry.follow(offset!(dentry_name)), dentry.u32(offset!(dentry_name_length)));
        if !self.name_from_cache(dentry, part, has_stayed) {
            let before = renames();
            self.note_folder_of(dentry);
            self.name(FIRST, location);
            self.find_folder_context(Pointer(self.scratch.folder.dentry));
            self.scan_and_cache(before);
        }
        self.classify_last_part(dentry);
    }

    /// [`Self::name_and_classify`] for the hot path, which has typed pointers.
    #[inline(always)]
    pub fn name_and_classify_open(&mut self, file: Typed) {
        let dentry = file.follow(offset!(file_path) + offset!(path_dentry));
        let sequence: u32 = dentry.load(offset!(dentry_sequence));
        let has_stayed = || dentry.load::<u32>(offset!(dentry_sequence)) == sequence & !1;
        self.note_typed_folder_of(dentry);
        let here = dentry.untyped(&mut self.scratch.spare);
        let part =
            (Pointer(dentry.load(offset!(dentry_name))), dentry.load(offset!(dentry_name_length)));
        if !self.name_from_cache(here, part, has_stayed) {
            let before = renames();
            self.note_typed_folder_of(dentry);
            self.name_open_file(file);
            self.find_folder_context(Pointer(self.scratch.folder.dentry));
            self.scan_and_cache(before);
        }
        self.classify_last_part(here);
    }

    #[inline(always)]
    fn note_folder_of(&mut self, dentry: Pointer) {
        let folder = dentry.follow(offset!(dentry_parent));
        let inode = folder.follow(offset!(dentry_inode));
        let key = &mut self.scratch.folder;
        (key.dentry, key.inode, key.number) = (folder.0, inode.0, inode.u64(offset!(inode_number)));
        self.complete_key(folder.u32(offset!(dentry_hash)));
    }

    #[inline(always)]
    fn note_typed_folder_of(&mut self, dentry: Typed) {
        let folder = dentry.follow(offset!(dentry_parent));
        let inode = folder.follow(offset!(dentry_inode));
        let key = &mut self.scratch.folder;
        folder.untyped(&mut key.dentry);
        inode.untyped(&mut key.inode);
        // VERIFIER: newer ones know that a dentry may have no inode.
        key.number = if inode.0.is_null() { 0 } else { inode.load(offset!(inode_number)) };
        self.complete_key(folder.load(offset!(dentry_hash)));
    }

    #[inline(always)]
    fn complete_key(&mut self, hash: u32) {
        let key = &mut self.scratch.folder;
        key.view = self.run.secret ^ self.run.root;
        key.hash_and_version =
            u64::from(hash) << 32 | u64::from(self.table.word(header::VERSION as u32));
    }

    /// Names `dentry`, whose last part is given, if its folder is cached. `has_stayed` says whether
    /// the dentry itself has not moved since before its folder and that part were read.
    #[inline(always)]
    fn name_from_cache(
        &mut self,
        dentry: Pointer,
        (part, length): (Pointer, u32),
        has_stayed: impl Fn() -> bool,
    ) -> bool {
        let is_top = dentry.0 == self.scratch.folder.dentry
            || dentry.0 == self.run.root
            || self.may_be_anchor(dentry.0);
        if is_top || config!(rename_count) == 0 {
            return false;
        }
        self.start_name(FIRST);
        self.prepend_part(part, length);
        let scratch = &mut *self.scratch;
        let Some(folder) = scratch.folder.claim() else { return false };
        let is_known = scratch.walk.naming == Naming::Climbing
            && folder.key.is(&scratch.folder)
            && folder.is_current(&mut scratch.walk)
            && has_stayed();
        if is_known {
            let name = &mut scratch.lines[FIRST as usize].name;
            folder.copy_to(&mut name.text, name.start);
            name.start -= folder.length;
            scratch.request.values[..LANES].copy_from_slice(&folder.states);
            (scratch.walk.naming, scratch.walk.magic) = (Naming::Named, folder.magic);
            scratch.folder_context = folder.context;
        }
        folder.release();
        is_known
    }

    /// Scans the folder of the file just named. `before` is the count of renames before that.
    #[inline(never)]
    fn scan_and_cache(&mut self, before: u32) {
        let scratch = &mut *self.scratch;
        scratch.request.set_context(scratch.folder_context);
        let name = &scratch.lines[FIRST as usize].name;
        let text = Buffer::on(name.text.as_ptr());
        scratch.request.begin(self.table, Attribute::Path);
        scratch.request.feed(self.table, Attribute::Path, text, (name.start, name.last));

        let length = name.last.wrapping_sub(name.start + 1);
        let is_sure = scratch.walk.went_through_parent() && before & 1 == 0 && before == renames();
        if !is_sure || length > LONGEST as u32 {
            return;
        }
        let Some(folder) = scratch.folder.claim() else { return };
        (folder.key, folder.renames, folder.length) = (scratch.folder, before, length);
        (folder.magic, folder.context) = (scratch.walk.magic, scratch.folder_context);
        scratch.walk.trail.copy_to(&mut folder.trail);
        folder.states.copy_from_slice(&scratch.request.values[..LANES]);
        let start = index::<MAX_PATH>(name.last.wrapping_sub(1 + LONGEST as u32));
        Pointer::to(&name.text[start]).copy_to(folder.text.as_mut_ptr().cast(), LONGEST);
        folder.release();
    }

    #[inline(always)]
    fn classify_last_part(&mut self, dentry: Pointer) {
        self.find_file_context(FIRST, dentry);
        let Line { name, tail, .. } = &self.scratch.lines[FIRST as usize];
        self.scratch.request.set_context(tail.context);
        let (text, last) = (Buffer::on(name.text.as_ptr()), (name.last, MAX_PATH as u32));
        let (table, request) = (self.table, &mut self.scratch.request);
        request.feed(table, Attribute::Path, text, last);
        request.finish(table, Attribute::Path);
        request.classify(table, Attribute::Name, text, last);
    }
}

const _: () = assert!(Attribute::Path.slot(0) == 0, "the path's lanes are the first values");
