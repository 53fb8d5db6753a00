//! The instructions of a seccomp filter.

use libc::{BPF_ABS, BPF_JMP, BPF_K, BPF_LD, BPF_W, sock_filter};

/// Where a filter finds the call's number, and its architecture.
pub(crate) const NUMBER: u32 = 0;
pub(crate) const ABI: u32 = 4;

/// Loads an argument's low half, which is all that the kernel reads of an `int`.
pub(crate) const fn low(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

pub(crate) const fn high(index: u32) -> sock_filter {
    load(20 + 8 * index)
}

pub(crate) const fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

pub(crate) const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: (code | BPF_K) as u16, jt: 0, jf: 0, k }
}

pub(crate) fn jump(comparison: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    debug_assert!(if_true.max(if_false) <= u8::MAX.into());
    sock_filter { jt: if_true as u8, jf: if_false as u8, ..statement(BPF_JMP | comparison, k) }
}
