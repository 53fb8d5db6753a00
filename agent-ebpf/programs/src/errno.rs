//! The error numbers with which hooks refuse.

pub const EPERM: u32 = 1;
pub const EACCES: u32 = 13;
pub const EEXIST: u32 = 17;
pub const EXDEV: u32 = 18;
