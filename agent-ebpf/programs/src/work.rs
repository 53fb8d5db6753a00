//! Working memory for one hook call.
//!
//! A hook can be preempted or interrupted by another on the same CPU, so a per-CPU buffer could be
//! overwritten in the middle of a path. Each call claims a buffer from a pool instead.

use aya_ebpf::helpers::generated as helper;
use cerco_core::kernel::Line;
use cerco_core::moves::Place;
use cerco_core::{Request, Step, repeat};

use crate::arguments::Scan;
use crate::atomic;
use crate::endpoint::Choice;
use crate::hooks::End;
use crate::judge::{Answer, MAX_ANSWERS, Program};
use crate::maps::{WORK, found};
use crate::naming::Walk;
use crate::naming::folders;
use crate::precedent::{PRECEDENTS, Precedent};
use crate::task::Caller;

pub const POOL: usize = 512;

#[repr(C)]
pub struct Work {
    busy: u64,
    /// For [`crate::memory::Typed::untyped`].
    pub spare: u64,
    pub caller: Caller,
    /// The run's marks when the call began, and those that the answers so far would add.
    pub marks: u32,
    pub gained: u32,
    pub program: Program,
    /// The actions left to ask about, a bit each.
    pub pending: u32,
    pub answered: u32,
    pub told: u32,
    /// The error number of the call.
    pub error: u32,
    /// A counter for a hook's own loop.
    pub turn: u32,
    pub answers: [Answer; MAX_ANSWERS],
    pub walk: Walk,
    pub scan: Scan,
    pub choice: Choice,
    /// A `bpf_sock_tuple`.
    pub tuple: [u32; 9],
    pub ends: [End; 2],
    pub places: [Place; 2],
    pub request: Request,
    /// The folder of the file being named.
    pub folder: folders::Key,
    /// The object, and a second name or passing text.
    pub lines: [Line; 2],
    /// VERIFIER: it bounds a record's start and length apart, so another line's worth must follow
    /// the lines. These are large enough.
    pub precedents: [Precedent; PRECEDENTS],
}

impl Work {
    #[inline(always)]
    pub fn claim() -> Option<&'static mut Self> {
        // SAFETY: the helper has no conditions.
        let cpu = unsafe { helper::bpf_get_smp_processor_id() };
        let work = found(WORK.get_ptr_mut(cpu % POOL as u32))?;
        if atomic::swap(&mut work.busy, 1) == 0 {
            return Some(work);
        }
        found(WORK.get_ptr_mut(search()))
    }

    #[inline(always)]
    pub fn release(&mut self) {
        atomic::swap(&mut self.busy, 0);
    }
}

/// Claims a buffer at random, and gives its index, or one past the pool.
#[inline(never)]
fn search() -> u32 {
    // SAFETY: the helper has no conditions.
    let random = || unsafe { helper::bpf_get_prandom_u32() };
    // VERIFIER: a start that it can't know keeps it from taking the result for a constant.
    let mut claimed = random() | POOL as u32;
    repeat(4 * POOL as u32, || {
        let index = random() % POOL as u32;
        match found(WORK.get_ptr_mut(index)).map(|work| atomic::swap(&mut work.busy, 1)) {
            Some(0) => {
                claimed = index;
                Step::Stop
            }
            _ => Step::Next,
        }
    });
    claimed
}
