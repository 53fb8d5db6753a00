//! How much one run may store, and what it gives up first.

use cerco_core::Action;
use cerco_core::event::{Record, Verdict};
use serde::{Deserialize, Serialize};

/// The most bytes of a command line in an event. One argument can have half as many.
pub(crate) const LONGEST_LINE: usize = 256 << 10;
/// The same, where an event before has the line already.
pub(crate) const LONGEST_COPY: usize = 16 << 10;
/// The same, past the limit, so that a few long denials leave room for the rest.
const LONGEST_PAST_LIMIT: usize = 2 << 10;

/// About how much one run may add to its trace.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limit {
    pub bytes: u64,
    /// Whether operations past it are refused, rather than counted. The recorder then stores all
    /// that it is given, and says when its source must stop: see [`crate::Recorder::wants_more`].
    pub refuse: bool,
}

impl Default for Limit {
    fn default() -> Self {
        Self { bytes: 4 << 30, refuse: false }
    }
}

impl Limit {
    pub(crate) fn is_reached(self, used: u64) -> bool {
        used >= self.bytes
    }

    /// Past the limit there is a sixteenth more for what explains a denial, and another for denials.
    pub(crate) fn admits(self, record: &Record, used: u64) -> bool {
        let sixteenths = match record {
            // It has no number to add to a count.
            Record::Gap { lost: 0, .. } => return true,
            Record::Gap { .. } => return !self.is_reached(used),
            Record::Decision(it) if it.verdict != Verdict::Allow || it.action == Action::System => {
                2
            }
            Record::Decision(it) if it.gained == 0 => 0,
            _ => 1,
        };
        self.has_room(used, sixteenths)
    }

    /// Whether forks and execs are still stored, without which an event's caller isn't known.
    pub(crate) fn follows_processes(self, used: u64) -> bool {
        self.has_room(used, 1)
    }

    pub(crate) fn longest_line(self, used: u64) -> usize {
        if self.has_room(used, 0) { LONGEST_LINE } else { LONGEST_PAST_LIMIT }
    }

    fn has_room(self, used: u64, sixteenths: u64) -> bool {
        self.refuse || used < self.bytes.saturating_add(self.bytes / 16 * sixteenths)
    }
}

/// A gap, as its row will have it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) from: i64,
    pub(crate) to: i64,
    pub(crate) after_seq: u64,
    pub(crate) lost: u64,
    pub(crate) denials: u64,
}

impl Loss {
    /// What a gap reports, or what dropping any other record comes to.
    pub(crate) fn of(record: &Record, after_seq: u64) -> Self {
        let (from, to, lost, denials) = match *record {
            Record::Gap { from, to, lost, denials } => (from, to, lost, denials),
            Record::Decision(ref it) => {
                (it.time, it.time, 1, (it.verdict != Verdict::Allow).into())
            }
            Record::Fork { time, .. } | Record::Exec { time, .. } | Record::Exit { time, .. } => {
                (time, time, 1, 0)
            }
        };
        Self { from, to, after_seq, lost, denials }
    }

    pub(crate) fn and(self, later: Self) -> Self {
        Self {
            from: self.from.min(later.from),
            to: self.to.max(later.to),
            after_seq: self.after_seq,
            lost: self.lost.saturating_add(later.lost),
            denials: self.denials.saturating_add(later.denials),
        }
    }
}
