//! Atomic operations, which Rust's BPF target lacks.

use core::arch::asm;

#[inline(always)]
pub fn add(word: &mut u64, amount: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) amount, options(nostack)) }
}

#[inline(always)]
pub fn or(word: &mut u64, bits: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { asm!("lock *(u64 *)({0} + 0) |= {1}", in(reg) word, in(reg) bits, options(nostack)) }
}

#[inline(always)]
pub fn swap(word: &mut u64, mut value: u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { asm!("{1} = xchg_64({0} + 0, {1})", in(reg) word, inout(reg) value, options(nostack)) }
    value
}
