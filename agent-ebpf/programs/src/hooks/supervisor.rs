//! Programs that are attached to nothing. A supervisor calls them, through `BPF_PROG_TEST_RUN`, to
//! do what only the kernel side can.
//!
//! They don't use aya's `raw_tracepoint` attribute, which turns every result into 0.

use core::ffi::c_void;
use core::mem::offset_of;

use aya_ebpf::bindings::bpf_cmd;
use cerco_core::kernel::{Anchor, AnchorKey, AnchorRole, Kind, Run, Syscall, Tail, verdict};
use cerco_core::{MAX_PATH, index};

use super::exec;
use crate::atomic;
use crate::maps::{ANCHORS, RUNS, found};
use crate::memory::{Pointer, copy_from_user, hook_arguments, offset, user_word, volatile};
use crate::naming::Location;
use crate::ring::{self, Priority};
use crate::run;
use crate::scan::Received;
use crate::scratch::Scratch;
use crate::task::{self, open_file};

const DONE: i32 = 0;
const FAILED: i32 = 1;

/// Notes the caller's namespaces as the host's, and the depth of the run's cgroup. Takes a slot,
/// and the caller's descriptor for the cgroup.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn learn_host(context: *const c_void) -> i32 {
    let [slot, descriptor] = hook_arguments(context);
    let Some(run) = found(RUNS.get_ptr_mut(slot.0 as u32)) else { return FAILED };
    let task = task::current();
    let namespaces = task.follow(offset!(task_namespaces));
    run.host_mounts = namespaces.u64(offset!(namespaces_mount));
    run.host_net = namespaces.u64(offset!(namespaces_net));
    run.pid_level = task.follow(offset!(task_pid)).u32(offset!(pid_level)).into();
    let node = open_file(descriptor).follow(offset!(file_inode)).follow(offset!(inode_private));
    let cgroup = node.follow(offset!(node_private));
    run.level = cgroup.u32(offset!(cgroup_level)).into();
    if run.level != 0 && run::holds_cgroup(run, cgroup) { DONE } else { FAILED }
}

/// Makes a mount an anchor. Takes a slot, the caller's descriptor for the
/// mount's root, and its [`AnchorRole`].
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn learn_anchor(context: *const c_void) -> i32 {
    let [slot, descriptor, role] = hook_arguments(context);
    let Some(run) = found(RUNS.get_ptr_mut(slot.0 as u32)) else { return FAILED };
    let Location { dentry, mount } = Location::of_file(open_file(descriptor));
    let mut anchor = Anchor { mount: 0, point: 0 };
    if role.0 == AnchorRole::HostRoot as u64 {
        (run.root, run.host_root) = (dentry.0, dentry.0);
    } else if role.0 == AnchorRole::ContainerRoot as u64 {
        (run.root, run.container_mounts) = (dentry.0, mount.u64(offset!(mount_namespace)));
    } else {
        anchor = Anchor { mount: mount.0, point: mount.u64(offset!(mount_point)) };
    }
    if dentry.follow(offset!(dentry_parent)) != dentry {
        atomic::or(&mut run.subtree_filter, Anchor::filter_bit(dentry.0));
    }
    let key = AnchorKey { slot: run.slot, dentry: dentry.0 };
    if dentry.is_null() || ANCHORS.insert(key, anchor, 0).is_err() { FAILED } else { DONE }
}

/// Succeeds unless a process has made an exec that is yet to be confirmed. Takes a slot, and the
/// caller's descriptor for the process's folder in `/proc`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn check_exec(context: *const c_void) -> i32 {
    let [slot, descriptor] = hook_arguments(context);
    let Some(run) = found(RUNS.get_ptr_mut(slot.0 as u32)) else { return FAILED };
    let task = task::of_proc_folder(descriptor);
    let is_loaded = task.follow(offset!(task_mm)).u64(offset!(mm_arguments_end)) != 0;
    let confirmed = task::process(run, task::pid(run, task)).map(|process| process.execs);
    if is_loaded && confirmed != Some(task::execs(task)) { FAILED } else { DONE }
}

/// Confirms an exec for which the tracepoint was skipped, and fails if the process must be killed.
/// Takes what [`check_exec`] does, and the address, length and number of a copy of the arguments.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn confirm_exec(context: *const c_void) -> i32 {
    let [slot, descriptor, address, length, count] = hook_arguments(context);
    let Some(run) = found(RUNS.get_ptr_mut(slot.0 as u32)) else { return FAILED };
    let error = exec::confirm(run, task::of_proc_folder(descriptor), Pointer::NULL, |authorizer| {
        authorizer.scratch.scan.received = Received::at(address.0, length.0, count.0 as u32);
    });
    if error == 0 { DONE } else { FAILED }
}

/// The arguments of a program that an unprivileged supervisor may call: a slot, two of the program's
/// own, and last the run's token.
type Arguments = [u64; 12];

/// The run in the slot, if the token is its own.
///
/// The token is loaded straight from the last word that a context can have. So the kernel won't
/// attach the program to a tracepoint with fewer arguments.
#[inline(always)]
fn authorized([slot, .., token]: &Arguments) -> Option<&'static mut Run> {
    let token = volatile(token);
    found(RUNS.get_ptr_mut(volatile(slot) as u32)).filter(|run| token != 0 && run.token == token)
}

/// Whether the current task is itself making the call. `BPF_F_TEST_RUN_ON_CPU` runs a program in
/// whichever task has another CPU, and the caller must not get to read that task's memory.
#[inline(always)]
fn is_own_call(address: u64, length: u64, token: u64) -> bool {
    /// Where `bpf_attr` has `test.ctx_in`.
    const CONTEXT: u64 = 48;
    let mut own: Arguments = [0; 12];
    // Of these calls, only `bpf` takes a small number and then an address.
    task::syscall() == Syscall::Administer
        && task::syscall_argument::<0>() == bpf_cmd::BPF_PROG_TEST_RUN.into()
        && user_word(task::syscall_argument::<1>() + CONTEXT)
            .is_some_and(|at| copy_from_user(own.as_mut_ptr().cast(), size_of::<Arguments>(), at))
        && (own[1], own[2], own[11]) == (address, length, token)
}

/// Adds marks to a run, and gives all that it then has, or `u32::MAX` for a wrong token. Its own
/// argument is the marks.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn update_marks(arguments: &Arguments) -> u32 {
    let Some(run) = authorized(arguments) else { return u32::MAX };
    atomic::or(&mut run.marks, (volatile(&arguments[1]) as u32).into());
    volatile(&run.marks) as u32
}

/// Puts a [`Kind::Encoded`] record in a run's ring, so that all records share one order and one
/// account of losses. Its own arguments are the record's address and length.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn submit_record(arguments: &Arguments) -> i32 {
    const ROOM: usize = 2 * MAX_PATH;
    let Some(run) = authorized(arguments) else { return FAILED };
    let (address, length) = (volatile(&arguments[1]), volatile(&arguments[2]));
    let acceptable = (size_of::<Tail>()..ROOM).contains(&(length as usize))
        && is_own_call(address, length, run.token);
    let Some(scratch) = acceptable.then(Scratch::claim).flatten() else {
        ring::count_loss(run, Priority::Allowed);
        return FAILED;
    };
    // The two lines serve as one buffer.
    let record = (&raw mut scratch.lines).cast::<u8>();
    let length = index::<ROOM>(length as u32);
    let tail = index::<ROOM>((length - size_of::<Tail>()) as u32);
    // SAFETY: the verifier checks that this is within the buffer.
    let field = |offset| unsafe { *record.add(tail + offset) };
    let sent = if copy_from_user(record, length, address)
        && field(offset_of!(Tail, kind)) == Kind::Encoded as u8
    {
        let ordinary = field(offset_of!(Tail, verdict)) == verdict::ALLOW;
        ring::send(run, record, length, if ordinary { Priority::Allowed } else { Priority::Denied })
    } else {
        ring::count_loss(run, Priority::Allowed);
        false
    };
    scratch.release();
    if sent { DONE } else { FAILED }
}
