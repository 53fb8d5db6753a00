//! The few `ioctl` and `fcntl` requests that reach beyond their descriptor.

use std::os::fd::AsRawFd;

use cerco_core::{Builtin, machine};
use rustix::io::Errno;

use super::attributes::Subject;
use super::reply::Reply;
use super::{processes, terminals};
use crate::caller::Call;
use crate::errno::{Result, checked};

const TIOCSTI: u32 = libc::TIOCSTI as u32;
const TIOCLINUX: u32 = libc::TIOCLINUX as u32;
const TIOCSCTTY: u32 = libc::TIOCSCTTY as u32;
const TIOCGPTPEER: u32 = libc::TIOCGPTPEER as u32;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const FS_IOC_SETFLAGS: u32 = 0x4008_6602;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
const FS_IOC_SETVERSION: u32 = 0x4008_7602;
const EXT4_IOC_SETVERSION: u32 = 0x4008_6604;
const FAT_IOCTL_SET_ATTRIBUTES: u32 = 0x4004_7211;
const FS_IOC_ENABLE_VERITY: u32 = 0x4080_6685;
const FS_IOC_SET_ENCRYPTION_POLICY: u32 = 0x800c_6613;
const BTRFS_IOC_SNAP_CREATE: u32 = 0x5000_9401;
const BTRFS_IOC_SNAP_CREATE_V2: u32 = 0x5000_9417;
const BTRFS_IOC_SUBVOL_CREATE: u32 = 0x5000_940e;
const BTRFS_IOC_SUBVOL_CREATE_V2: u32 = 0x5000_9418;
const BTRFS_IOC_SNAP_DESTROY: u32 = 0x5000_940f;
const BTRFS_IOC_SNAP_DESTROY_V2: u32 = 0x5000_943f;

pub(super) const IOCTLS: &[u32] = &[
    TIOCSTI,
    TIOCLINUX,
    TIOCSCTTY,
    TIOCGPTPEER,
    FIOSETOWN,
    SIOCSPGRP,
    FS_IOC_SETFLAGS,
    FS_IOC_FSSETXATTR,
    FS_IOC_SETVERSION,
    EXT4_IOC_SETVERSION,
    FAT_IOCTL_SET_ATTRIBUTES,
    FS_IOC_ENABLE_VERITY,
    FS_IOC_SET_ENCRYPTION_POLICY,
    BTRFS_IOC_SNAP_CREATE,
    BTRFS_IOC_SNAP_CREATE_V2,
    BTRFS_IOC_SUBVOL_CREATE,
    BTRFS_IOC_SUBVOL_CREATE_V2,
    BTRFS_IOC_SNAP_DESTROY,
    BTRFS_IOC_SNAP_DESTROY_V2,
];

const F_SETOWN: u32 = 8;
const F_SETSIG: u32 = 10;
const F_SETOWN_EX: u32 = 15;
const F_OWNER_PGRP: i32 = 2;

pub(super) const FCNTLS: &[u32] = &[F_SETOWN, F_SETSIG, F_SETOWN_EX];

pub(super) fn ioctl(call: &Call) -> Result<Reply> {
    let refuse = |text, builtin| Err(call.refuse_system(text, builtin, Errno::PERM));
    match call.unsigned(1) {
        TIOCSTI => refuse("TIOCSTI", Builtin::Terminal),
        TIOCLINUX => refuse("TIOCLINUX", Builtin::Terminal),
        TIOCSCTTY => terminals::take_control(call),
        TIOCGPTPEER => terminals::open_peer(call),
        FIOSETOWN | SIOCSPGRP => set_owner(call, call.read(call.word(2))?),
        FS_IOC_SETFLAGS | FS_IOC_SETVERSION | EXT4_IOC_SETVERSION | FAT_IOCTL_SET_ATTRIBUTES => {
            set_attributes(call, 4)
        }
        FS_IOC_FSSETXATTR => set_attributes(call, 28),
        FS_IOC_ENABLE_VERITY => Err(call.unmediated("fs-verity", Errno::OPNOTSUPP)),
        FS_IOC_SET_ENCRYPTION_POLICY => Err(call.unmediated("fscrypt", Errno::OPNOTSUPP)),
        _ => refuse("btrfs subvolume", Builtin::Mount),
    }
}

/// Carries out a request that reads `length` bytes.
fn set_attributes(call: &Call, length: usize) -> Result<Reply> {
    let mut argument = [0_u8; 32];
    call.read_into(call.word(2), &mut argument[..length])?;
    let file = Subject::Open(call.int(0)).permitted(call)?;
    if !matches!(file.facts.mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFDIR) {
        return Err(Errno::NOTTY);
    }
    let request = call.unsigned(1) as libc::Ioctl;
    // SAFETY: on a file or folder, these requests take plain data that fits in `argument`.
    checked(unsafe { libc::ioctl(file.fd.as_raw_fd(), request, argument.as_mut_ptr()) })
        .map(Reply::Value)
}

pub(super) fn fcntl(call: &Call) -> Result<Reply> {
    if call.unsigned(1) == F_SETSIG {
        if machine::is_unblockable(call.unsigned(2)) {
            let text = "send a descriptor's signals to another process";
            return Err(call.refuse_system(text, Builtin::OutsideProcess, Errno::PERM));
        }
        return Ok(Reply::Resume);
    }
    if call.unsigned(1) == F_SETOWN {
        processes::check_signal_target(call, call.int(2))?;
        return Ok(Reply::Resume);
    }
    let owner @ [kind, id]: [i32; 2] = call.read(call.word(2))?;
    processes::check_signal_target(
        call,
        if kind == F_OWNER_PGRP { id.wrapping_neg() } else { id },
    )?;
    if processes::kernel_confines_signals(call)? {
        return Ok(Reply::Resume);
    }
    let file = call.duplicate(call.int(0))?;
    // SAFETY: the request reads two `int`s.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), F_SETOWN_EX as i32, owner.as_ptr()) })
        .map(Reply::Value)
}

/// Sets who gets the descriptor's `SIGIO`, from a value that was read from the caller's memory.
fn set_owner(call: &Call, owner: i32) -> Result<Reply> {
    processes::check_signal_target(call, owner)?;
    if processes::kernel_confines_signals(call)? {
        return Ok(Reply::Resume);
    }
    let file = call.duplicate(call.int(0))?;
    // SAFETY: the request takes a number.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), F_SETOWN as i32, owner) }).map(Reply::Value)
}
