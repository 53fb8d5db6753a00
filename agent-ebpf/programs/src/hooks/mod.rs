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
mod ipc;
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

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::LsmContext;

use crate::errno::EPERM;
use crate::made;
use crate::memory::{Typed, hook_arguments};

/// Defines the program for the security hook `$name`. Its body runs only for a task in a run, with
/// the hook's first arguments, and gives 0 or an error number.
///
/// The loader attaches it as an LSM program, or to the hook's `security_*` wrapper. `makes` lists the
/// arguments that are dentries to be made, whose maker is forgotten if the task is in no run.
macro_rules! hook {
    (
        $(#[$doc:meta])*
        fn $name:ident($run:ident $(, $argument:pat)*) $(makes($($made:literal),+))? { $($body:tt)* }
    ) => {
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
            $crate::hooks::in_run_or(
                |run| body(run, aya_ebpf::EbpfContext::as_ptr(&context)),
                || { $($($crate::hooks::forget_maker::<$made>(&context);)+)? },
            )
        }
    };
}

use hook;

/// A security hook's result: that of `body`, if the current task is under a run's rules.
#[inline(always)]
fn in_run(body: impl FnOnce(&'static mut cerco_core::kernel::Run) -> u32) -> i32 {
    in_run_or(body, || {})
}

/// [`in_run`], with something to note of any other task.
#[inline(always)]
fn in_run_or(
    body: impl FnOnce(&'static mut cerco_core::kernel::Run) -> u32,
    outside: impl FnOnce(),
) -> i32 {
    let Some(run) = crate::run::current() else {
        outside();
        return 0;
    };
    negated(if crate::credentials::kills_current(run) { EPERM } else { body(run) })
}

#[inline(always)]
fn forget_maker<const ARGUMENT: usize>(context: &LsmContext) {
    if made::may_be_tracked(Typed(context.arg(ARGUMENT))) {
        let [dentry] = hook_arguments(context.as_ptr().wrapping_byte_add(8 * ARGUMENT));
        made::set_maker(dentry, None);
    }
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
