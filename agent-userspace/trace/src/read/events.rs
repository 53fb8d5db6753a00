//! Streams a run's events, a block at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cerco_core::Action;
use cerco_core::event::Verdict;
use rusqlite::OptionalExtension;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::filter::{Filter, Matcher, matches};
use super::steps::CausesIn;
use super::trace::{Trace, text};
use crate::cause::Cause;
use crate::store::Ids;
use crate::store::block::BLOCK;
use crate::store::pack::{self, Stored};
use crate::time::{nanoseconds, timestamp};
use crate::{
    Denial, Detail, Error, Event, Result, Ruling, Run, StoredPolicy, printable, shell_words,
};

/// The most bytes of shared strings to hold at once.
const MEMORY: usize = 8 << 20;

/// Some events, and where to go on from.
#[derive(Clone, Debug, Serialize)]
pub struct Page {
    pub events: Vec<Event>,
    /// The seq to give to [`Events::after`] or [`Events::before`]. None if there are no more.
    pub next: Option<u64>,
}

/// An iterator over events. It holds no lock between blocks, so it never holds up a recorder.
pub struct Events<'a> {
    trace: &'a Trace,
    ids: Ids,
    run: Arc<str>,
    origin: i64,
    matcher: Matcher,
    newest_first: bool,
    /// The seq up to which, or down to which, events have been looked at.
    position: u64,
    /// The last seq, once reading has begun.
    last: Option<u64>,
    ready: VecDeque<Event>,
    /// By number less one, with whether each meets the filter.
    rulings: Vec<(Arc<Ruling>, bool)>,
    strings: FxHashMap<u64, Arc<str>>,
    string_bytes: usize,
}

impl Trace {
    /// The events that meet `filter`, in order.
    pub fn events(&self, run: &Run, filter: &Filter) -> Events<'_> {
        Events {
            trace: self,
            ids: Ids(run.number),
            run: run.id.as_str().into(),
            origin: nanoseconds(run.started),
            matcher: Matcher::new(filter, run),
            newest_first: false,
            position: 0,
            last: None,
            ready: VecDeque::new(),
            rulings: vec![],
            strings: FxHashMap::default(),
            string_bytes: 0,
        }
    }

    /// The event `seq` of a run.
    pub fn event(&self, run: &Run, seq: u64) -> Result<Event> {
        let found = self.events(run, &Filter::default()).after(seq.saturating_sub(1)).next();
        let missing = || Error::NoSuchRow { run: run.id.clone(), what: "event", number: seq };
        found.transpose()?.filter(|event| event.seq == seq).ok_or_else(missing)
    }

    /// Up to `limit` real denials after the event `seq`, without routine fall-backs.
    pub fn denials_after(&self, run: &Run, seq: u64, limit: usize) -> Result<Vec<Denial>> {
        let filter = Filter { decisions: vec![Verdict::Deny], ..Filter::default() };
        let events = self.events(run, &filter).after(seq);
        let events =
            events.filter(|event| !event.as_ref().is_ok_and(|event| event.ruling.is_routine()));
        let events: Vec<Event> = events.take(limit).collect::<Result<_>>()?;
        let policies = if events.is_empty() { vec![] } else { self.policies(run)? };
        let explain = |event: Event| Denial {
            reason: StoredPolicy::reason(&policies, event.ruling.policy, &event.ruling.rules),
            event,
        };
        Ok(events.into_iter().map(explain).collect())
    }
}

impl Events<'_> {
    /// Starts after the event `seq`.
    pub fn after(mut self, seq: u64) -> Self {
        (self.newest_first, self.position) = (false, seq);
        self
    }

    /// Goes backwards, from before the event `seq`. `u64::MAX` starts at the newest.
    pub fn before(mut self, seq: u64) -> Self {
        (self.newest_first, self.position) = (true, seq);
        self
    }

    /// Once it has ended, the seq to go on after when there are new events.
    pub fn reached(&self) -> u64 {
        self.position
    }

    /// Up to `limit` events. If finding them takes longer than `patience`, it has fewer.
    pub fn page(mut self, limit: usize, patience: Duration) -> Result<Page> {
        let (start, mut events) = (Instant::now(), vec![]);
        let mut more = true;
        while more && events.len() < limit {
            more = self.fill()?;
            events.extend(self.ready.drain(..self.ready.len().min(limit - events.len())));
            if start.elapsed() > patience {
                break;
            }
        }
        let next = match events.last() {
            Some(last) if !self.ready.is_empty() => Some(last.seq),
            _ => self.next_seq().map(|_| self.position),
        };
        Ok(Page { events, next })
    }

    /// The next seq to look at.
    fn next_seq(&self) -> Option<u64> {
        let last = self.last.unwrap_or(u64::MAX);
        let next = match self.newest_first {
            true => self.position.saturating_sub(1).min(last),
            false => self.position.saturating_add(1),
        };
        (1..=last).contains(&next).then_some(next)
    }

    /// Reads from the next block that may hold a match. False at the end.
    fn fill(&mut self) -> Result<bool> {
        let connection = &self.trace.connection;
        let last = match self.last {
            Some(last) => last,
            None => *self.last.insert(pack::last_seq(connection, self.ids, u64::MAX)?),
        };
        let Some(next) = self.next_seq() else { return Ok(false) };
        let Some(block) = self.next_block(next.div_ceil(BLOCK), last / BLOCK)? else {
            self.position = 1;
            return Ok(false);
        };
        let (low, high) = ((block - 1) * BLOCK + 1, (block * BLOCK).min(last));
        let (low, high, end) = match self.newest_first {
            true => (low, high.min(next), low),
            false => (low.max(next), high, high),
        };
        if self.string_bytes > MEMORY / 2 {
            self.strings.clear();
            self.string_bytes = 0;
        }
        let mut stored = pack::read(connection, self.ids, [low, high])?;
        if self.newest_first {
            stored.reverse();
        }
        let mut causes = CausesIn::new(self.trace, self.ids, [low, high])?;
        self.position = end;
        for (seq, stored) in stored {
            let Some(event) = self.read(seq, stored, &mut causes)? else { continue };
            self.ready.push_back(event);
            if self.string_bytes > MEMORY {
                self.position = seq;
                break;
            }
        }
        Ok(true)
    }

    /// The first block from `from` on that may hold a match. Only `full` blocks have filters.
    fn next_block(&self, from: u64, full: u64) -> Result<Option<u64>> {
        if from > full {
            return Ok(Some(from));
        }
        let (order, low, high, otherwise) = match self.newest_first {
            true => ("DESC", 1, from, None),
            false => ("ASC", from, full, Some(full + 1)),
        };
        let mut select = self.trace.connection.prepare_cached(&format!(
            "SELECT id, first, last, kinds, bits FROM block WHERE id BETWEEN ? AND ? ORDER BY id {order}"
        ))?;
        let mut rows = select.query([self.ids.of(low), self.ids.of(high)])?;
        while let Some(row) = rows.next()? {
            let block = Ids::number(row.get(0)?);
            if self.matcher.may_match(row.get(1)?, row.get(2)?, row.get(3)?)
                && self.matcher.may_match_bits(block, row.get_ref(4)?.as_blob()?)
            {
                return Ok(Some(block));
            }
        }
        Ok(otherwise)
    }

    /// The event, if it is wanted. The cheap tests come first.
    fn read(&mut self, seq: u64, stored: Stored, causes: &mut CausesIn) -> Result<Option<Event>> {
        let Some(ruling) = self.ruling(stored.ruling)? else { return Ok(None) };
        let Stored { time: offset, pid, process, count, .. } = stored;
        let Matcher { filter, times, .. } = &self.matcher;
        if !times.contains(&offset)
            || filter.pid.is_some_and(|wanted| wanted != pid)
            || filter.process.is_some_and(|wanted| wanted != process)
        {
            return Ok(None);
        }
        let cause = causes.of(self.trace, self.ids, process, seq)?;
        if filter.call.is_some_and(|wanted| Some(wanted) != cause.call()) {
            return Ok(None);
        }
        let (program, prefix) = (self.string(stored.program)?, self.string(stored.prefix)?);
        let resource = [&prefix, &*printable(stored.name.as_bytes())].concat();
        let filter = &self.matcher.filter;
        let is_found = matches(filter.resource.as_deref(), &resource);
        let may_be_found = filter.with_arguments && ruling.action == Action::Exec;
        if !matches(filter.program.as_deref(), &program) || !(is_found || may_be_found) {
            return Ok(None);
        }
        let detail: Option<Arc<Detail>> = match stored.detail {
            0 => None,
            number => {
                let json = self.string(number)?;
                self.string_bytes += json.len();
                Some(serde_json::from_str(&json)?)
            }
        };
        if !is_found {
            let Some(Detail::Program { arguments, .. }) = detail.as_deref() else {
                return Ok(None);
            };
            let line = format!("{resource} {}", shell_words(arguments));
            if !matches(self.matcher.filter.resource.as_deref(), &line) {
                return Ok(None);
            }
        }
        Ok(Some(Event {
            run: self.run.clone(),
            seq,
            time: timestamp(self.origin.saturating_add(offset)),
            ruling,
            resource,
            detail,
            pid,
            process,
            program,
            count,
            call: cause.call(),
            unexplained: cause == Cause::Unexplained,
        }))
    }

    /// The ruling `number`, if it meets the filter.
    fn ruling(&mut self, number: u64) -> Result<Option<Arc<Ruling>>> {
        if number > self.rulings.len() as u64 {
            for ruling in self.trace.rulings_after(self.ids, self.rulings.len() as u64)? {
                let wanted = self.matcher.matches_ruling(&ruling);
                self.rulings.push((ruling, wanted));
            }
        }
        match self.rulings.get((number as usize).wrapping_sub(1)) {
            Some((ruling, wanted)) if ruling.number == number => Ok(wanted.then(|| ruling.clone())),
            _ => Err(Error::Damaged("an event's verdict is missing".into())),
        }
    }

    fn string(&mut self, number: u64) -> Result<Arc<str>> {
        if let Some(known) = self.strings.get(&number) {
            return Ok(known.clone());
        }
        let mut select =
            self.trace.connection.prepare_cached("SELECT value FROM string WHERE id = ?")?;
        let value: Arc<str> =
            match select.query_row([self.ids.of(number)], |row| Ok(text(row, 0))).optional()? {
                Some(value) => value?.into(),
                None if number == 0 => Arc::default(),
                None => return Err(Error::Damaged("part of an event's text is missing".into())),
            };
        self.string_bytes += value.len() + 64;
        self.strings.insert(number, value.clone());
        Ok(value)
    }
}

impl Iterator for Events<'_> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.fill() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => {
                    self.last = Some(0);
                    return Some(Err(error));
                }
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
