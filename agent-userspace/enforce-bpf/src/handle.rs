//! What a process with no privilege can do to a run: add records and marks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::Context;
use cerco_core::event::Decision;
use cerco_enforce::RunState;
use cerco_linux::{Answer, Channel};
use serde::{Deserialize, Serialize};

use crate::bpf::Program;
use crate::records::{decode_decision, encode};

/// Which run a [`RunHandle`] is for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ticket {
    /// Its slot in the kernel, and the token that the programs ask for. Without them, the
    /// supervisor keeps the run's records and marks.
    pub(crate) place: Option<(u32, u64)>,
    pub(crate) audit: bool,
    pub(crate) deny_on_overflow: bool,
}

/// One way for records, and one for marks.
enum Ways {
    Programs([Program; 2], (u32, u64)),
    Channels([Channel; 2]),
}

/// Acts on one run, and on nothing else.
pub struct RunHandle {
    ticket: Ticket,
    ways: Ways,
}

impl RunHandle {
    /// Takes what [`crate::KernelRun::handle`] or [`Self::parts`] gave.
    pub fn new(ticket: Ticket, descriptors: [OwnedFd; 2]) -> Self {
        let ways = match ticket.place {
            Some(place) => Ways::Programs(descriptors.map(Program), place),
            None => Ways::Channels(descriptors.map(Channel::from)),
        };
        Self { ticket, ways }
    }

    /// One that leads to `state`, in this process, from wherever its parts are sent.
    pub fn serving(state: &Arc<dyn RunState>, deny_on_overflow: bool) -> io::Result<Self> {
        let ticket = Ticket { place: None, audit: state.audit(), deny_on_overflow };
        let (for_records, for_marks) = (Arc::clone(state), Arc::clone(state));
        let records = Channel::answering(move |record: Vec<u8>, _| {
            Answer::of(for_records.record(&decode_decision(&record).context("that is no record")?))
        })?;
        let marks = Channel::answering(move |marks, _| Answer::of(for_marks.add_marks(marks)))?;
        Ok(Self::new(ticket, [records, marks]))
    }

    /// The same, for sending to another process. Only one process may use them.
    pub fn parts(&self) -> (Ticket, [BorrowedFd<'_>; 2]) {
        let descriptors = match &self.ways {
            Ways::Programs(programs, _) => programs.each_ref().map(|program| program.0.as_fd()),
            Ways::Channels(channels) => channels.each_ref().map(AsFd::as_fd),
        };
        (self.ticket, descriptors)
    }
}

fn call(program: &Program, (slot, token): (u32, u64), first: u64, second: u64) -> u32 {
    let mut arguments = [0; 12];
    (arguments[0], arguments[11]) = (slot.into(), token);
    (arguments[1], arguments[2]) = (first, second);
    program.run(arguments).unwrap_or(u32::MAX)
}

impl RunState for RunHandle {
    fn audit(&self) -> bool {
        self.ticket.audit
    }

    /// After an error, the run counts as holding every mark.
    fn add_marks(&self, marks: u32) -> u32 {
        match &self.ways {
            Ways::Programs([_, program], place) => call(program, *place, marks.into(), 0),
            Ways::Channels([_, channel]) => channel.ask(&marks).unwrap_or(u32::MAX),
        }
    }

    fn record(&self, decision: &Decision) -> bool {
        let record = encode(decision);
        let is_recorded = match &self.ways {
            Ways::Programs([program, _], place) => {
                call(program, *place, record.as_ptr() as u64, record.len() as u64) == 0
            }
            Ways::Channels([channel, _]) => channel.ask(&record).unwrap_or(false),
        };
        is_recorded || !self.ticket.deny_on_overflow
    }
}
