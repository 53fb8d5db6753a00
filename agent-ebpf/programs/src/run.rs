//! Finding the run that a task or a socket belongs to.

use aya_ebpf::helpers::generated as helper;
use cerco_core::kernel::{LEVELS, Line, Run, flag};

use crate::maps::{self, RUNS, SLOTS, found};
use crate::memory::{Pointer, offset};
use crate::task;

/// Looks for a run among the ancestors of a cgroup, given their ids by depth.
#[inline(always)]
pub fn find(ancestor: impl Fn(u32) -> u64) -> Option<&'static mut Run> {
    let mut levels = *maps::LEVELS.get(0)?;
    for _ in 0..LEVELS {
        if levels == 0 {
            break;
        }
        let id = ancestor(levels as u8 as u32);
        // The depths are in rising order, and the cgroup isn't this deep.
        if id == 0 {
            break;
        }
        if let Some(slot) = found(SLOTS.get_ptr_mut(id)) {
            return found(RUNS.get_ptr_mut(*slot));
        }
        levels >>= 8;
    }
    None
}

/// The run of the current task, even if its container's runtime is still setting it up.
#[inline(never)]
pub fn containing_current() -> Option<&'static mut Run> {
    // SAFETY: the helper has no conditions.
    find(|level| unsafe { helper::bpf_get_current_ancestor_cgroup_id(level as i32) })
}

/// The run whose rules the current task is under.
#[inline(always)]
pub fn current() -> Option<&'static mut Run> {
    let run = containing_current()?;
    (!is_entering(run, task::current)).then_some(run)
}

/// Whether a container's runtime is still setting a task up.
#[inline(always)]
pub fn is_entering(run: &Run, task: impl FnOnce() -> Pointer) -> bool {
    run.flags & flag::CONTAINER != 0 && is_entering_container(run, task())
}

#[inline(never)]
fn is_entering_container(run: &Run, task: Pointer) -> bool {
    match task::process(run, task::pid(run, task)) {
        Some(process) => process.state & Line::ENTERING != 0,
        // The kernel tells of a process that was moved here only afterwards, while it already runs.
        None => task::root(task) == run.host_root,
    }
}

/// The run that holds a `struct cgroup`.
#[inline(never)]
pub fn of_cgroup(cgroup: Pointer) -> Option<&'static mut Run> {
    find(|level| ancestor(cgroup, level))
}

#[inline(always)]
pub fn holds_cgroup(run: &Run, cgroup: Pointer) -> bool {
    ancestor(cgroup, run.level as u32) == run.cgroup
}

#[inline(always)]
pub fn cgroup_of(task: Pointer) -> Pointer {
    task.follow(offset!(task_cgroups)).follow(offset!(cgroups_unified))
}

#[inline(always)]
pub fn holds_task(run: &Run, task: Pointer) -> bool {
    holds_cgroup(run, cgroup_of(task))
}

#[inline(always)]
pub fn holds_socket(run: &Run, sock: Pointer) -> bool {
    holds_cgroup(run, sock.follow(offset!(sock_cgroup)))
}

#[inline(never)]
fn ancestor(cgroup: Pointer, level: u32) -> u64 {
    if cgroup.u32(offset!(cgroup_level)) < level {
        return 0;
    }
    let ancestor = cgroup.follow(offset!(cgroup_ancestors) + 8 * level);
    ancestor.follow(offset!(cgroup_node)).u64(offset!(node_id))
}
