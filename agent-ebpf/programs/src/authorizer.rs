//! From a named object to a verdict and its record.
//!
//! One operation can need several rights. The authorizer collects a decision on each, then commits:
//! either the first denial is recorded, or the marks are added and every decision is.

use aya_log_ebpf::warn;
use cerco_core::kernel::{Attempt, Kind, Line, Run, flag, verdict};
use cerco_core::table::{Attribute, LANES, Node, Table, WORDS, header, node, slot};
use cerco_core::{Action, Builtin, MAX_PATH, Step, Text, decide, index, repeat};

use crate::atomic;
use crate::errno::{EACCES, EXDEV};
use crate::maps::{TABLES, found};
use crate::memory::volatile;
use crate::ring::{self, Priority};
use crate::scratch::{CACHED_OUTCOMES, Classes, MAX_DECISIONS, Program, Scratch};
use crate::task::{self, Caller};

/// The slot groups that make up the key of a cached outcome.
const KEYED_GROUPS: u32 =
    slot::PATH_GROUPS | slot::group(slot::SAME_RUN) | slot::group(slot::MARKS);

const _: () = assert!(Attribute::Name.slot(0) == LANES, "the name's lanes follow the path's");

/// Which of the two lines holds a name.
pub const FIRST: u32 = 0;
pub const SECOND: u32 = 1;

/// A set of actions. Those in the upper half are decided, but recorded only if denied.
pub type Actions = u32;

pub const fn just(action: Action) -> Actions {
    1 << action as u32
}

pub const fn quietly(actions: Actions) -> Actions {
    actions << 16
}

#[repr(transparent)]
pub struct TableMap([u32; WORDS]);

impl Table for TableMap {
    #[inline(always)]
    fn word(&self, offset: u32) -> u32 {
        self.0[index::<WORDS>(offset)]
    }

    #[inline(always)]
    fn node(&self, offset: u32) -> Node {
        self.0.as_chunks().0[index::<{ WORDS / node::WORDS }>(offset / node::WORDS as u32)]
    }
}

/// A buffer in a line, and what follows it there.
#[repr(transparent)]
pub struct Buffer([u8; MAX_PATH + 8]);

impl Buffer {
    #[inline(always)]
    pub fn on(buffer: *const u8) -> &'static Self {
        // SAFETY: the verifier checks that each read is within the map's value.
        unsafe { &*buffer.cast() }
    }
}

impl Text for Buffer {
    #[inline(always)]
    fn stride(&self, at: u32) -> [u8; 8] {
        let bytes = self.0.as_ptr().wrapping_add(index::<MAX_PATH>(at));
        // SAFETY: in bounds. BPF loads need no alignment, but LLVM would split an unaligned one.
        unsafe { bytes.cast::<u64>().read_volatile() }.to_le_bytes()
    }
}

/// Decides one operation by a run's table.
pub struct Authorizer {
    pub scratch: &'static mut Scratch,
    pub run: &'static mut Run,
    pub table: &'static TableMap,
}

impl Authorizer {
    /// Runs `body` with an authorizer for `caller`, commits, and gives the error number.
    #[inline(always)]
    pub fn with(run: &'static mut Run, caller: Caller, body: impl FnOnce(&mut Self)) -> u32 {
        let Some(table) = found(TABLES.get_value_ptr_mut(run.slot as u32, &0).map(<*mut _>::cast))
        else {
            return fail(run, Fault::NoTable);
        };
        let Some(scratch) = Scratch::claim() else { return fail(run, Fault::NoMemory) };
        scratch.caller = caller;
        scratch.marks = volatile(&run.marks) as u32;
        (scratch.gained, scratch.decided, scratch.error, scratch.program) =
            (0, 0, 0, Program::Unasked);
        let mut authorizer = Self { scratch, run, table };
        body(&mut authorizer);
        authorizer.commit();
        let error = authorizer.scratch.error;
        authorizer.scratch.release();
        error
    }

    #[inline(always)]
    pub fn line(&mut self, line: u32) -> &mut Line {
        &mut self.scratch.lines[index::<2>(line)]
    }

    #[inline(always)]
    pub fn audits(&self) -> bool {
        self.run.flags & flag::AUDIT != 0
    }

    #[inline(always)]
    pub fn denied(&self) -> bool {
        self.scratch.error != 0
    }

    /// Classifies the name in `line` as the resource.
    #[inline(never)]
    pub fn classify_path(&mut self, line: u32) {
        let Line { name, tail, .. } = &self.scratch.lines[index::<2>(line)];
        let (text, start, last) = (Buffer::on(name.text.as_ptr()), name.start, name.last);
        let (table, request) = (self.table, &mut self.scratch.request);
        request.set_context(tail.context);
        request.classify(table, Attribute::Path, text, (start, MAX_PATH as u32));
        request.classify(table, Attribute::Name, text, (last, MAX_PATH as u32));
    }

    #[inline(never)]
    fn classify_program(&mut self) {
        let Some(process) = task::process(self.run, self.scratch.caller.pid) else {
            self.scratch.program = Program::Unknown;
            return;
        };
        self.scratch.program = Program::Classified;
        let (name, table, request) = (&process.name, self.table, &mut self.scratch.request);
        let text = Buffer::on(name.text.as_ptr());
        request.classify(table, Attribute::ProgramPath, text, (name.start, MAX_PATH as u32));
        request.classify(table, Attribute::ProgramName, text, (name.last, MAX_PATH as u32));
    }

    /// Leaves the policy's verdict on the classified request in its `outcome`.
    ///
    /// Few decisions turn on the caller's program, so it is looked up only once one has.
    #[inline(always)]
    pub fn decide(&mut self, action: u32) {
        self.evaluate(action);
        if self.depends_on_program() && self.scratch.program == Program::Unasked {
            self.classify_program();
            self.evaluate(action);
        }
    }

    /// Leaves the table's outcome in the request. It is cached if nothing but the path's classes,
    /// its context and the marks led to it, so that the next such file needs no walk through the diagrams.
    #[inline(never)]
    fn evaluate(&mut self, action: u32) {
        let scratch = &mut *self.scratch;
        let marks = scratch.marks | scratch.gained;
        let version = self.table.word(header::VERSION as u32);
        let values = &scratch.request.values;
        let context = values[slot::EMPTY] << 3
            | values[slot::HARD_LINKED] << 2
            | values[slot::IGNORES_CASE] << 1
            | values[slot::SAME_RUN];
        let key = u64::from(version << 8 | context << 4 | action) << 32 | u64::from(marks);
        // SAFETY: the values start a request, which is aligned to words.
        let classes = unsafe { &*scratch.request.values.as_ptr().cast::<Classes>() };
        let mixed = classes[0].wrapping_add(classes[LANES / 2] << 16).wrapping_add(key >> 8);
        let place =
            index::<CACHED_OUTCOMES>((mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as u32);
        let cached = &mut scratch.cache[place];
        let differs = (cached.run ^ self.run.secret) | (cached.key ^ key);
        if classes.iter().zip(&cached.classes).fold(differs, |all, (a, b)| all | (a ^ b)) == 0 {
            scratch.request.outcome = cached.outcome;
            return;
        }
        (cached.run, cached.key, cached.classes) = (self.run.secret, 0, *classes);
        // SAFETY: callers pass the number of an action.
        let action = unsafe { core::mem::transmute::<u8, Action>(action as u8) };
        decide(self.table, action, marks, &mut scratch.request);
        if scratch.request.outcome.consulted & !KEYED_GROUPS == 0 {
            (cached.key, cached.outcome) = (key, scratch.request.outcome);
        }
    }

    #[inline(always)]
    fn depends_on_program(&self) -> bool {
        self.scratch.request.outcome.consulted & slot::PROGRAM_GROUPS != 0
    }

    /// Decides each of `actions` on the classified resource, whose name is in `line`.
    #[inline(never)]
    pub fn authorize(&mut self, line: u32, actions: Actions) {
        self.scratch.pending = actions;
        repeat(Actions::BITS, move || {
            let pending = self.scratch.pending;
            if pending == 0 || self.denied() {
                return Step::Stop;
            }
            let bit = lowest_bit(pending);
            self.scratch.pending = pending & (pending - 1);
            self.decide(bit % 16);
            if bit < 16 || (!self.scratch.request.outcome.allowed() && !self.audits()) {
                self.add_decision(line, bit % 16);
            }
            if self.scratch.pending == 0 { Step::Stop } else { Step::Next }
        });
    }

    /// Takes the request's outcome as the decision on `action` on the name in `line`.
    #[inline(never)]
    pub fn add_decision(&mut self, line: u32, action: u32) {
        let outcome = self.scratch.request.outcome;
        if self.scratch.program == Program::Unknown && self.depends_on_program() {
            return self.push(line, action, Builtin::InternalError as u8, verdict::DENY);
        }
        let verdict = if outcome.allowed() {
            verdict::ALLOW
        } else if self.audits() && !outcome.builtin() {
            verdict::WOULD_DENY
        } else {
            verdict::DENY
        };
        self.push(line, action, 0, verdict);
        self.scratch.gained |= outcome.gained;
    }

    /// Refuses whatever the policy and the mode.
    #[inline(always)]
    pub fn refuse(&mut self, line: u32, action: u32, builtin: Builtin) {
        self.push(line, action, builtin as u8, verdict::DENY);
    }

    /// Refuses in order to uphold the policy, so not in audit mode.
    #[inline(always)]
    pub fn refuse_unless_audit(&mut self, line: u32, action: Action, builtin: Builtin) {
        let verdict = if self.audits() { verdict::WOULD_DENY } else { verdict::DENY };
        self.push(line, action as u32, builtin as u8, verdict);
    }

    #[inline(never)]
    fn push(&mut self, line: u32, action: u32, builtin: u8, verdict: u8) {
        if self.denied() {
            return;
        }
        let scratch = &mut *self.scratch;
        if verdict == verdict::DENY {
            // The operation won't happen, so the decisions before this one don't count.
            scratch.decided = 0;
            scratch.gained = 0;
            scratch.error = if builtin == Builtin::Move as u8 { EXDEV } else { EACCES };
        }
        let decision = &mut scratch.decisions[index::<MAX_DECISIONS>(scratch.decided)];
        decision.outcome = scratch.request.outcome;
        decision.marks = scratch.marks | scratch.gained;
        (decision.action, decision.line) = (action as u8, line as u8);
        (decision.builtin, decision.verdict) = (builtin, verdict);
        scratch.decided += 1;
    }

    /// Records the decisions so far, and adds their marks.
    #[inline(never)]
    pub fn commit(&mut self) {
        if self.scratch.decided == 0 {
            return;
        }
        if self.run.flags & flag::PROVING != 0 {
            atomic::add(&mut self.run.proofs, 1);
            (self.scratch.decided, self.scratch.error) = (0, EACCES);
            return;
        }
        if self.scratch.gained != 0 {
            atomic::or(&mut self.run.marks, self.scratch.gained.into());
        }
        self.scratch.recorded = 0;
        repeat(MAX_DECISIONS as u32, || {
            self.record_decision();
            self.scratch.recorded += 1;
            if self.scratch.recorded < self.scratch.decided { Step::Next } else { Step::Stop }
        });
        self.scratch.decided = 0;
    }

    #[inline(always)]
    fn record_decision(&mut self) {
        let scratch = &mut *self.scratch;
        let decision = &scratch.decisions[index::<MAX_DECISIONS>(scratch.recorded)];
        let line = &mut scratch.lines[index::<2>(decision.line.into())];
        let tail = &mut line.tail;
        (tail.time, tail.started, tail.pid) =
            (ring::now(), scratch.caller.started, scratch.caller.pid);
        (tail.kind, tail.action) = (Kind::Decision as u8, decision.action);
        (tail.verdict, tail.builtin) = (decision.verdict, decision.builtin);
        (tail.rule_sets, tail.marks) = (decision.outcome.rule_sets, decision.marks);
        (tail.gained, tail.version) = (decision.outcome.gained, decision.outcome.version as u16);
        if decision.builtin != 0 {
            (tail.gained, tail.version) = (0, self.run.version as u16);
            if decision.builtin == Builtin::InternalError as u8 {
                atomic::add(&mut self.run.internal_errors, 1);
            }
        }
        let ordinary = decision.verdict == verdict::ALLOW;
        let priority = match ordinary {
            true if tail.gained == 0 => Priority::Allowed,
            true => Priority::Process,
            false => Priority::Denied,
        };
        if !ring::send_line(self.run, line, priority) {
            self.unrecorded();
        }
    }

    /// Applies `--on-overflow` ahead of a record that comes only after the operation has had an effect.
    #[inline(always)]
    pub fn reserve_record(&mut self) {
        let strict = self.run.flags & flag::DENY_ON_OVERFLOW != 0;
        if strict && !self.denied() && !ring::has_room(self.run) {
            ring::count_loss(self.run, Priority::Allowed);
            self.unrecorded();
        }
    }

    /// Applies `--on-overflow` to an operation whose record found no room.
    #[inline(always)]
    pub fn unrecorded(&mut self) {
        if self.run.flags & flag::DENY_ON_OVERFLOW != 0 && !self.denied() {
            self.scratch.error = EACCES;
        }
    }
}

/// The number of the lowest bit that is set. BPF has no instruction for it.
#[inline(always)]
pub fn lowest_bit(bits: u32) -> u32 {
    const POSITIONS: [u8; 32] = [
        0, 1, 28, 2, 29, 14, 24, 3, 30, 22, 20, 15, 25, 17, 4, 8, 31, 27, 13, 23, 21, 19, 16, 7,
        26, 12, 18, 6, 11, 5, 10, 9,
    ];
    let hash = (bits & bits.wrapping_neg()).wrapping_mul(0x077c_b531) >> 27;
    POSITIONS[index::<32>(hash)].into()
}

/// Why a hook could not do its job.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Fault {
    NoTable = 1,
    NoMemory,
    NoSocket,
    MissingStage,
}

/// Denies after an internal error.
#[inline(never)]
pub fn fail(run: &mut Run, fault: Fault) -> u32 {
    if run.flags & flag::VERBOSE != 0 {
        warn!(
            (),
            "run in slot {}: internal error {}, so the call is denied", run.slot, fault as u32
        );
    }
    ring::refuse(run, Builtin::InternalError, Attempt::Unknown, fault as u32, 0);
    EACCES
}
