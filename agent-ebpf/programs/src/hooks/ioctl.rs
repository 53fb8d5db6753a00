//! The few `ioctl` requests that go round the other hooks.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use cerco_core::kernel::Attempt;
use cerco_core::{Action, Builtin};

use super::files::judge_file;
use super::in_run;
use crate::authorizer::just;
use crate::memory::{Pointer, hook_arguments, offset};
use crate::naming::Location;
use crate::ring::refuse;
use crate::{made, run};

#[inline(always)]
fn judge_ioctl(context: &LsmContext) -> i32 {
    const TIOCSTI: u32 = 0x5412;
    const TIOCLINUX: u32 = 0x541c;
    const TIOCSPTLCK: u32 = 0x4004_5431;
    const FIOSETOWN: u32 = 0x8901;
    const SIOCSPGRP: u32 = 0x8902;
    // These make and remove btrfs subvolumes past the path hooks. A snapshot is a second name for
    // every file in it.
    const SUBVOLUMES: [u32; 6] =
        [0x5000_9401, 0x5000_940e, 0x5000_940f, 0x5000_9417, 0x5000_9418, 0x5000_943f];
    // `chattr` and its kin, in both widths. They work through a descriptor opened for reading.
    const ATTRIBUTES: [u32; 10] = [
        0x4008_6602,
        0x4004_6602,
        0x401c_5820,
        0x4008_7602,
        0x4004_7602,
        0x4008_6604,
        0x4004_6604,
        0x4004_7211,
        0x4080_6685,
        0x800c_6613,
    ];
    let request: u32 = context.arg(1);
    let builtin = match request {
        TIOCSTI | TIOCLINUX => Builtin::Terminal,
        FIOSETOWN | SIOCSPGRP => Builtin::OutsideProcess,
        _ if SUBVOLUMES.contains(&request) => Builtin::Mount,
        _ if ATTRIBUTES.contains(&request) => {
            return in_run(|run| {
                let [file] = hook_arguments(context.as_ptr());
                judge_file(run, Location::of_file(file), just(Action::SetAttributes))
            });
        }
        TIOCSPTLCK => {
            let [file] = hook_arguments(context.as_ptr());
            note_terminal(file);
            return 0;
        }
        _ => return 0,
    };
    in_run(|run| refuse(run, builtin, Attempt::Ioctl, request, 0))
}

/// A pseudo-terminal can't be opened until its maker has unlocked it, through the other end.
#[inline(never)]
fn note_terminal(other_end: Pointer) {
    const PTMX: u32 = 5 << 20 | 2;
    if other_end.follow(offset!(file_inode)).u32(offset!(inode_device)) == PTMX {
        let own = other_end.follow(offset!(file_private)).follow(offset!(terminal_file_terminal));
        let dentry = own.follow(offset!(terminal_peer)).follow(offset!(terminal_private));
        made::set_maker(dentry, run::containing_current().as_deref());
    }
}

#[lsm]
pub fn file_ioctl(context: LsmContext) -> i32 {
    judge_ioctl(&context)
}

#[lsm]
pub fn file_ioctl_compat(context: LsmContext) -> i32 {
    judge_ioctl(&context)
}
