//! Opening, making, removing and changing files.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use cerco_core::Action::{Create, Delete, Read, SetAttributes, Write};
use cerco_core::context::{EMPTY, HARD_LINKED, SAME_RUN};
use cerco_core::kernel::{Run, Syscall};
use cerco_core::table::slot;
use cerco_core::{Action, Builtin, Step, machine, repeat};

use super::{hook, in_run};
use crate::authorizer::{Actions, Authorizer, FIRST, just, lowest_bit, quietly};
use crate::errno::{EACCES, EEXIST};
use crate::memory::{Pointer, Typed, config, hook_arguments, offset, user_word};
use crate::naming::{Location, Naming, OWN_NAME, Owner, TRACKED, magic};
use crate::task::{self, Caller};

pub mod mode {
    pub const TYPE: u16 = 0o170_000;
    pub const SOCKET: u16 = 0o140_000;
    pub const LINK: u16 = 0o120_000;
    pub const REGULAR: u16 = 0o100_000;
    pub const BLOCK: u16 = 0o060_000;
    pub const FOLDER: u16 = 0o040_000;
    pub const CHARACTER: u16 = 0o020_000;
}

const O_ACCMODE: u32 = 3;
const O_RDONLY: u32 = 0;
const O_WRONLY: u32 = 1;
const O_RDWR: u32 = 2;
const O_TRUNC: u32 = 0o1000;
/// The kernel is opening a program, which the exec hooks judge.
const FOR_EXEC: u32 = 0x20;
/// In a file's mode: this open has just made it.
const CREATED: u32 = 1 << 20;

/// 0 if there is no such file.
#[inline(always)]
pub fn file_type(dentry: Pointer) -> u32 {
    (dentry.follow(offset!(dentry_inode)).u16(offset!(inode_mode)) & mode::TYPE).into()
}

/// Whether it is a regular file with several names.
#[inline(never)]
pub fn is_hard_linked(dentry: Pointer) -> bool {
    dentry.follow(offset!(dentry_inode)).u32(offset!(inode_links)) > 1
        && file_type(dentry) == mode::REGULAR.into()
}

/// Whether a name that is made or removed holds nothing. Only an empty folder can be removed.
#[inline(never)]
fn holds_nothing(dentry: Pointer) -> bool {
    match file_type(dentry) as u16 {
        0 | mode::FOLDER => true,
        mode::REGULAR => dentry.follow(offset!(dentry_inode)).u64(offset!(inode_size)) == 0,
        _ => false,
    }
}

#[inline(always)]
fn rights_to_open(flags: u32) -> Actions {
    let access = flags & O_ACCMODE;
    let read = if access == O_WRONLY { 0 } else { just(Read) };
    let write = if access == O_RDONLY && flags & O_TRUNC == 0 { 0 } else { just(Write) };
    read | write
}

impl Authorizer {
    /// Refuses `actions` on the file just named in `line` if no policy could permit them. False if
    /// the policy has nothing more to say.
    #[inline(always)]
    pub fn passes_builtins(&mut self, line: u32, actions: Actions) -> bool {
        let walk = &self.scratch.walk;
        let changes = actions & !just(Read) & !just(Action::Exec) != 0;
        let builtin = match (walk.naming, walk.magic) {
            (Naming::Anonymous, _) => return false,
            (_, closed) if machine::shows_kernel(closed) => Builtin::Kernel,
            (Naming::Failed, _) => Builtin::Unnameable,
            (_, magic::PROC) => match walk.owner {
                Owner::OtherRun => Builtin::OutsideProcess,
                Owner::Host if changes => Builtin::OutsideProcess,
                Owner::Nobody if changes => Builtin::Kernel,
                _ => return true,
            },
            _ if !changes => return true,
            (_, magic::CGROUP | magic::CGROUP2) => Builtin::Cgroup,
            (_, settings) if machine::holds_settings(settings) => Builtin::Kernel,
            _ => return true,
        };
        let changing = actions & !just(Read);
        self.refuse(line, lowest_bit(if changing == 0 { actions } else { changing }), builtin);
        false
    }

    /// Adds to the context of the file in `line` that it has another name.
    #[inline(always)]
    pub fn note_hard_linked(&mut self, line: u32) {
        self.line(line).tail.context |= HARD_LINKED;
        self.scratch.request.values[slot::HARD_LINKED] = 1;
    }

    /// Sets whether the first line's file holds nothing.
    #[inline(always)]
    fn note_empty(&mut self, is_empty: bool) {
        let context = &mut self.line(FIRST).tail.context;
        *context = *context & !EMPTY | if is_empty { EMPTY } else { 0 };
        self.scratch.request.values[slot::EMPTY] = is_empty.into();
    }

    /// Whether an open may make the first line's file only if that stays empty. If so, it is noted.
    #[inline(never)]
    fn must_stay_empty(&mut self) -> bool {
        if self.audits() {
            return false;
        }
        // VERIFIER: a loop is checked once, where two calls would be checked twice.
        repeat(2, || {
            self.decide(Create as u32);
            if self.scratch.request.outcome.allowed() {
                return Step::Stop;
            }
            self.note_empty(self.scratch.request.values[slot::EMPTY] == 0);
            Step::Next
        });
        self.scratch.request.values[slot::EMPTY] != 0
    }

    /// Notes what `actions` do to the run's own name in `line`, if they go ahead.
    #[inline(always)]
    pub fn track_name(&mut self, line: u32, dentry: Pointer, actions: Actions) {
        if self.is_own_tracked(line) && actions & (just(Create) | just(Delete)) != 0 {
            self.track_own_name(line, dentry, actions);
        }
    }

    #[inline(always)]
    fn is_own_tracked(&mut self, line: u32) -> bool {
        !self.denied() && self.line(line).tail.context & OWN_NAME != 0
    }

    #[inline(never)]
    fn track_own_name(&mut self, line: u32, dentry: Pointer, actions: Actions) {
        self.scratch.select_name(dentry);
        if actions & just(Create) == 0 {
            // Removing a folder often fails, and it must then still be the run's.
            if file_type(dentry) != mode::FOLDER.into() {
                self.scratch.note_removed(self.run);
            }
        } else if !self.scratch.note_made(self.run) {
            self.refuse(line, Create as u32, Builtin::Limit);
        }
    }
}

#[inline(never)]
pub fn judge_file(run: &'static mut Run, location: Location, actions: Actions) -> u32 {
    let caller = Caller::current(run);
    Authorizer::with(run, caller, |authorizer| {
        authorizer.name_and_classify(location);
        if actions == just(Write) && is_hard_linked(location.dentry) {
            authorizer.note_hard_linked(FIRST);
        }
        if actions & (just(Create) | just(Delete)) != 0 {
            authorizer.note_empty(holds_nothing(location.dentry));
        }
        if authorizer.passes_builtins(FIRST, actions) {
            authorizer.authorize(FIRST, actions);
            authorizer.track_name(FIRST, location.dentry, actions);
        }
    })
}

#[lsm]
pub fn file_open(context: LsmContext) -> i32 {
    in_run(|run| judge_open(run, Typed(context.arg(0))))
}

#[inline(always)]
fn judge_open(run: &'static mut Run, file: Typed) -> u32 {
    let flags: u32 = file.load(offset!(file_flags));
    if flags & FOR_EXEC != 0 {
        return 0;
    }
    let caller = Caller::current(run);
    Authorizer::with(run, caller, |authorizer| {
        if task::has_borrowed_credentials() && is_layer(file.untyped(&mut authorizer.scratch.spare))
        {
            return;
        }
        let created = file.load::<u32>(offset!(file_mode)) & CREATED;
        let is_new = created | flags & config!(tmpfile_flag) != 0;
        let actions = rights_to_open(flags);
        authorizer.name_and_classify_open(file);
        if let Some(builtin) = device_refusal(authorizer.run, file.follow(offset!(file_inode))) {
            let action = if actions & just(Write) == 0 { Read } else { Write };
            return authorizer.refuse(FIRST, action as u32, builtin);
        }
        let inode = file.follow(offset!(file_inode));
        if actions & just(Write) != 0
            && inode.load::<u32>(offset!(inode_links)) > 1
            && inode.load::<u16>(offset!(inode_mode)) & mode::TYPE == mode::REGULAR
        {
            authorizer.note_hard_linked(FIRST);
        }
        if authorizer.passes_builtins(FIRST, actions) {
            if is_new && authorizer.line(FIRST).tail.context & TRACKED != 0 {
                authorizer.line(FIRST).tail.context |= SAME_RUN | OWN_NAME;
                authorizer.scratch.request.set_same_run(true);
                let dentry = file.follow(offset!(file_path) + offset!(path_dentry));
                let dentry = dentry.untyped(&mut authorizer.scratch.spare);
                // A file that never had a name is like one that has lost it.
                authorizer.track_name(
                    FIRST,
                    dentry,
                    just(if created == 0 { Delete } else { Create }),
                );
            }
            if is_new {
                let stays_empty = created != 0 && authorizer.must_stay_empty();
                authorizer.authorize(FIRST, just(Create));
                if stays_empty && !authorizer.denied() {
                    authorizer.scratch.error = EEXIST;
                }
            }
            authorizer.authorize(FIRST, actions);
        }
    })
}

#[inline(always)]
fn device_refusal(run: &Run, inode: Typed) -> Option<Builtin> {
    const MINOR_BITS: u32 = 20;
    match inode.load::<u16>(offset!(inode_mode)) & mode::TYPE {
        mode::BLOCK => Some(Builtin::Device),
        mode::CHARACTER => {
            let device: u32 = inode.load(offset!(inode_device));
            let (major, minor) = (device >> MINOR_BITS, device % (1 << MINOR_BITS));
            machine::device_refusal(major, minor, |word| run.storage_devices[word])
        }
        _ => None,
    }
}

/// Whether overlayfs is opening a file in one of its layers. The visible file was judged already.
#[inline(never)]
fn is_layer(file: Pointer) -> bool {
    const INTERNAL_MOUNT: u64 = -22_i64 as u64;
    let Location { dentry, mount } = Location::of_file(file);
    file.u64(offset!(file_inode)) != dentry.u64(offset!(dentry_inode))
        || mount.u64(offset!(mount_namespace)) == INTERNAL_MOUNT
}

hook! {
    /// For an open, the kernel may ask before it has looked whether the file exists, and ignores the
    /// answer if it does. So `file_open` records what was really made, and nothing ever is in `/proc`.
    fn path_mknod(run, folder, dentry, mode, device) makes(1) {
        let kind = mode.0 as u16 & mode::TYPE;
        // A character device numbered 0 is an overlay's whiteout, and opens nothing.
        let is_device = kind == mode::BLOCK || (kind == mode::CHARACTER && device.0 as u32 != 0);
        let location = Location::beside(folder, dentry);
        let opening = rights_of_coming_open(kind);
        let caller = Caller::current(run);
        Authorizer::with(run, caller, |authorizer| {
            authorizer.name_and_classify(location);
            if is_device {
                authorizer.refuse(FIRST, Create as u32, Builtin::Device);
            } else if opening != 0 && authorizer.scratch.walk.magic == magic::PROC {
                authorizer.scratch.error = EACCES;
            } else if authorizer.passes_builtins(FIRST, just(Create)) {
                let rights = if opening != 0 && authorizer.must_stay_empty() { 0 } else { opening };
                authorizer.authorize(FIRST, if opening == 0 { just(Create) } else { quietly(just(Create)) });
                authorizer.authorize(FIRST, quietly(rights));
                if opening == 0 {
                    return authorizer.track_name(FIRST, dentry, just(Create));
                }
                authorizer.reserve_record();
                if authorizer.is_own_tracked(FIRST) {
                    authorizer.scratch.select_name(dentry);
                    authorizer.scratch.note_opening(authorizer.run);
                }
            }
        })
    }
}

/// A file is made before it is opened. Were the open denied, an empty file would stay behind.
#[inline(never)]
fn rights_of_coming_open(kind: u16) -> Actions {
    if kind != mode::REGULAR {
        return 0;
    }
    let flags = match task::syscall() {
        Syscall::Mknod => return 0,
        Syscall::Open => task::syscall_argument::<1>() as u32,
        Syscall::OpenAt => task::syscall_argument::<2>() as u32,
        Syscall::OpenAt2 => {
            user_word(task::syscall_argument::<2>()).map_or(O_RDWR, |how| how as u32)
        }
        Syscall::Creat => O_WRONLY,
        // io_uring's flags can't be seen from here.
        _ => O_RDWR,
    };
    rights_to_open(flags)
}

hook! {
    fn path_mkdir(run, folder, dentry) makes(1) {
        judge_file(run, Location::beside(folder, dentry), just(Create))
    }
}

hook! {
    fn path_unlink(run, folder, dentry) {
        judge_file(run, Location::beside(folder, dentry), just(Delete))
    }
}

hook! {
    fn path_rmdir(run, folder, dentry) {
        judge_file(run, Location::beside(folder, dentry), just(Delete))
    }
}

/// Newer kernels have one more argument before the two that matter.
#[lsm]
pub fn inode_setattr(context: LsmContext) -> i32 {
    in_run(|run| {
        let skipped = 8 * config!(setattr_dentry) as usize;
        let [dentry, change] = hook_arguments(context.as_ptr().wrapping_byte_add(skipped));
        const MODE_OR_OWNER: u32 = 0b111;
        const SIZE: u32 = 1 << 3;
        const TIMES: u32 = 1 << 4 | 1 << 5;
        const FORCED: u32 = 1 << 9;
        const THROUGH_DESCRIPTOR: u32 = 1 << 13;
        let valid = change.u32(offset!(attributes_valid));
        // A descriptor that can truncate was opened for writing. A forced change is the kernel
        // clearing a set-id bit. Borrowed credentials are overlayfs repeating a judged change.
        if valid & (THROUGH_DESCRIPTOR | FORCED) != 0
            || valid & (MODE_OR_OWNER | SIZE | TIMES) == 0
            || task::has_borrowed_credentials()
        {
            return 0;
        }
        let action = if valid & SIZE == 0 { just(SetAttributes) } else { just(Write) };
        judge_file(run, Location::bare(dentry), action)
    })
}

#[inline(always)]
fn judge_extended_attribute(run: &'static mut Run, dentry: Pointer) -> u32 {
    // An io_uring worker borrows credentials too, and those its caller can choose.
    if task::has_borrowed_credentials() && !task::is_io_worker() {
        return 0;
    }
    judge_file(run, Location::bare(dentry), just(SetAttributes))
}

hook! { fn inode_setxattr(run, _, dentry) { judge_extended_attribute(run, dentry) } }
hook! { fn inode_removexattr(run, _, dentry) { judge_extended_attribute(run, dentry) } }
hook! { fn inode_set_acl(run, _, dentry) { judge_extended_attribute(run, dentry) } }
hook! { fn inode_remove_acl(run, _, dentry) { judge_extended_attribute(run, dentry) } }

hook! {
    /// The `ioctl` requests that come here too have been judged already.
    fn inode_file_setattr(run, dentry) {
        if task::syscall() == Syscall::FileSetattr { judge_extended_attribute(run, dentry) } else { 0 }
    }
}
