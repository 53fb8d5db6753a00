//! The births and deaths of processes, and what one may do to another.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cerco_core::kernel::{Attempt, Kind, Line, Run, Syscall, Tail, flag};
use cerco_core::{Address, Builtin, MAX_PATH};

use super::exec::forget_stages;
use super::{EPERM, hook};
use crate::maps::PROCESSES;
use crate::memory::{Pointer, hook_arguments, offset};
use crate::ring::{self, Priority, refuse};
use crate::run;
use crate::task::{self, Caller};
use crate::work::Work;

#[inline(always)]
fn send(run: &mut Run, tail: &Tail) {
    ring::send(run, core::ptr::from_ref(tail).cast(), size_of::<Tail>(), Priority::Process);
}

#[inline(always)]
fn send_birth(run: &mut Run, child: Caller, parent: Caller) {
    let address = Address([parent.started as u32, (parent.started >> 32) as u32, 0, 0]);
    send(run, &Tail { numbers: [parent.pid, 0], address, ..ring::tail(Kind::Fork, child) });
}

#[raw_tracepoint]
pub fn sched_process_fork(context: RawTracePointContext) -> i32 {
    let [parent, child] = hook_arguments(context.as_ptr());
    let Some(run) = run::of_cgroup(run::cgroup_of(child)) else { return 0 };
    if child.u32(offset!(task_tid)) != child.u32(offset!(task_tgid)) {
        return 0;
    }
    if !run::holds_task(run, parent) || run::is_entering(run, || parent) {
        receive(run, child);
        return 0;
    }
    let (parent, child) = (Caller::of(run, parent), Caller::of(run, child));
    // If this fails, whatever depends on the child's program is denied.
    if let Some(program) = task::process(run, parent.pid) {
        let _ = PROCESSES.insert(task::process_key(run, child.pid, 0), &*program, 0);
    }
    send_birth(run, child, parent);
    0
}

#[raw_tracepoint]
pub fn cgroup_attach_task(context: RawTracePointContext) -> i32 {
    let [cgroup, _, task] = hook_arguments(context.as_ptr());
    if let Some(run) = run::of_cgroup(cgroup) {
        receive(run, task);
    }
    0
}

/// Takes in a process from outside: the command itself, or one that `docker exec` adds.
#[inline(never)]
fn receive(run: &mut Run, task: Pointer) {
    let process = Caller::of(run, task);
    if task::process(run, process.pid).is_some() {
        return;
    }
    let Some(work) = Work::claim() else { return };
    let line = &mut work.lines[0];
    line.state = if run.flags & flag::CONTAINER == 0 { 0 } else { Line::ENTERING };
    (line.name.start, line.name.last) = (MAX_PATH as u32, MAX_PATH as u32);
    let _ = PROCESSES.insert(task::process_key(run, process.pid, 0), &*line, 0);
    work.release();
    send_birth(run, process, Caller::NOBODY);
}

#[raw_tracepoint]
pub fn sched_process_exit(_context: RawTracePointContext) -> i32 {
    let Some(run) = run::containing_current() else { return 0 };
    let task = task::current();
    let shared = task.follow(offset!(task_signal));
    let caller = Caller::current(run);
    // Two threads can both find none alive. Only one removes the process.
    if shared.u32(offset!(signal_live)) != 0
        || PROCESSES.remove(task::process_key(run, caller.pid, 0)).is_err()
    {
        return 0;
    }
    forget_stages(run, caller.pid);
    let status = match shared.u32(offset!(signal_exit_code)) {
        0 => task.u32(offset!(task_exit_code)),
        status => status,
    };
    send(run, &Tail { numbers: [status, 0], ..ring::tail(Kind::Exit, caller) });
    0
}

#[inline(always)]
fn refuse_outsider(run: &mut Run, attempt: Attempt, target: Pointer, detail: u32) -> u32 {
    let pid = task::pid(run, target);
    refuse(run, Builtin::OutsideProcess, attempt, pid, detail)
}

hook! {
    fn task_kill(run, target, _, signal) {
        if run::holds_task(run, target) {
            return 0;
        }
        // Signal 0 only asks. And the supervisor shares the command's process group, so a signal
        // to that group finds it without being meant for it.
        let to_own_group = || {
            let pid = task::syscall_argument::<0>() as i32;
            task::syscall() == Syscall::Kill && pid <= 0 && pid != -1
        };
        if signal.0 as u32 == 0 || to_own_group() {
            return EPERM;
        }
        refuse_outsider(run, Attempt::Signal, target, signal.0 as u32)
    }
}

hook! {
    /// Also guards a process's memory, environment, descriptors, root and namespaces in `/proc`.
    fn ptrace_access_check(run, target, mode) {
        /// As when `ps` reads `stat`, and some fields are blanked.
        const UNAUDITED: u64 = 4;
        if run::holds_task(run, target) && !run::is_entering(run, || target) {
            return 0;
        }
        if mode.0 & UNAUDITED != 0 {
            return EPERM;
        }
        refuse_outsider(run, Attempt::Inspect, target, 0)
    }
}

hook! {
    fn task_setrlimit(run, target) {
        if run::holds_task(run, target) { 0 } else { refuse_outsider(run, Attempt::SetLimit, target, 0) }
    }
}

hook! {
    fn task_alloc(run, _, flags) {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        if flags.0 & CLONE_INTO_CGROUP == 0 {
            return 0;
        }
        refuse(run, Builtin::Cgroup, Attempt::CloneIntoCgroup, 0, 0)
    }
}

hook! {
    /// A descriptor's owner gets signals for it, from the kernel and so past the check above.
    fn file_fcntl(run, _, command, argument) {
        const F_SETOWN: u32 = 8;
        // Its owner is in the caller's memory, where it can change after a check.
        const F_SETOWN_EX: u32 = 15;
        let owner = argument.0 as u32;
        let is_caller = || {
            let task = task::current();
            owner == task::own_id(task) || owner == task::own_id(task.follow(offset!(task_leader)))
        };
        match command.0 as u32 {
            F_SETOWN if owner == 0 || is_caller() => 0,
            F_SETOWN => refuse(run, Builtin::OutsideProcess, Attempt::SetOwner, owner, 0),
            F_SETOWN_EX => refuse(run, Builtin::OutsideProcess, Attempt::SetOwner, 0, 0),
            _ => 0,
        }
    }
}
