//! What one process may do to another.

use cerco_core::kernel::{Attempt, Run, Syscall};
use cerco_core::{Builtin, machine};

use super::hook;
use crate::errno::EPERM;
use crate::memory::{Pointer, offset};
use crate::ring::refuse;
use crate::{run, task};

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
        // Signal 0 only asks. And cerco's front process shares the command's group, so a signal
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
        const F_SETSIG: u32 = 10;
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
            F_SETSIG if machine::is_unblockable(argument.0 as u32) => {
                refuse(run, Builtin::OutsideProcess, Attempt::SetOwner, 0, 0)
            }
            _ => 0,
        }
    }
}
