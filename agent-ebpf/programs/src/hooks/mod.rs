//! The programs, a file per family.
//!
//! The kernel skips a tracepoint or `fmod-ret` program while another task on the same CPU is inside
//! it, which takes preemption. It never skips an LSM or cgroup program. So each tracepoint here says
//! why it can't be skipped, or what makes up for it.

mod addresses;
mod exec;
mod files;
mod inet;
mod ioctl;
mod lifetimes;
mod listeners;
mod mounts;
mod moves;
mod packets;
mod preemption;
mod privileges;
mod processes;
mod supervisor;
mod unix;

use crate::errno::EPERM;

/// Defines the program for the security hook `$name`. Its body runs only for a task in a run, with
/// the hook's first arguments, and gives 0 or an error number.
///
/// The loader attaches it as an LSM program, or to the hook's `security_*` wrapper.
macro_rules! hook {
    ($(#[$doc:meta])* fn $name:ident($run:ident $(, $argument:pat)*) { $($body:tt)* }) => {
        $(#[$doc])*
        #[aya_ebpf::macros::lsm]
        pub fn $name(context: aya_ebpf::programs::LsmContext) -> i32 {
            #[inline(always)]
            fn body(
                $run: &'static mut cerco_core::kernel::Run,
                context: *const core::ffi::c_void,
            ) -> u32 {
                let [$($argument),*] = $crate::memory::hook_arguments(context);
                $($body)*
            }
            $crate::hooks::in_run(|run| body(run, aya_ebpf::EbpfContext::as_ptr(&context)))
        }
    };
}

use hook;

/// A security hook's result: that of `body`, if the current task is under a run's rules.
#[inline(always)]
fn in_run(body: impl FnOnce(&'static mut cerco_core::kernel::Run) -> u32) -> i32 {
    let Some(run) = crate::run::current() else { return 0 };
    negated(if crate::credentials::kills_current(run) { EPERM } else { body(run) })
}

/// A hook's result for an error number.
#[inline(always)]
fn negated(error: u32) -> i32 {
    let mut result = 0_i64;
    // VERIFIER: it must see a result from -4095 to 0, and it loses bounds through a negation.
    // SAFETY: the instruction touches one register.
    unsafe {
        core::arch::asm!(
            "{0} -= {1}",
            inout(reg) result,
            in(reg) cerco_core::index::<4096>(error),
            options(pure, nomem, nostack),
        );
    }
    result as i32
}
