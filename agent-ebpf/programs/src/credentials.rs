//! Keeping privileged tasks out of a run that has [`flag::NO_PRIVILEGE`].

use cerco_core::Builtin;
use cerco_core::kernel::{Attempt, Line, Run, flag};

use crate::memory::offset;
use crate::{ring, task};

/// Whether the current task is too privileged for `run`. The first refusal of a process is recorded.
#[inline(always)]
pub fn refuses_current(run: &mut Run) -> bool {
    run.flags & flag::NO_PRIVILEGE != 0 && refuse_if_privileged(run)
}

/// The same, and kills the process. Linux 6.1 lets no cgroup program send a signal.
#[inline(always)]
pub fn kills_current(run: &mut Run) -> bool {
    let refused = refuses_current(run);
    if refused {
        task::signal_current(task::SIGKILL);
    }
    refused
}

#[inline(never)]
fn refuse_if_privileged(run: &mut Run) -> bool {
    // Its own credentials, not those that overlayfs lends it.
    let own = task::current().follow(offset!(task_real_cred));
    let uid = own.u32(offset!(cred_uid));
    if uid != 0
        && own.u32(offset!(cred_euid)) == uid
        && own.u32(offset!(cred_suid)) != 0
        && own.u32(offset!(cred_egid)) == own.u32(offset!(cred_gid))
    {
        return false;
    }
    if let Some(process) = task::process(run, task::pid(run, task::current())) {
        if process.state & Line::PRIVILEGED != 0 {
            return true;
        }
        process.state |= Line::PRIVILEGED;
    }
    ring::refuse(run, Builtin::Privileged, Attempt::Privileged, 0, 0);
    true
}
