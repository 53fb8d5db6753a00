//! Programs that are attached to nothing. A supervisor calls them, through `BPF_PROG_TEST_RUN`, to
//! do what only the kernel side can.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cerco_core::kernel::{Anchor, AnchorKey, Tail, verdict};
use cerco_core::{MAX_PATH, index};

use crate::atomic;
use crate::maps::{ANCHORS, RUNS, found};
use crate::memory::{copy_from_user, hook_arguments, offset};
use crate::naming::Location;
use crate::ring::{self, Priority};
use crate::task;
use crate::work::Work;

const DONE: i32 = 0;
const FAILED: i32 = 1;

/// Notes the caller's namespaces as the host's. Takes a slot.
#[raw_tracepoint]
pub fn learn_host(context: RawTracePointContext) -> i32 {
    let [slot] = hook_arguments(context.as_ptr());
    let Some(run) = found(RUNS.get_ptr_mut(slot.0 as u32)) else { return FAILED };
    let task = task::current();
    let namespaces = task.follow(offset!(task_namespaces));
    run.host_mounts = namespaces.u64(offset!(namespaces_mount));
    run.host_net = namespaces.u64(offset!(namespaces_net));
    run.pid_level = task.follow(offset!(task_pid)).u32(offset!(pid_level)).into();
    DONE
}

/// Makes a mount an anchor. Takes a slot, the caller's descriptor for the
/// mount's root, and whether names start there: 1 if so, 2 if it is the run's own root as well.
#[raw_tracepoint]
pub fn learn_anchor(context: RawTracePointContext) -> i32 {
    let [slot, descriptor, is_root] = hook_arguments(context.as_ptr());
    let Some(run) = found(RUNS.get_ptr_mut(slot.0 as u32)) else { return FAILED };
    let table = task::current().follow(offset!(task_files)).follow(offset!(files_table));
    let file = table.follow(offset!(table_files)).follow(8 * descriptor.0 as u32);
    let Location { dentry, mount } = Location::of_file(file);
    let anchor = match is_root.0 {
        0 => Anchor { mount: mount.0, point: mount.u64(offset!(mount_point)) },
        _ => Anchor { mount: 0, point: 0 },
    };
    if is_root.0 == 2 {
        run.root = dentry.0;
    } else if dentry.follow(offset!(dentry_parent)) != dentry {
        atomic::or(&mut run.subtree_filter, Anchor::filter_bit(dentry.0));
    }
    let key = AnchorKey { slot: run.slot, dentry: dentry.0 };
    if dentry.is_null() || ANCHORS.insert(key, anchor, 0).is_err() { FAILED } else { DONE }
}

/// Puts a record of the caller's in a run's ring, so that all records share one order and one
/// account of losses. Takes a slot, and the address and length of the record.
#[raw_tracepoint]
pub fn submit_record(context: RawTracePointContext) -> i32 {
    let [slot, address, length] = hook_arguments(context.as_ptr());
    let Some(run) = found(RUNS.get_ptr_mut(slot.0 as u32)) else { return FAILED };
    let Some(work) = Work::claim() else {
        ring::count_loss(run, Priority::Allowed);
        return FAILED;
    };
    // The two lines serve as one buffer.
    let record = (&raw mut work.lines).cast::<u8>();
    let length = index::<{ 2 * MAX_PATH }>(length.0 as u32);
    let tail = index::<{ 2 * MAX_PATH }>((length - size_of::<Tail>()) as u32);
    let copied = copy_from_user(record, length, address.0);
    // SAFETY: the verifier checks that this is within the buffer.
    let ordinary = unsafe { *record.add(tail + core::mem::offset_of!(Tail, verdict)) } == verdict::ALLOW;
    let sent = copied && ring::send(run, record, length, if ordinary { Priority::Allowed } else { Priority::Denied });
    if !copied {
        ring::count_loss(run, Priority::Allowed);
    }
    work.release();
    if sent { DONE } else { FAILED }
}
