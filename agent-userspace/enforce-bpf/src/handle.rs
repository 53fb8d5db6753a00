//! What a process with no privilege can do to a run in the kernel: add records and marks.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cerco_core::event::Decision;
use cerco_enforce::RunState;
use serde::{Deserialize, Serialize};

use crate::bpf::Program;
use crate::records::encode;

/// Which run a [`RunHandle`] is for. The programs serve every run, and ask for its token.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) slot: u32,
    pub(crate) token: u64,
    pub(crate) audit: bool,
    pub(crate) deny_on_overflow: bool,
}

/// Two eBPF programs that act on one run, and on nothing else.
pub struct RunHandle {
    ticket: Ticket,
    submit_record: Program,
    update_marks: Program,
}

impl RunHandle {
    /// Takes what [`crate::KernelRun::handle`] gave.
    pub fn new(ticket: Ticket, programs: [OwnedFd; 2]) -> Self {
        let [submit_record, update_marks] = programs.map(Program);
        Self { ticket, submit_record, update_marks }
    }

    /// The same, for sending to another process.
    pub fn parts(&self) -> (Ticket, [BorrowedFd<'_>; 2]) {
        (self.ticket, [self.submit_record.0.as_fd(), self.update_marks.0.as_fd()])
    }

    fn call(&self, program: &Program, first: u64, second: u64) -> u32 {
        let mut arguments = [0; 12];
        (arguments[0], arguments[11]) = (self.ticket.slot.into(), self.ticket.token);
        (arguments[1], arguments[2]) = (first, second);
        program.run(arguments).unwrap_or(u32::MAX)
    }
}

impl RunState for RunHandle {
    fn audit(&self) -> bool {
        self.ticket.audit
    }

    /// After an error, the run counts as holding every mark.
    fn add_marks(&self, marks: u32) -> u32 {
        self.call(&self.update_marks, marks.into(), 0)
    }

    fn record(&self, decision: &Decision) -> bool {
        let record = encode(decision);
        self.call(&self.submit_record, record.as_ptr() as u64, record.len() as u64) == 0
            || !self.ticket.deny_on_overflow
    }
}
