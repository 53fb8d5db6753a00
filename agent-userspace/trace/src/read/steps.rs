//! Reads a run's talk with its model, and which call each event is put down to.

use std::collections::hash_map::Entry;

use cerco_core::story::Step;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};
use rustc_hash::FxHashMap;

use super::trace::{Trace, count, time};
use crate::cause::{Cause, Owner};
use crate::store::{Ids, pack};
use crate::{Result, Run, printable};

const STEP: &str = "SELECT time, call, body FROM step";

/// A step, as readers see it. Its text is in the form of [`crate::escape`].
#[derive(Clone, Debug)]
pub struct Told {
    pub time: Timestamp,
    /// The call that started the program which spoke to the model, if one did.
    pub call: Option<u64>,
    pub step: Step,
}

impl Told {
    fn read(row: &Row<'_>, run: &Run) -> Result<Self> {
        let step = serde_json::from_str(&printable(row.get_ref(2)?.as_bytes()?))?;
        Ok(Self {
            time: time(run, row.get(0)?),
            call: Some(count(row, 1)?).filter(|it| *it != 0),
            step,
        })
    }
}

impl Trace {
    /// In the order in which they were recorded. A turn comes after its calls.
    pub fn steps(&self, run: &Run) -> Result<Vec<Told>> {
        let sql = format!("{STEP} WHERE id BETWEEN ? AND ? ORDER BY id");
        self.select(&sql, Ids(run.number).all(), |row| Told::read(row, run))
    }

    /// The `prompt` or the `call` with this number.
    pub fn step(&self, run: &Run, kind: &str, number: u64) -> Result<Option<Told>> {
        let sql = format!("{STEP} WHERE kind = ? AND number = ? AND id BETWEEN ? AND ? LIMIT 1");
        let [first, last] = Ids(run.number).all();
        Ok(self.select(&sql, (kind, number as i64, first, last), |row| Told::read(row, run))?.pop())
    }

    /// The call behind the event `seq`.
    pub fn call_of(&self, run: &Run, seq: u64) -> Result<Option<u64>> {
        let ids = Ids(run.number);
        let stored = pack::read(&self.connection, ids, [seq, seq])?;
        Ok(self.attribution(ids, stored.first().map_or(0, |it| it.1.process), seq)?.0.call())
    }

    /// What holds for `process` at the event `seq`.
    pub(crate) fn attribution(&self, ids: Ids, process: u64, seq: u64) -> Result<(Cause, Owner)> {
        let mut select = self.connection.prepare_cached(
            "SELECT call, owner FROM cause WHERE subject = ? AND after_seq < ? AND id >> 36 = ?
             ORDER BY after_seq DESC, id DESC LIMIT 1",
        )?;
        let wanted = [ids.of(process), i64::try_from(seq).unwrap_or(i64::MAX), ids.0];
        let found = select.query_row(wanted, |row| <(i64, i64)>::try_from(row)).optional()?;
        let (call, owner) = found.unwrap_or_default();
        Ok((Cause::from_number(call), Owner::from_number(owner)))
    }
}

/// The causes of the events in a range, each process's read when it is first met.
pub(super) struct CausesIn {
    /// None for a run in which nothing is attributed.
    seqs: Option<[u64; 2]>,
    /// Each with the last seq before it holds.
    by_process: FxHashMap<u64, Vec<(u64, Cause)>>,
}

impl CausesIn {
    pub(super) fn new(trace: &Trace, ids: Ids, seqs: [u64; 2]) -> Result<Self> {
        let mut any = trace
            .connection
            .prepare_cached("SELECT 1 FROM cause WHERE id BETWEEN ? AND ? LIMIT 1")?;
        Ok(Self { seqs: any.exists(ids.all())?.then_some(seqs), by_process: FxHashMap::default() })
    }

    pub(super) fn of(&mut self, trace: &Trace, ids: Ids, process: u64, seq: u64) -> Result<Cause> {
        let Some([first, last]) = self.seqs else { return Ok(Cause::None) };
        let causes = match self.by_process.entry(process) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let sql = "SELECT after_seq, call FROM cause
                           WHERE subject = ? AND after_seq BETWEEN ? AND ? AND id >> 36 = ? ORDER BY after_seq, id";
                let read = |row: &Row<'_>| Ok((count(row, 0)?, Cause::from_number(row.get(1)?)));
                let later =
                    trace.select(sql, [ids.of(process), first as i64, last as i64, ids.0], read)?;
                new.insert([vec![(0, trace.attribution(ids, process, first)?.0)], later].concat())
            }
        };
        Ok(causes[..causes.partition_point(|(after, _)| *after < seq)]
            .last()
            .map_or(Cause::None, |it| it.1))
    }
}
