//! Working memory for one hook call.
//!
//! A hook can be preempted or interrupted by another on the same CPU, so a per-CPU buffer could be
//! overwritten in the middle of a path. Each call claims a buffer from a pool instead.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::btf_map;
use cerco_core::kernel::{Line, MadeKey};
use cerco_core::moves::Place;
use cerco_core::table::LANES;
use cerco_core::{Address, Outcome, Protocol, Request, Step, repeat};

use crate::atomic;
use crate::maps::found;
use crate::memory::Pointer;
use crate::naming::{FolderKey, Location, Walk};
use crate::scan::Scan;
use crate::task::Caller;

const POOL: usize = 512;
pub const MAX_DECISIONS: usize = 16;
/// Per buffer of the pool.
pub const CACHED_OUTCOMES: usize = 64;

#[btf_map]
pub static SCRATCH: Array<Scratch, POOL> = Array::new();

#[repr(C)]
pub struct Scratch {
    busy: u64,
    /// For [`crate::memory::Typed::untyped`].
    pub spare: u64,
    pub caller: Caller,
    /// The run's marks when the call began, and those that the decisions so far would add.
    pub marks: u32,
    pub gained: u32,
    pub program: Program,
    /// The actions left to decide, a bit each.
    pub pending: u32,
    pub decided: u32,
    pub recorded: u32,
    /// The error number of the call.
    pub error: u32,
    /// A counter for a hook's own loop.
    pub turn: u32,
    pub decisions: [Decision; MAX_DECISIONS],
    pub walk: Walk,
    pub scan: Scan,
    pub choice: EndpointOutcome,
    /// A `bpf_sock_tuple`.
    pub tuple: [u32; 9],
    pub move_names: [MoveName; 2],
    pub places: [Place; 2],
    pub request: Request,
    /// The folder of the file being named.
    pub folder: FolderKey,
    /// The context bits that it gives to what is in it, and the dentry that their search has reached.
    pub folder_context: u8,
    pub ancestor: Pointer,
    pub made: MadeKey,
    /// The object, and a second name or passing text.
    pub lines: [Line; 2],
    /// VERIFIER: it bounds a record's start and length apart, so another line's worth must follow
    /// the lines. These are large enough.
    pub cache: [CachedOutcome; CACHED_OUTCOMES],
}

/// The verdict on one action, until it is recorded.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Decision {
    pub outcome: Outcome,
    pub marks: u32,
    pub action: u8,
    pub line: u8,
    pub builtin: u8,
    pub verdict: u8,
}

/// What the request holds of the caller's program.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Program {
    Unasked,
    Classified,
    Unknown,
}

/// An address and port, and whether the run itself listens there.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Endpoint {
    pub address: Address,
    pub port: u16,
    pub protocol: Protocol,
    pub same_run: bool,
}

/// The outcome that counts, among those of an address's names.
#[repr(C)]
pub struct EndpointOutcome {
    pub endpoint: Endpoint,
    pub outcome: Outcome,
    pub gained: u32,
    /// Names count from 1; 0 is the bare address.
    pub turn: u32,
    pub name: u32,
    /// Whether the bare address is permitted too.
    pub needs_no_name: u32,
    /// Whether it is reached only through the proxy.
    pub inspected: u32,
}

/// One of the two names in a move.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MoveName {
    pub location: Location,
    /// A bit for each action that the move needs on it.
    pub actions: u32,
    /// The type of the file that leaves this name for the other, or 0 if none does.
    pub leaving: u32,
}

/// The lanes of the path and of the name, two to a word.
pub type Classes = [u64; LANES];

/// What a table made of a path's classes.
#[repr(C)]
pub struct CachedOutcome {
    /// The run's secret.
    pub run: u64,
    /// The table's version, the context, the action and the marks.
    pub key: u64,
    pub classes: Classes,
    pub outcome: Outcome,
}

impl Scratch {
    #[inline(always)]
    pub fn claim() -> Option<&'static mut Self> {
        // SAFETY: the helper has no conditions.
        let cpu = unsafe { helper::bpf_get_smp_processor_id() };
        let scratch = found(SCRATCH.get_ptr_mut(cpu % POOL as u32))?;
        if atomic::swap(&mut scratch.busy, 1) == 0 {
            return Some(scratch);
        }
        found(SCRATCH.get_ptr_mut(search()))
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
        match found(SCRATCH.get_ptr_mut(index)).map(|scratch| atomic::swap(&mut scratch.busy, 1)) {
            Some(0) => {
                claimed = index;
                Step::Stop
            }
            _ => Step::Next,
        }
    });
    claimed
}
