//! Mounts inside a run. Binding changes no file's name, so only new filesystems matter.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use cerco_core::Builtin;
use cerco_core::kernel::{Attempt, Run, Syscall};

use super::{hook, in_run};
use crate::maps::{PRIVATE, found};
use crate::memory::{Pointer, hook_arguments, offset};
use crate::ring::refuse;
use crate::task;

/// A filesystem type's name, as one word.
const fn named(name: &[u8; 8]) -> u64 {
    u64::from_le_bytes(*name)
}

/// Mounting one of these always makes a new, empty filesystem.
const FRESH: [u64; 3] = [named(b"tmpfs\0\0\0"), named(b"ramfs\0\0\0"), named(b"devpts\0\0")];
/// These only describe the system.
const VIEWS: [u64; 4] =
    [named(b"mqueue\0\0"), named(b"proc\0\0\0\0"), named(b"sysfs\0\0\0"), named(b"cgroup2\0")];

#[inline(always)]
fn read_type(name: Pointer) -> u64 {
    let mut word = 0_u64;
    name.copy_string_to((&raw mut word).cast(), 8);
    word
}

#[inline(always)]
fn judge_type(run: &mut Run, kind: u64) -> u32 {
    if FRESH.contains(&kind) || VIEWS.contains(&kind) {
        return 0;
    }
    refuse(run, Builtin::Mount, Attempt::Mount, kind as u32, (kind >> 32) as u32)
}

hook! {
    fn sb_mount(run, _, _, name, flags) {
        const MAGIC_MASK: u64 = 0xffff_0000;
        const OLD_MAGIC: u64 = 0xc0ed_0000;
        /// Remount, bind, move, and the four kinds of propagation.
        const MOUNTS_NOTHING_NEW: u64 = 1 << 5 | 1 << 12 | 1 << 13 | 0b1111 << 17;
        let flags = if flags.0 & MAGIC_MASK == OLD_MAGIC { flags.0 & !MAGIC_MASK } else { flags.0 };
        if flags & MOUNTS_NOTHING_NEW == 0 { judge_type(run, read_type(name)) } else { 0 }
    }
}

hook! {
    /// The new mount API. An overlay or a disk can't be mounted without a parameter.
    fn fs_context_parse_param(run, context) {
        // Anything else is the kernel following an automount.
        if task::syscall() != Syscall::Mount {
            return 0;
        }
        judge_type(run, read_type(context.follow(offset!(context_type)).follow(offset!(type_name))))
    }
}

/// Sees every filesystem that anyone mounts, and notes those that are a run's own.
#[lsm]
pub fn sb_set_mnt_opts(context: LsmContext) -> i32 {
    let [filesystem] = hook_arguments(context.as_ptr());
    // Its address may once have been a private one's.
    let _ = PRIVATE.remove(filesystem.0);
    in_run(|run| {
        // VERIFIER: Linux 6.1 deletes this branch if its condition is worked out before `in_run`.
        let kind =
            read_type(filesystem.follow(offset!(filesystem_type)).follow(offset!(type_name)));
        if FRESH.contains(&kind) {
            // Without an entry its files have no name, and are denied.
            let _ = PRIVATE.insert(filesystem.0, run.cgroup, 0);
        }
        if task::syscall() == Syscall::Mount { judge_type(run, kind) } else { 0 }
    })
}

#[inline(always)]
fn judge_remount(run: &mut Run, filesystem: Pointer) -> u32 {
    if found(PRIVATE.get_ptr_mut(filesystem.0)).is_some_and(|owner| *owner == run.cgroup) {
        return 0;
    }
    refuse(run, Builtin::Mount, Attempt::Remount, 0, 0)
}

hook! {
    fn sb_remount(run, filesystem) {
        judge_remount(run, filesystem)
    }
}

hook! {
    /// Two kinds of unmount act on the filesystem itself, and so on the host: a forced one, and
    /// one of the caller's root, which remounts it read-only.
    fn sb_umount(run, mount, flags) {
        const FORCE: u64 = 1;
        const DETACH: u64 = 2;
        let root = task::current().follow(offset!(task_fs)).at(offset!(fs_root));
        let remounts = flags.0 & DETACH == 0 && mount == root.follow(offset!(path_mount));
        if flags.0 & FORCE == 0 && !remounts {
            return 0;
        }
        let top = mount.container(offset!(mount_public)).follow(offset!(mount_root));
        judge_remount(run, top.follow(offset!(dentry_filesystem)))
    }
}
