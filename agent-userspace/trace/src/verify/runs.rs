//! Checks the ledger, and each run against it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::check::{Check, Integrity, RunCheck, damage};
use crate::store::Ids;
use crate::store::chain::{Chain, Table};
use crate::store::documents::{Document, Head, Start, hash};
use crate::store::ledger::{Anchor, Change, Entry};
use crate::time::nanoseconds;
use crate::{Error, PublicKey, Result, Run, Status, Trace};

/// What the ledger says of a run.
struct Listed {
    id: String,
    started: Timestamp,
    start_hash: String,
    /// More than one means that the run was put back to an open state.
    seals: Vec<String>,
    pruned: Option<String>,
}

pub(super) struct Ledger {
    key: PublicKey,
    pub(super) state: String,
    runs: BTreeMap<i64, Listed>,
    /// Pruned runs whose rows aren't all gone yet.
    pub(super) removing: Vec<i64>,
}

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Damaged(otherwise.into())) }
}

impl Ledger {
    pub(super) fn read(
        trace: &Trace,
        key: PublicKey,
        mut earlier_state: Option<&str>,
    ) -> Result<Self> {
        let connection = &trace.connection;
        let (anchor, _) = Anchor::load_signed(connection, &key, 0)?;
        let (state, removing) = (hash(&anchor.trace), anchor.removing);
        let mut ledger = Self { key, state, runs: BTreeMap::new(), removing };
        for number in 1..=anchor.entries {
            earlier_state.take_if(|state| *state == ledger.state);
            let (entry, hash) = Entry::load_signed(connection, &key, number)?;
            let follows = entry.previous == std::mem::replace(&mut ledger.state, hash);
            ensure(
                follows,
                &format!("entry {number} of the ledger of runs doesn't follow the one before"),
            )?;
            ledger.note(number, entry);
        }
        ensure(ledger.state == anchor.hash, "the ledger of runs doesn't lead to its end")?;
        let sql = "SELECT (SELECT count(*) FROM ledger) + (SELECT count(*) FROM anchor)";
        let rows: i64 = connection.query_row(sql, [], |row| row.get(0))?;
        ensure(rows == anchor.entries + 1, "an entry was inserted in the ledger of runs")?;
        let passed = earlier_state.is_none_or(|state| state == ledger.state);
        ensure(passed, "it never was in the given state, so it was rolled back or replaced")?;
        Ok(ledger)
    }

    fn note(&mut self, number: i64, Entry { time, change, .. }: Entry) {
        match change {
            Change::Started { run, hash } => {
                let listed = Listed {
                    id: run,
                    started: time,
                    start_hash: hash,
                    seals: vec![],
                    pruned: None,
                };
                self.runs.insert(number, listed);
            }
            Change::Sealed { number, hash } => {
                self.runs.entry(number).and_modify(|run| run.seals.push(hash));
            }
            Change::Pruned { number, by } => {
                self.runs
                    .entry(number)
                    .and_modify(|run| run.pruned = Some(format!("by {by} at {time:.0}")));
            }
        }
    }

    /// Whether the run `number` should have rows.
    pub(super) fn holds(&self, number: i64) -> bool {
        self.runs.get(&number).is_some_and(|run| run.pruned.is_none())
    }

    pub(super) fn check_runs(
        &self,
        trace: &Trace,
        check: &Check,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<RunCheck>> {
        let mut numbers: Vec<i64> = match &check.runs[..] {
            [] => self.runs.keys().copied().collect(),
            names => names.iter().map(|name| self.find(trace, name)).collect::<Result<_>>()?,
        };
        numbers.sort_unstable();
        numbers.dedup();
        let totals = |number| Head::load(&trace.connection, number).unwrap_or_default().totals;
        let total = numbers
            .iter()
            .fold(0_u64, |total, &number| total.saturating_add(totals(number).events));
        let mut done = 0;
        let mut advance = |events: u64| {
            done += events;
            progress(done, total);
        };
        let listed =
            numbers.into_iter().filter_map(|number| Some((number, self.runs.get(&number)?)));
        listed
            .map(|(number, listed)| {
                let (integrity, note) = match &listed.pruned {
                    Some(note) => (Integrity::Pruned, Some(note.clone())),
                    None => match self.check_run(trace, number, listed, &mut advance) {
                        Ok(integrity) => (integrity, None),
                        Err(error) => (Integrity::Tampered, Some(damage(error)?)),
                    },
                };
                Ok(RunCheck {
                    run: listed.id.clone(),
                    started: listed.started,
                    integrity,
                    totals: totals(number),
                    note,
                })
            })
            .collect()
    }

    /// Like [`Trace::run`], but it finds a run that is missing or pruned too.
    fn find(&self, trace: &Trace, name: &str) -> Result<i64> {
        let mut runs = self.runs.iter().rev();
        let listed = match name {
            "last" => runs.find(|(_, run)| run.pruned.is_none()),
            _ => runs.find(|(_, run)| run.id == name),
        };
        listed.map(|(&number, _)| Ok(number)).unwrap_or_else(|| match trace.run(name) {
            Err(Error::NoSuchRun(name)) => {
                let mut runs = self
                    .runs
                    .iter()
                    .filter(|(_, run)| !name.is_empty() && run.id.starts_with(&name));
                runs.next_back().map(|(&number, _)| number).ok_or(Error::NoSuchRun(name.clone()))
            }
            found => Ok(found?.number),
        })
    }

    fn check_run(
        &self,
        trace: &Trace,
        number: i64,
        listed: &Listed,
        advance: &mut dyn FnMut(u64),
    ) -> Result<Integrity> {
        let (connection, ids) = (&trace.connection, Ids(number));
        let (start, start_hash) = Start::load_signed(connection, &self.key, number)?;
        let sql = "SELECT label IS ? AND started IS ? AND typeof(started) = 'integer' FROM run WHERE id = ?";
        let copies = (&listed.id, nanoseconds(start.about.started), number);
        let copies_agree: bool = connection.query_row(sql, copies, |row| row.get(0))?;
        ensure(
            start_hash == listed.start_hash && copies_agree,
            "the run's description was altered",
        )?;

        let (head, head_hash) = Head::load_signed(connection, &self.key, number)?;
        let seals = Vec::from_iter(head.ended.map(|_| head_hash));
        ensure(
            head.run == listed.id && listed.seals == seals,
            "the run's seal was removed or replaced",
        )?;

        let run = Run::assemble(number, start, &head, trace.sees_processes);
        let mut checked = 0;
        for table in Table::ALL {
            let mut progress = |items: u64| {
                if matches!(table, Table::Event | Table::Pack) {
                    advance(items.saturating_sub(std::mem::replace(&mut checked, items)));
                }
            };
            let tip = head.tips.get(table.name());
            Chain::new(table, ids, &listed.id).follow(connection, &self.key, tip, &mut progress)?;
        }
        let sql = "SELECT count(*) FROM checkpoint WHERE id BETWEEN ? AND ?";
        let checkpoints: i64 = connection.query_row(sql, ids.all(), |row| row.get(0))?;
        let expected: u64 = Table::ALL
            .iter()
            .filter_map(|it| Some(head.tips.get(it.name())?.rows / it.segment()))
            .sum();
        ensure(checkpoints as u64 == expected, "a checkpoint was inserted")?;
        let digest = trace.stored_digest(&run)?;
        ensure(digest.as_deref().map(hash) == head.digest, "the run's summary was altered")?;
        Ok(match run.status {
            Status::Running => Integrity::Running,
            Status::Interrupted => Integrity::Interrupted,
            _ if head.ended.is_none() => Integrity::Interrupted,
            _ => Integrity::Sealed,
        })
    }
}
