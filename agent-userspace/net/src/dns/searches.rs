//! Keeps libc's walk through the search domains out of the record.
//!
//! One lookup of `a.test` also asks for `a.test.corp.example` and its like, before or after. So the
//! denial of a name in a search domain waits a moment, and is left out if the same process looks up
//! the name that it was made from, which is recorded.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use cerco_core::event::{Decision, Rules, Verdict};

pub(super) const WAIT: Duration = Duration::from_secs(1);
/// Past this many, a denial is recorded without waiting.
const MAX_LOOKUPS: usize = 256;

pub(super) struct Lookup {
    pub(super) name: String,
    /// The names of which it is an expansion.
    pub(super) stems: Vec<String>,
    pub(super) decision: Decision,
    pub(super) at: Instant,
}

impl Lookup {
    /// Whether the record of this lookup says all that the denial of `other` would.
    fn explains(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.decision, &other.decision);
        let shares_stem = || self.stems.iter().any(|stem| other.stems.contains(stem));
        own.process == theirs.process
            && self.name != other.name
            && (other.stems.contains(&self.name) || own.verdict == Verdict::Allow && shares_stem())
            && (theirs.rules == own.rules || theirs.rules == Rules::Named(Vec::new()))
    }
}

#[derive(Default)]
pub(crate) struct Searches {
    recent: VecDeque<Lookup>,
    waiting: VecDeque<Lookup>,
}

impl Searches {
    /// Notes a lookup that is recorded.
    pub(super) fn note(&mut self, lookup: Lookup) {
        self.waiting.retain(|denial| !lookup.explains(denial));
        self.recent.retain(|old| old.at.elapsed() < WAIT);
        self.recent.truncate(MAX_LOOKUPS);
        self.recent.push_front(lookup);
    }

    pub(super) fn has_room(&self) -> bool {
        self.waiting.len() < MAX_LOOKUPS
    }

    /// Takes a denial that may need no record. True if that has yet to be seen.
    pub(super) fn hold(&mut self, denial: Lookup) -> bool {
        let mut known = self.recent.iter().chain(&self.waiting);
        let is_open = !known.any(|it| it.at.elapsed() < WAIT && it.explains(&denial));
        if is_open {
            // It, or the connection that it leads to, will be recorded.
            self.waiting.retain(|step| !denial.explains(step));
            self.waiting.push_back(denial);
        }
        is_open
    }

    /// Drops the denials of `name`, since the connection that `pid` makes to it is judged instead.
    pub(crate) fn forget(&mut self, pid: u32, name: &str) {
        self.waiting.retain(|denial| denial.name != name || denial.decision.process.pid != pid);
    }

    /// Takes the denials that have waited for `age`, and so must be recorded.
    pub(crate) fn unexplained(&mut self, age: Duration) -> Vec<Decision> {
        let due = self.waiting.iter().take_while(|denial| denial.at.elapsed() >= age).count();
        self.waiting.drain(..due).map(|denial| denial.decision).collect()
    }
}
