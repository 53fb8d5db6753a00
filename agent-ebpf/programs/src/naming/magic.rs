//! The numbers by which the kernel tells kinds of filesystem apart.

pub const PROC: u32 = 0x9fa0;
pub const DEVPTS: u32 = 0x1cd1;
pub const SYSFS: u32 = 0x6265_6572;
pub const MQUEUE: u32 = 0x1980_0202;
pub const CGROUP: u32 = 0x0027_e0eb;
pub const CGROUP2: u32 = 0x6367_7270;
pub const TMPFS: u32 = 0x0102_1994;
pub const RAMFS: u32 = 0x8584_58f6;
