//! Mounts inside a run. Binding changes no file's name, so only new filesystems matter.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use cerco_core::Builtin;
use cerco_core::kernel::{Attempt, Run, Syscall};

use super::hook;
use crate::maps::{PRIVATE, found};
use crate::memory::{Pointer, hook_arguments, offset};
use crate::naming::magic;
use crate::ring::refuse;
use crate::{run, task};

/// Permits the filesystems that start empty or only describe the system.
#[inline(always)]
fn judge_type(run: &mut Run, name: Pointer) -> u32 {
    const HARMLESS: [&[u8; 8]; 7] = [
        b"tmpfs\0\0\0",
        b"ramfs\0\0\0",
        b"devpts\0\0",
        b"mqueue\0\0",
        b"proc\0\0\0\0",
        b"sysfs\0\0\0",
        b"cgroup2\0",
    ];
    let mut word = 0_u64;
    name.copy_string_to((&raw mut word).cast(), 8);
    if HARMLESS.iter().any(|harmless| u64::from_le_bytes(**harmless) == word) {
        return 0;
    }
    refuse(run, Builtin::Mount, Attempt::Mount, word as u32, (word >> 32) as u32)
}

hook! {
    fn sb_mount(run, _, _, name, flags) {
        const MAGIC_MASK: u64 = 0xffff_0000;
        const OLD_MAGIC: u64 = 0xc0ed_0000;
        /// Remount, bind, move, and the four kinds of propagation.
        const MOUNTS_NOTHING_NEW: u64 = 1 << 5 | 1 << 12 | 1 << 13 | 0b1111 << 17;
        let flags = if flags.0 & MAGIC_MASK == OLD_MAGIC { flags.0 & !MAGIC_MASK } else { flags.0 };
        if flags & MOUNTS_NOTHING_NEW == 0 { judge_type(run, name) } else { 0 }
    }
}

hook! {
    /// The new mount API. An overlay or a disk can't be mounted without a parameter.
    fn fs_context_parse_param(run, context) {
        // Anything else is the kernel following an automount.
        if task::syscall() != Syscall::Mount {
            return 0;
        }
        judge_type(run, context.follow(offset!(context_type)).follow(offset!(type_name)))
    }
}

/// Notes which run a new filesystem belongs to. It refuses nothing.
#[lsm]
pub fn sb_set_mnt_opts(context: LsmContext) -> i32 {
    let [filesystem] = hook_arguments(context.as_ptr());
    // Mounting one of these always makes a new one.
    let fresh = matches!(
        filesystem.u32(offset!(filesystem_magic)),
        magic::TMPFS | magic::RAMFS | magic::DEVPTS
    );
    // Without an entry its files have no name, and are denied.
    let _ = match run::current() {
        Some(run) if fresh => PRIVATE.insert(filesystem.0, run.cgroup, 0),
        // Its address may once have been a private one's.
        _ => PRIVATE.remove(filesystem.0),
    };
    0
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
