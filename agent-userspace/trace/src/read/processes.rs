//! Reads a run's processes.

use jiff::Timestamp;
use rusqlite::Row;
use serde::Serialize;

use super::trace::{Trace, count, json, text, time};
use crate::store::Ids;
use crate::time::nanoseconds;
use crate::{Digest, Error, Event, Filter, Image, Lineage, Result, Run};

/// The longest chain of ancestors that is followed.
const LONGEST_CHAIN: usize = 256;

const IMAGE: &str =
    "SELECT id, process, after_seq, program, arguments, folder, depth, lineage, origin FROM image";

impl Image {
    fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            number: Ids::number(row.get(0)?),
            process: count(row, 1)?,
            after_seq: count(row, 2)?,
            program: text(row, 3)?,
            arguments: json(row, 4)?,
            folder: text(row, 5)?,
            depth: row.get(6)?,
            lineage: Lineage::from_number(row.get(7)?),
            first_exec: count(row, 8)? == 0,
        })
    }
}

/// A process of a run, with one of the programs that it ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Process {
    /// Its number in the run, from 1. Unlike a pid, it is never used twice.
    pub process: u64,
    pub pid: u32,
    /// None for the first, and for one whose start was missed.
    pub parent: Option<u64>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// Empty if unknown.
    pub program: String,
    /// Including the 0th.
    pub arguments: Vec<String>,
    /// Its working folder when it started the program.
    pub folder: String,
    pub sha256: Option<String>,
    /// False if it still runs its parent's program.
    pub executed: bool,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub has_children: bool,
}

impl Trace {
    /// A process, with the last program that it ran.
    pub fn process(&self, run: &Run, process: u64) -> Result<Process> {
        Ok(self.process_at(run, process, u64::MAX)?.0)
    }

    /// Up to `limit` children of `parent`, numbered above `after`. Those of None are the roots.
    pub fn children(
        &self,
        run: &Run,
        parent: Option<u64>,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Process>> {
        let numbers = self.child_numbers(Ids(run.number), parent.unwrap_or(0), after, limit)?;
        numbers.into_iter().map(|number| self.process(run, number)).collect()
    }

    /// The processes that led to an event, from the first of the run to the caller.
    pub fn ancestry(&self, run: &Run, event: &Event) -> Result<Vec<Process>> {
        self.chain_to(run, event.process, event.seq)
    }

    /// The same, for the latest process with this `pid`, as it is now.
    pub fn ancestry_of(&self, run: &Run, pid: u32) -> Result<Vec<Process>> {
        let sql = "SELECT id FROM process INDEXED BY process_by_pid
                   WHERE pid = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1";
        let [first, last] = Ids(run.number).all();
        let found = self.select(sql, [pid.into(), first, last], |row| Ok(Ids::number(row.get(0)?)));
        self.chain_to(run, found?.pop().unwrap_or(0), u64::MAX)
    }

    fn chain_to(&self, run: &Run, mut next: u64, mut seq: u64) -> Result<Vec<Process>> {
        let mut chain = vec![];
        while next != 0 && chain.len() < LONGEST_CHAIN {
            // Each parent is shown as it was when it forked.
            let (process, inherited) = self.process_at(run, next, seq)?;
            (next, seq) = (process.parent.unwrap_or(0), inherited.map_or(seq, |after| after + 1));
            chain.push(process);
        }
        chain.reverse();
        Ok(chain)
    }

    /// The SHA-256 of the file that an `exec` event ran, if it could be taken.
    pub fn program_hash(&self, run: &Run, event: &Event) -> Result<Option<String>> {
        self.hash_of(Ids(run.number).of(event.seq))
    }

    fn hash_of(&self, subject: i64) -> Result<Option<String>> {
        let sql = "SELECT sha256 FROM program_hash WHERE subject = ? LIMIT 1";
        Ok(self.select(sql, [subject], |row| text(row, 0))?.pop())
    }

    fn child_numbers(&self, ids: Ids, parent: u64, after: u64, limit: usize) -> Result<Vec<u64>> {
        let sql = "SELECT id FROM process INDEXED BY process_by_parent
                   WHERE parent = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT ?";
        // A child's number is above its parent's, which also rules out loops.
        let ([first, last], limit) =
            (ids.after(after.max(parent)), i64::try_from(limit).unwrap_or(-1));
        self.select(sql, [parent as i64, first, last, limit], |row| Ok(Ids::number(row.get(0)?)))
    }

    /// A process as it was at the event `seq`, and the last event before the image it inherited.
    fn process_at(&self, run: &Run, process: u64, seq: u64) -> Result<(Process, Option<u64>)> {
        let ids = Ids(run.number);
        let sql = "SELECT pid, parent, time, image FROM process WHERE id = ?";
        let row = self
            .select(sql, [ids.of(process)], |row| Ok(<(u32, i64, i64, i64)>::try_from(row)?))?
            .pop();
        let missing = || Error::NoSuchRow { run: run.id.clone(), what: "process", number: process };
        let (pid, parent, started, inherited) = row.ok_or_else(missing)?;

        let sql = "SELECT time, status FROM exit INDEXED BY exit_by_process
                   WHERE process = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1";
        let [first, last] = ids.all();
        let exit = self
            .select(sql, [process as i64, first, last], |row| Ok(<(i64, i32)>::try_from(row)?))?
            .pop();
        let signal = exit.map(|(_, status)| status & 127).filter(|&signal| signal != 0);

        let image = self.image(ids, process, inherited as u64, seq)?.unwrap_or_default();
        let sql = "SELECT after_seq FROM image WHERE id = ?";
        let forked = self.select(sql, [ids.of(inherited as u64)], |row| count(row, 0))?.pop();
        let found = Process {
            process,
            pid,
            parent: (parent != 0).then_some(parent as u64),
            started: time(run, started),
            ended: exit.map(|(offset, _)| time(run, offset)),
            sha256: self.hash_of(-ids.of(image.number))?,
            executed: image.process == process,
            program: image.program,
            arguments: image.arguments,
            folder: image.folder,
            exit_code: exit.filter(|_| signal.is_none()).map(|(_, status)| status >> 8 & 255),
            signal,
            has_children: !self.child_numbers(ids, process, 0, 1)?.is_empty(),
        };
        Ok((found, forked))
    }

    /// The last image of a process before the event `seq`, or else the one that it `inherited`.
    pub(crate) fn image(
        &self,
        ids: Ids,
        process: u64,
        inherited: u64,
        seq: u64,
    ) -> Result<Option<Image>> {
        let own = format!(
            "{IMAGE} INDEXED BY image_by_process
             WHERE process = ? AND id BETWEEN ? AND ? AND after_seq < ? ORDER BY id DESC LIMIT 1"
        );
        let ([first, last], seq) = (ids.all(), i64::try_from(seq).unwrap_or(i64::MAX));
        match self.select(&own, [process as i64, first, last, seq], Image::read)?.pop() {
            None => Ok(self
                .select(&format!("{IMAGE} WHERE id = ?"), [ids.of(inherited)], Image::read)?
                .pop()),
            own => Ok(own),
        }
    }

    /// Gives `digest` the rows of `run` that it doesn't cover yet.
    pub fn catch_up(&self, run: &Run, digest: &mut dyn Digest) -> Result<()> {
        let ((events, images), origin) = (digest.covers(), nanoseconds(run.started));
        for event in self.events(run, &Filter::default()).after(events) {
            let event = event?;
            digest.add_event(&event, nanoseconds(event.time).saturating_sub(origin), run);
        }
        let sql = format!("{IMAGE} WHERE id BETWEEN ? AND ? ORDER BY id");
        let add = |row: &Row<'_>| Image::read(row).map(|image| digest.add_image(&image, run));
        self.select(&sql, Ids(run.number).after(images), add).map(drop)
    }
}
