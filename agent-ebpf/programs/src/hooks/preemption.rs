//! Tries to get preempted inside a `fmod-ret` program. [`probe`] describes the call.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use cerco_core::kernel::probe::{self, NOT_PREEMPTED, PATIENCE, RAN};
use cerco_core::{Step, repeat};

use super::negated;
use crate::memory::{Pointer, hook_arguments, offset};
use crate::ring::now;
use crate::{run, task};

const RUNNING: u32 = 0;
/// One bit of the state.
const SLEEPING: u32 = 1;
/// The most turns that the kernel allows a loop.
const TURNS: u32 = 1 << 23;

#[lsm]
pub fn task_prctl(context: LsmContext) -> i32 {
    // SAFETY: the helper has no conditions.
    let is_root = || unsafe { helper::bpf_get_current_uid_gid() } as u32 == 0;
    if context.arg::<u32>(0) != probe::OPTION || !is_root() || run::containing_current().is_some() {
        return 0;
    }
    let [_, descriptor, time] = hook_arguments(context.as_ptr());
    negated(if time.0 == 0 {
        RAN
    } else {
        spin_past_wakeup(task::of_proc_folder(descriptor), time.0.min(PATIENCE))
    })
}

#[inline(always)]
fn spin_past_wakeup(sleeper: Pointer, time: u64) -> u32 {
    let state = move || sleeper.u32(offset!(task_state));
    let preemptions = || task::current().u64(offset!(task_preemptions));
    let before = preemptions();
    if state() & SLEEPING == 0 {
        return RAN;
    }
    spin(PATIENCE, move || state() == RUNNING || preemptions() != before);
    let (woke, since) = (state() == RUNNING, now());
    spin(time, move || preemptions() != before);
    if woke && now() - since >= time && preemptions() == before { NOT_PREEMPTED } else { RAN }
}

#[inline(always)]
fn spin(time: u64, done: impl Fn() -> bool) {
    let deadline = now() + time;
    repeat(TURNS, move || if done() || now() >= deadline { Step::Stop } else { Step::Next });
}
