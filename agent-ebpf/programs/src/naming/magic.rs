//! The numbers by which the kernel tells kinds of filesystem apart.

pub const PROC: u32 = 0x9fa0;
pub const SYSFS: u32 = 0x6265_6572;
pub const MQUEUE: u32 = 0x1980_0202;
pub const CGROUP: u32 = 0x0027_e0eb;
pub const CGROUP2: u32 = 0x6367_7270;
pub const BPF: u32 = 0xcafe_4a11;
pub const TRACE: u32 = 0x7472_6163;
pub const DEBUG: u32 = 0x6462_6720;

/// Whether writing to this kind of filesystem changes the kernel or the firmware.
#[inline(always)]
pub const fn holds_settings(magic: u32) -> bool {
    const SECURITY: u32 = 0x7363_6673;
    const SELINUX: u32 = 0xf97c_ff8c;
    const CONFIG: u32 = 0x6265_6570;
    const EFI_VARIABLES: u32 = 0xde5e_81e4;
    const BINARY_FORMATS: u32 = 0x4249_4e4d;
    const RESOURCE_CONTROL: u32 = 0x0765_5821;
    matches!(
        magic,
        SYSFS | SECURITY | SELINUX | CONFIG | EFI_VARIABLES | BINARY_FORMATS | RESOURCE_CONTROL
    )
}
