//! The filesystems, devices and signals that need care. Every backend goes by these lists.

use crate::{Builtin, index};

/// Defines a test on the number by which the kernel tells filesystems apart, and a list of the
/// same filesystems by name.
macro_rules! filesystems {
    ($(#[$doc:meta])* $test:ident, $names:ident: $($($name:literal)|+ = $magic:literal,)*) => {
        $(#[$doc])*
        #[inline(always)]
        pub const fn $test(magic: u32) -> bool {
            matches!(magic, $($magic)|*)
        }

        $(#[$doc])*
        #[cfg(not(target_arch = "bpf"))]
        pub const $names: &[&str] = &[$($($name),+),*];
    };
}

filesystems! {
    /// Filesystems that a run can't even read: they show other processes' work and memory.
    shows_kernel, SHOWING_KERNEL:
    "bpf" = 0xcafe_4a11,
    "debugfs" = 0x6462_6720,
    "pstore" = 0x6165_676c,
    "tracefs" = 0x7472_6163,
}

filesystems! {
    /// Filesystems that a run can't change: they hold the settings of the kernel or the firmware.
    holds_settings, HOLDING_SETTINGS:
    "apparmorfs" = 0x5a3c_69f0,
    "binfmt_misc" = 0x4249_4e4d,
    "configfs" = 0x6265_6570,
    "efivarfs" = 0xde5e_81e4,
    "fusectl" = 0x6573_5543,
    "nfsd" = 0x6e66_7364,
    "resctrl" = 0x0765_5821,
    "securityfs" = 0x7363_6673,
    "selinuxfs" = 0xf97c_ff8c,
    "smackfs" = 0x4341_5d53,
    "sysfs" = 0x6265_6572,
    "xenfs" = 0xabba_1974,
}

filesystems! {
    /// Filesystems that ignore case, or that serve another machine's files and so may.
    may_ignore_case, IGNORING_CASE:
    "9p" = 0x0102_1997,
    "cifs" = 0xff53_4d42,
    "exfat" = 0x2011_bab0,
    "fuse" | "fuseblk" | "virtiofs" = 0x6573_5546,
    "hfs" = 0x4244,
    "hfsplus" = 0x482b,
    "msdos" | "vfat" = 0x4d44,
    "ntfs" = 0x5346_544e,
    "ntfs3" = 0x7366_746e,
    "smb3" = 0xfe53_4d42,
    "vboxsf" = 0x786f_4256,
}

/// Whether a descriptor may not be set to send `signal`. A terminal sends it to its whole foreground
/// group, and cerco's own processes can block every other one. The C library keeps 32 and 33.
#[inline(always)]
pub const fn is_unblockable(signal: u32) -> bool {
    const SIGKILL: u32 = 9;
    const SIGSTOP: u32 = 19;
    matches!(signal, SIGKILL | SIGSTOP | 32 | 33)
}

/// No character device has a higher major number.
pub const MAJORS: usize = 512;

/// Why a character device can't be opened, if it can't. `storage` gives a word of the set of major
/// numbers that reach a disk's contents, a bit each.
#[inline(always)]
pub fn device_refusal(major: u32, minor: u32, storage: impl Fn(usize) -> u64) -> Option<Builtin> {
    // /dev/mem, /dev/kmem and /dev/port.
    if major == 1 && matches!(minor, 1 | 2 | 4) {
        return Some(Builtin::Kernel);
    }
    (storage(index::<{ MAJORS / 64 }>(major / 64)) >> (major % 64) & 1 != 0)
        .then_some(Builtin::Device)
}
