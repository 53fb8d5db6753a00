//! Forks and exits.
//!
//! Each process has an entry from its fork to its exit. One that is left over shows an exit that
//! went unrecorded, and is counted as a loss: here if its pid is used again, or else by the
//! supervisor when the run ends.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cerco_core::kernel::{Kind, Line, Run, Tail, flag};
use cerco_core::{Address, MAX_PATH};

use super::exec::forget_stages;
use crate::maps::PROCESSES;
use crate::memory::{Pointer, hook_arguments, offset};
use crate::ring::{self, Priority};
use crate::run;
use crate::scratch::Scratch;
use crate::task::{self, Caller, SIGKILL};

#[inline(always)]
fn send(run: &mut Run, tail: &Tail) {
    ring::send(run, core::ptr::from_ref(tail).cast(), size_of::<Tail>(), Priority::Process);
}

#[inline(always)]
fn send_fork(run: &mut Run, child: Caller, parent: Caller) {
    let address = Address([parent.started as u32, (parent.started >> 32) as u32, 0, 0]);
    send(run, &Tail { numbers: [parent.pid, 0], address, ..ring::tail(Kind::Fork, child) });
}

/// Without an entry, whatever depends on the process's program is denied, and its exit is lost.
#[inline(always)]
fn keep(run: &mut Run, pid: u32, entry: &Line) {
    if PROCESSES.insert(task::process_key(run, pid, 0), entry, 0).is_err() {
        ring::count_loss(run, Priority::Process);
    }
}

/// The parent is making its child runnable. Interrupts are off, so this can't be skipped, as
/// `sched_process_fork` can.
#[raw_tracepoint]
pub fn sched_wakeup_new(context: RawTracePointContext) -> i32 {
    let ([child], parent) = (hook_arguments(context.as_ptr()), task::current());
    let Some(run) = run::of_cgroup(run::cgroup_of(child)) else { return 0 };
    if child.u32(offset!(task_tid)) != child.u32(offset!(task_tgid)) {
        return 0;
    }
    if forget(run, task::pid(run, child)) {
        ring::count_loss(run, Priority::Process);
    }
    if !run::holds_task(run, parent) || run::is_entering(run, || parent) {
        add_process(run, child);
        return 0;
    }
    let (parent, child) = (Caller::of(run, parent), Caller::of(run, child));
    if let Some(program) = task::process(run, parent.pid) {
        keep(run, child.pid, program);
    }
    send_fork(run, child, parent);
    0
}

/// The kernel calls this under a lock of its own, so it can't be skipped.
#[raw_tracepoint]
pub fn cgroup_attach_task(context: RawTracePointContext) -> i32 {
    let [cgroup, _, task] = hook_arguments(context.as_ptr());
    if let Some(run) = run::of_cgroup(cgroup) {
        add_process(run, task);
    }
    0
}

/// Takes in a process from outside: the command itself, or one that `docker exec` adds.
#[inline(never)]
fn add_process(run: &mut Run, task: Pointer) {
    let process = Caller::of(run, task);
    if task::process(run, process.pid).is_some() {
        return;
    }
    let Some(scratch) = Scratch::claim() else { return ring::count_loss(run, Priority::Process) };
    let line = &mut scratch.lines[0];
    line.state = if run.flags & flag::CONTAINER == 0 { 0 } else { Line::ENTERING };
    line.execs = task::execs(task);
    (line.name.start, line.name.last) = (MAX_PATH as u32, MAX_PATH as u32);
    keep(run, process.pid, line);
    scratch.release();
    send_fork(run, process, Caller::NOBODY);
}

/// This can be skipped, and [`signal_generate`] makes up for it.
#[raw_tracepoint]
pub fn sched_process_exit(_context: RawTracePointContext) -> i32 {
    record_exit();
    0
}

/// A process that has ended tells its parent, with interrupts off, unless that ignores `SIGCHLD`.
#[raw_tracepoint]
pub fn signal_generate(context: RawTracePointContext) -> i32 {
    const SIGCHLD: u32 = 17;
    if context.arg::<u32>(0) == SIGCHLD {
        record_exit();
    }
    0
}

/// Records the exit of the current process, if it has ended and that hasn't been recorded.
#[inline(always)]
fn record_exit() {
    const SIGSEGV: u32 = 11;
    let Some(run) = run::containing_current() else { return };
    let task = task::current();
    let shared = task.follow(offset!(task_signal));
    if shared.u32(offset!(signal_live)) != 0 {
        return;
    }
    let caller = Caller::current(run);
    let Some(execs) = task::process(run, caller.pid).map(|process| process.execs) else { return };
    // Two threads can both find none alive. Only one removes the process.
    if !forget(run, caller.pid) {
        return;
    }
    let status = match shared.u32(offset!(signal_exit_code)) {
        0 => task.u32(offset!(task_exit_code)),
        status => status,
    };
    // The kernel counts an exec that fails half way too, and ends it with one of these signals.
    if execs != 0 && execs != task::execs(task) && !matches!(status & 0x7f, SIGKILL | SIGSEGV) {
        ring::count_loss(run, Priority::Process);
    }
    send(run, &Tail { numbers: [status, 0], ..ring::tail(Kind::Exit, caller) });
}

/// Removes what is kept about a process. False if there was nothing.
#[inline(never)]
fn forget(run: &Run, pid: u32) -> bool {
    let was_kept = PROCESSES.remove(task::process_key(run, pid, 0)).is_ok();
    if was_kept {
        forget_stages(run, pid);
    }
    was_kept
}
