//! A run's open questions, and the bounds on asking.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cerco_enforce::Waiter;
use cerco_linux::Channel;

use crate::presence::Presence;
use crate::question::{Question, Questions};
use crate::subject::Subject;

/// How long a question waits for its answer.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long one that got none isn't asked again, so that an agent's retries don't each wait as long.
pub(crate) const REST: Duration = Duration::from_secs(10 * 60);
const MOST_OPEN: usize = 8;
/// This many can come at once, and then one in each `INTERVAL`.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(3);
/// For one question. Each costs a descriptor.
const MOST_WAITERS: usize = 64;

/// All that a supervisor keeps in order to ask.
pub(crate) struct Asking {
    pub(crate) presence: Presence,
    /// Held operations come on these. There are none while nobody is present.
    pub(crate) channels: Vec<Channel>,
    pub(crate) list: List,
    pub(crate) loans: Vec<Loan>,
    /// Of the policy against which the open questions were last checked.
    pub(crate) version: u32,
    /// When the trace was last searched for denials, and up to which event.
    pub(crate) last_look: Instant,
    pub(crate) reached: Option<u64>,
}

impl Asking {
    pub(crate) fn new(presence: Presence) -> Self {
        let (channels, list, loans) = Default::default();
        let (last_look, reached) = (Instant::now(), presence.has_anyone().then_some(0));
        Self { presence, channels, list, loans, version: 1, last_look, reached }
    }
}

/// A permit for one use, which is in force until the trace shows that use to be over.
pub(crate) struct Loan {
    pub(crate) rules: Vec<String>,
    pub(crate) text: String,
    /// An event from before it was given.
    pub(crate) after: u64,
    /// The first process to use it, and how long that may go on.
    pub(crate) user: Option<u32>,
    pub(crate) in_use: Duration,
    pub(crate) until: Instant,
}

pub(crate) struct Open {
    pub(crate) question: Question,
    pub(crate) subject: Subject,
    /// The first process that tried it, and its program.
    pub(crate) pid: u32,
    pub(crate) program: Vec<u8>,
    pub(crate) waiters: Vec<Waiter>,
    pub(crate) since: Instant,
}

impl Open {
    pub(crate) fn join(&mut self, waiter: Option<Waiter>) {
        self.waiters.retain(|waiter| !waiter.has_ended(self.since));
        self.waiters.extend(waiter.filter(|_| self.waiters.len() < MOST_WAITERS));
    }
}

#[derive(Default)]
pub(crate) struct List {
    pub(crate) open: Vec<Open>,
    /// The words of what isn't asked again: until then, or for the rest of the run.
    quiet: HashMap<String, Option<Instant>>,
    last_id: u64,
    last_fetched: u64,
    /// When the questions so far will have been spread over their intervals.
    spent_until: Option<Instant>,
    turned_away: u64,
}

/// What becomes of an operation that only lacks a permit.
pub(crate) enum Fate<'a> {
    Joins(&'a mut Open),
    /// It has been refused before.
    Quiet,
    /// With how many have been turned away in the run, this one included.
    TooFast(u64),
    /// With the new question's id.
    New(u64),
}

impl List {
    pub(crate) fn fate(&mut self, subject: &Subject, now: Instant) -> Fate<'_> {
        let is_same = |words: &str| words == subject.words || subject.is_lookup_for(words);
        self.quiet.retain(|_, until| until.is_none_or(|until| until > now));
        if let Some(index) = self.open.iter().position(|open| is_same(&open.subject.words)) {
            return Fate::Joins(&mut self.open[index]);
        }
        if self.quiet.keys().any(|words| is_same(words)) {
            return Fate::Quiet;
        }
        let spent_until = self.spent_until.map_or(now, |until| until.max(now)) + INTERVAL;
        if self.open.len() == MOST_OPEN || spent_until > now + BURST * INTERVAL {
            self.turned_away += 1;
            return Fate::TooFast(self.turned_away);
        }
        (self.spent_until, self.last_id) = (Some(spent_until), self.last_id + 1);
        Fate::New(self.last_id)
    }

    /// Without a `time`, for the rest of the run.
    pub(crate) fn keep_quiet(&mut self, subject: &Subject, time: Option<Duration>) {
        self.quiet.insert(subject.words.clone(), time.map(|time| Instant::now() + time));
    }

    pub(crate) fn take(&mut self, is_meant: impl Fn(&Open) -> bool) -> Vec<Open> {
        self.open.extract_if(.., |open| is_meant(open)).collect()
    }

    pub(crate) fn take_overdue(&mut self, now: Instant) -> Vec<Open> {
        let overdue = self.take(|open| now >= open.since + PATIENCE);
        overdue.iter().for_each(|open| self.keep_quiet(&open.subject, Some(REST)));
        overdue
    }

    pub(crate) fn fetch(&mut self) -> Questions {
        let open = Vec::from_iter(self.open.iter().map(|open| open.question.clone()));
        let new = open.iter().filter(|question| question.id > self.last_fetched).count();
        self.last_fetched = self.last_id;
        Questions { open, new, turned_away: self.turned_away }
    }
}

#[cfg(test)]
mod tests {
    use cerco_core::Action;
    use cerco_core::event::Resource;

    use super::*;

    /// Opens a question about the file `number`, or says why not.
    fn ask(list: &mut List, number: u32, since: Instant) -> &'static str {
        let file = Resource::file(format!("/a/{number}"));
        let subject = Subject::of(Action::Read, file, "/home".as_ref()).unwrap();
        let id = match list.fate(&subject, since) {
            Fate::Joins(_) => return "joins",
            Fate::Quiet => return "quiet",
            Fate::TooFast(_) => return "too fast",
            Fate::New(id) => id,
        };
        let (wish, commands, choices, program, waiters) = Default::default();
        let question = Question { id, wish, commands, choices, is_held: false };
        list.open.push(Open { question, subject, pid: 1, program, waiters, since });
        "new"
    }

    #[test]
    fn a_question_lasts_a_minute_and_then_rests() {
        let (mut list, start) = (List::default(), Instant::now());
        assert_eq!([ask(&mut list, 1, start), ask(&mut list, 1, start)], ["new", "joins"]);
        assert_eq!([list.fetch().new, list.fetch().new], [1, 0]);
        assert!(list.take_overdue(start + Duration::from_secs(59)).is_empty());
        assert_eq!(list.take_overdue(start + Duration::from_secs(60)).len(), 1);
        assert_eq!(ask(&mut list, 1, start + PATIENCE), "quiet");
        assert_eq!(ask(&mut list, 1, start + 2 * REST), "new");
    }

    #[test]
    fn a_flood_is_bounded_however_fast_it_is_answered() {
        let (mut list, start) = (List::default(), Instant::now());
        assert_eq!((0..100).filter(|&it| ask(&mut list, it, start) == "new").count(), MOST_OPEN);
        let mut answered_at_once = |number, now| {
            list.open.clear();
            ask(&mut list, number, now) == "new"
        };
        assert_eq!((100..200).filter(|&it| answered_at_once(it, start)).count(), 12);
        assert_eq!((200..300).filter(|&it| answered_at_once(it, start + INTERVAL)).count(), 1);
    }
}
