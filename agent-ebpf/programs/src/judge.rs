//! From a named object to a verdict and its record.
//!
//! One operation can need several rights. The judge collects an answer for each, then concludes:
//! either the first denial is recorded, or the marks are added and every answer is.

use aya_log_ebpf::warn;
use cerco_core::kernel::{Attempt, Kind, Line, Run, flag, verdict};
use cerco_core::table::{Attribute, Node, Table, WORDS, node, slot};
use cerco_core::{Action, Builtin, MAX_PATH, Outcome, Step, Text, index, repeat};

use crate::atomic;
use crate::hooks::{EACCES, EXDEV};
use crate::maps::{TABLES, found};
use crate::memory::volatile;
use crate::ring::{self, Priority};
use crate::task::{self, Caller};
use crate::work::Work;

pub const MAX_ANSWERS: usize = 16;

/// Which of the two lines holds a name.
pub const FIRST: u32 = 0;
pub const SECOND: u32 = 1;

/// A set of actions. Those in the upper half are asked about, but recorded only if denied.
pub type Actions = u32;

pub const fn just(action: Action) -> Actions {
    1 << action as u32
}

pub const fn quietly(actions: Actions) -> Actions {
    actions << 16
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Answer {
    outcome: Outcome,
    marks: u32,
    action: u8,
    line: u8,
    builtin: u8,
    verdict: u8,
}

/// What the request holds of the caller's program.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Program {
    Unasked,
    Classified,
    Unknown,
}

#[repr(transparent)]
pub struct Words([u32; WORDS]);

impl Table for Words {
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
pub struct Window([u8; MAX_PATH + 8]);

impl Window {
    #[inline(always)]
    pub fn on(buffer: *const u8) -> &'static Self {
        // SAFETY: the verifier checks that each read is within the map's value.
        unsafe { &*buffer.cast() }
    }
}

impl Text for Window {
    #[inline(always)]
    fn stride(&self, at: u32) -> [u8; 8] {
        let bytes = self.0.as_ptr().wrapping_add(index::<MAX_PATH>(at));
        // SAFETY: in bounds. BPF loads need no alignment, but LLVM would split an unaligned one.
        unsafe { bytes.cast::<u64>().read_volatile() }.to_le_bytes()
    }
}

pub struct Judge {
    pub work: &'static mut Work,
    pub run: &'static mut Run,
    pub table: &'static Words,
}

impl Judge {
    /// Runs `body` with a judge for `caller`, concludes, and gives the error number.
    #[inline(always)]
    pub fn sit(run: &'static mut Run, caller: Caller, body: impl FnOnce(&mut Self)) -> u32 {
        let Some(table) = found(TABLES.get_value_ptr_mut(run.slot as u32, &0).map(<*mut _>::cast))
        else {
            return fail(run, Fault::NoTable);
        };
        let Some(work) = Work::claim() else { return fail(run, Fault::NoMemory) };
        work.caller = caller;
        work.marks = volatile(&run.marks) as u32;
        (work.gained, work.answered, work.error, work.program) = (0, 0, 0, Program::Unasked);
        let mut judge = Self { work, run, table };
        body(&mut judge);
        judge.conclude();
        let error = judge.work.error;
        judge.work.release();
        error
    }

    #[inline(always)]
    pub fn line(&mut self, line: u32) -> &mut Line {
        &mut self.work.lines[index::<2>(line)]
    }

    #[inline(always)]
    pub fn audits(&self) -> bool {
        self.run.flags & flag::AUDIT != 0
    }

    #[inline(always)]
    pub fn denied(&self) -> bool {
        self.work.error != 0
    }

    /// Classifies the name in `line` as the resource.
    #[inline(never)]
    pub fn classify_path(&mut self, line: u32) {
        let name = &self.line(line).name;
        let (text, start, last) = (Window::on(name.text.as_ptr()), name.start, name.last);
        let (table, request) = (self.table, &mut self.work.request);
        request.classify(table, Attribute::Path, text, (start, MAX_PATH as u32));
        request.classify(table, Attribute::Name, text, (last, MAX_PATH as u32));
    }

    #[inline(never)]
    fn classify_program(&mut self) {
        let Some(process) = task::process(self.run, self.work.caller.pid) else {
            self.work.program = Program::Unknown;
            return;
        };
        self.work.program = Program::Classified;
        let (name, table, request) = (&process.name, self.table, &mut self.work.request);
        let text = Window::on(name.text.as_ptr());
        request.classify(table, Attribute::ProgramPath, text, (name.start, MAX_PATH as u32));
        request.classify(table, Attribute::ProgramName, text, (name.last, MAX_PATH as u32));
    }

    /// Leaves the policy's word on the classified request in its `outcome`.
    ///
    /// Few decisions turn on the caller's program, so it is looked up only once one has.
    #[inline(always)]
    pub fn decide(&mut self, action: u32) {
        self.consult(action);
        if self.turns_on_program() && self.work.program == Program::Unasked {
            self.classify_program();
            self.consult(action);
        }
    }

    #[inline(always)]
    fn turns_on_program(&self) -> bool {
        self.work.request.outcome.consulted & slot::PROGRAM_GROUPS != 0
    }

    /// Asks about each of `actions` on the classified resource, whose name is in `line`.
    #[inline(never)]
    pub fn ask(&mut self, line: u32, actions: Actions) {
        self.work.pending = actions;
        repeat(Actions::BITS, move || {
            let pending = self.work.pending;
            if pending == 0 || self.denied() {
                return Step::Stop;
            }
            let bit = lowest_bit(pending);
            self.work.pending = pending & (pending - 1);
            self.decide(bit % 16);
            if bit < 16 || (!self.work.request.outcome.allowed() && !self.audits()) {
                self.answer(line, bit % 16);
            }
            if self.work.pending == 0 { Step::Stop } else { Step::Next }
        });
    }

    /// Takes the request's outcome as the answer for `action` on the name in `line`.
    #[inline(never)]
    pub fn answer(&mut self, line: u32, action: u32) {
        let outcome = self.work.request.outcome;
        if self.work.program == Program::Unknown && self.turns_on_program() {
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
        self.work.gained |= outcome.gained;
    }

    /// Refuses whatever the policy and the mode.
    #[inline(always)]
    pub fn refuse(&mut self, line: u32, action: u32, builtin: Builtin) {
        self.push(line, action, builtin as u8, verdict::DENY);
    }

    /// Refuses in order to uphold the policy, so not in audit mode.
    #[inline(always)]
    pub fn object(&mut self, line: u32, action: Action, builtin: Builtin) {
        let verdict = if self.audits() { verdict::WOULD_DENY } else { verdict::DENY };
        self.push(line, action as u32, builtin as u8, verdict);
    }

    #[inline(never)]
    fn push(&mut self, line: u32, action: u32, builtin: u8, verdict: u8) {
        if self.denied() {
            return;
        }
        let work = &mut *self.work;
        if verdict == verdict::DENY {
            // The operation won't happen, so the answers before this one don't count.
            work.answered = 0;
            work.gained = 0;
            work.error = if builtin == Builtin::Move as u8 { EXDEV } else { EACCES };
        }
        let answer = &mut work.answers[index::<MAX_ANSWERS>(work.answered)];
        answer.outcome = work.request.outcome;
        answer.marks = work.marks | work.gained;
        (answer.action, answer.line) = (action as u8, line as u8);
        (answer.builtin, answer.verdict) = (builtin, verdict);
        work.answered += 1;
    }

    /// Records the answers so far, and adds their marks.
    #[inline(never)]
    pub fn conclude(&mut self) {
        if self.work.answered == 0 {
            return;
        }
        if self.run.flags & flag::PROVING != 0 {
            atomic::add(&mut self.run.proofs, 1);
            (self.work.answered, self.work.error) = (0, EACCES);
            return;
        }
        if self.work.gained != 0 {
            atomic::or(&mut self.run.marks, self.work.gained.into());
        }
        self.work.told = 0;
        repeat(MAX_ANSWERS as u32, || {
            self.tell();
            self.work.told += 1;
            if self.work.told < self.work.answered { Step::Next } else { Step::Stop }
        });
        self.work.answered = 0;
    }

    #[inline(always)]
    fn tell(&mut self) {
        let work = &mut *self.work;
        let answer = &work.answers[index::<MAX_ANSWERS>(work.told)];
        let line = &mut work.lines[index::<2>(answer.line.into())];
        let tail = &mut line.tail;
        (tail.time, tail.started, tail.pid) = (ring::now(), work.caller.started, work.caller.pid);
        (tail.kind, tail.action) = (Kind::Decision as u8, answer.action);
        (tail.verdict, tail.builtin) = (answer.verdict, answer.builtin);
        (tail.rule_sets, tail.marks) = (answer.outcome.rule_sets, answer.marks);
        (tail.gained, tail.version) = (answer.outcome.gained, answer.outcome.version as u16);
        if answer.builtin != 0 {
            (tail.gained, tail.version) = (0, self.run.version as u16);
            if answer.builtin == Builtin::InternalError as u8 {
                atomic::add(&mut self.run.internal_errors, 1);
            }
        }
        let ordinary = answer.verdict == verdict::ALLOW;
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
            self.work.error = EACCES;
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
    Unannounced,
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
