//! Writing to a run's ring, and counting what doesn't fit.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helper;
use cerco_core::kernel::{Attempt, Kind, Line, Run, Tail, flag, verdict};
use cerco_core::{Action, Builtin, MAX_PATH, index};

use crate::atomic;
use crate::errno::EPERM;
use crate::maps::RINGS;
use crate::memory::Pointer;
use crate::task::Caller;

const TAIL: usize = size_of::<Tail>();

/// The most text in one record that [`send_piece`] takes.
pub const PIECE: usize = 2048;

/// How many eighths of the ring may be full for a record still to be written.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Priority {
    Allowed = 6,
    Process = 7,
    Denied = 8,
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no conditions.
    unsafe { helper::bpf_ktime_get_boot_ns() }
}

/// Writes a record. False if there was no room.
#[inline(never)]
pub fn write(run: &Run, record: *const u8, length: usize, priority: Priority) -> bool {
    let Some(ring) = RINGS.get(run.slot as u32) else { return false };
    let ring = core::ptr::from_ref(ring).cast_mut().cast();
    // SAFETY: `ring` is a ring buffer.
    let used = unsafe { helper::bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) };
    let eighth = run.ring_size / 8;
    if used > eighth * priority as u64 {
        return false;
    }
    // Waking the supervisor costs more than all the rest. It looks by itself several times a
    // second, so it is woken only as the ring fills past each eighth.
    let filled_an_eighth = (used ^ (used + length as u64 + 16)) >= eighth;
    let wake = if filled_an_eighth { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    // SAFETY: the verifier checks that `record` has `length` bytes.
    unsafe { helper::bpf_ringbuf_output(ring, record as _, length as u64, wake.into()) == 0 }
}

/// Whether an allowed operation could be recorded now.
#[inline(always)]
pub fn has_room(run: &Run) -> bool {
    let Some(ring) = RINGS.get(run.slot as u32) else { return false };
    // SAFETY: `ring` is a ring buffer.
    let used = unsafe {
        helper::bpf_ringbuf_query(core::ptr::from_ref(ring) as _, BPF_RB_AVAIL_DATA.into())
    };
    used <= run.ring_size / 8 * Priority::Allowed as u64
}

#[inline(never)]
pub fn count_loss(run: &mut Run, priority: Priority) {
    let time = now();
    if run.first_loss == 0 {
        run.first_loss = time;
    }
    run.last_loss = time;
    if priority == Priority::Denied {
        atomic::add(&mut run.lost_denials, 1);
    }
    atomic::add(&mut run.lost, 1);
}

/// Writes a record, or counts it as lost.
#[inline(always)]
pub fn send(run: &mut Run, record: *const u8, length: usize, priority: Priority) -> bool {
    let written = write(run, record, length, priority);
    if !written {
        count_loss(run, priority);
    }
    written
}

/// Sends a line's name and tail.
#[inline(always)]
pub fn send_line(run: &mut Run, line: &Line, priority: Priority) -> bool {
    let (record, length) = span(line);
    send(run, record, length, priority)
}

/// Where a line's record starts, and its length.
#[inline(always)]
pub fn span(line: &Line) -> (*const u8, usize) {
    let start = line.name.start;
    let text = Pointer::to(line).at(core::mem::offset_of!(Line, name.text) as u32).0 as *const u8;
    if start >= MAX_PATH as u32 {
        return (text.wrapping_add(MAX_PATH), TAIL);
    }
    let length = index::<MAX_PATH>(!start) + 1 + TAIL;
    (text.wrapping_add(index::<MAX_PATH>(start)), length)
}

/// Sends the first `length` bytes of a line's buffer, as a piece of a later record.
#[inline(never)]
pub fn send_piece(run: &Run, line: &mut Line, length: u32, priority: Priority) -> bool {
    let length = index::<{ 2 * PIECE }>(length);
    let text = line.name.text.as_mut_ptr();
    Pointer::to(&line.tail).copy_to(text.wrapping_add(length), TAIL);
    write(run, text, length + TAIL, priority)
}

#[inline(always)]
pub fn tail(kind: Kind, caller: Caller) -> Tail {
    let Caller { started, pid } = caller;
    Tail { time: now(), started, pid, kind: kind as u8, ..bytemuck::zeroed() }
}

/// Records a refusal that has no path, and gives its error number.
#[inline(never)]
pub fn refuse(run: &mut Run, builtin: Builtin, attempt: Attempt, first: u32, second: u32) -> u32 {
    if builtin == Builtin::InternalError {
        atomic::add(&mut run.internal_errors, 1);
    }
    if run.flags & flag::PROVING == 0 {
        let tail = Tail {
            action: Action::System as u8,
            verdict: verdict::DENY,
            builtin: builtin as u8,
            attempt: attempt as u8,
            numbers: [first, second],
            marks: run.marks as u32,
            version: run.version as u16,
            ..tail(Kind::Decision, Caller::current(run))
        };
        send(run, (&raw const tail).cast(), TAIL, Priority::Denied);
    }
    EPERM
}
