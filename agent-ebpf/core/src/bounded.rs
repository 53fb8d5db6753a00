//! Loops and indexes whose bounds the verifier can see. User space gets the plain forms.

/// Whether a loop goes on.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Next = 0,
    Stop = 1,
}

/// Calls `body` until it stops, at most `limit` times.
///
/// VERIFIER: Linux 6.1 checks the body once and takes what it saw on the stack for constant. So
/// whatever changes between calls must live in map memory, never in a captured local.
#[cfg(target_arch = "bpf")]
#[inline(always)]
#[expect(unsafe_code, reason = "calls the bpf_loop helper")]
pub fn repeat<F: FnMut() -> Step>(limit: u32, mut body: F) {
    const BPF_LOOP: usize = 181;
    type Callback<F> = extern "C" fn(u64, &mut F) -> Step;
    extern "C" fn call<F: FnMut() -> Step>(_index: u64, body: &mut F) -> Step {
        // VERIFIER: the result must be visibly 0 or 1.
        if body() == Step::Next { Step::Next } else { Step::Stop }
    }
    // SAFETY: a helper is called through its number, and this is its signature.
    let bpf_loop: extern "C" fn(u64, Callback<F>, &mut F, u64) -> i64 =
        unsafe { core::mem::transmute(BPF_LOOP) };
    bpf_loop(limit.into(), call::<F>, &mut body, 0);
}

/// Calls `body` until it stops, at most `limit` times.
#[cfg(not(target_arch = "bpf"))]
#[inline(always)]
pub fn repeat<F: FnMut() -> Step>(limit: u32, mut body: F) {
    for _ in 0..limit {
        if body() == Step::Stop {
            break;
        }
    }
}

/// `value` modulo `N`, a power of two, in a form that the verifier sees to be in bounds.
#[inline(always)]
#[cfg_attr(target_arch = "bpf", expect(unsafe_code, reason = "one arithmetic instruction"))]
pub fn index<const N: usize>(value: u32) -> usize {
    const { assert!(N.is_power_of_two()) };
    #[cfg(not(target_arch = "bpf"))]
    return value as usize % N;
    // VERIFIER: LLVM drops or moves a mask that it can prove needless, and the verifier then
    // loses the bound. Assembly keeps the mask last.
    #[cfg(target_arch = "bpf")]
    // SAFETY: the instruction touches one register, and leaves it below `N`.
    unsafe {
        let mut index = value as usize;
        core::arch::asm!("{0} &= {1}", inout(reg) index, const N - 1, options(pure, nomem, nostack));
        core::hint::assert_unchecked(index < N);
        index
    }
}
