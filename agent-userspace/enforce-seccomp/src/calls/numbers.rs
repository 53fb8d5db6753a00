//! The kernel's numbers that `libc` lacks.

#[cfg(target_arch = "x86_64")]
pub(crate) const NATIVE_ABI: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub(crate) const NATIVE_ABI: u32 = 0xc000_00b7;

/// Marks the system call numbers of x32.
pub(crate) const X32: u32 = 0x4000_0000;

/// `fchroot`. A later call might reach a file in a way that is unknown here, so it gets `ENOSYS`.
pub(crate) const NEWEST_KNOWN: u32 = 472;
pub(super) const SYS_FCHMODAT2: i64 = 452;
pub(super) const SYS_SETXATTRAT: i64 = 463;
pub(super) const SYS_REMOVEXATTRAT: i64 = 466;
pub(super) const SYS_OPEN_TREE_ATTR: i64 = 467;
pub(super) const SYS_FILE_SETATTR: i64 = 469;
pub(super) const SYS_FCHROOT: i64 = 472;

pub(crate) const SOCK_PACKET: u32 = 10;
pub(crate) const NEW_NAMESPACES: u32 = (libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET) as u32;
