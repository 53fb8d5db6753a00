//! Follows the run's processes, and numbers them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use cerco_core::event::ProcessId;
use rusqlite::types::ValueRef::Integer;
use rustc_hash::FxHashMap;

use super::tables::Tables;
use crate::cause::{Cause, Owner};
use crate::store::chain::{Table, number, text};
use crate::{About, Digest, Image, Lineage, Result, Trace};

/// The most bytes of processes to keep. The rest are read back when a record names them.
const MEMORY: usize = 2 << 20;
const MEASURE_EVERY: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Known {
    pub(super) number: u64,
    started: u64,
    /// Its own or its parent's; 0 if unknown.
    image: u64,
    has_executed: bool,
    program: Arc<str>,
    /// The program among the shared strings, once an event has needed it.
    program_number: Option<u64>,
    /// How many programs lie between the run's command and this one.
    depth: u32,
    pub(super) lineage: Lineage,
    pub(super) owner: Owner,
    /// What its last row of attribution says.
    stored: (Cause, Owner),
}

impl Known {
    pub(super) fn program(&mut self, tables: &mut Tables) -> (Arc<str>, u64) {
        let number = *self.program_number.get_or_insert_with(|| tables.intern(&self.program));
        (self.program.clone(), number)
    }

    /// Puts its next events down to `cause`.
    pub(super) fn attribute(&mut self, tables: &mut Tables, cause: Cause) {
        if std::mem::replace(&mut self.stored, (cause, self.owner)) != self.stored {
            let (subject, after_seq) =
                (Integer(tables.ids.of(self.number)), number(tables.events()));
            tables.push(
                Table::Cause,
                &[subject, after_seq, Integer(cause.number()), Integer(self.owner.number())],
            );
        }
    }

    /// Notes that it is an agent, unless it belongs to one.
    fn be_an_agent(&mut self) {
        if self.owner == Owner::Nobody {
            self.owner = Owner::Agent;
        }
    }

    /// Notes that it talks to a model. That is stored, since no program's name may show it.
    pub(super) fn speak(&mut self, tables: &mut Tables) {
        self.be_an_agent();
        self.attribute(tables, self.stored.0);
    }

    pub(super) fn exec(
        &mut self,
        tables: &mut Tables,
        (digest, run): (&dyn Digest, &About),
        time: i64,
        program: String,
        arguments: Vec<String>,
        folder: String,
    ) -> Result<Image> {
        let first_exec = !self.has_executed;
        if first_exec && self.number != 1 {
            self.depth += 1;
        }
        self.has_executed = true;
        self.lineage = digest.lineage(self.lineage, &program, &arguments, run);
        if self.lineage == Lineage::Agent {
            self.be_an_agent();
        }
        let after_seq = tables.events();
        self.image = tables.push(
            Table::Image,
            &[
                number(self.number),
                tables.time(time),
                number(after_seq),
                text(&program),
                text(&serde_json::to_string(&arguments)?),
                text(&folder),
                number(self.depth),
                number(self.lineage as u8),
                number(!first_exec),
            ],
        );
        (self.program, self.program_number) = (program.as_str().into(), None);
        Ok(Image {
            number: self.image,
            process: self.number,
            after_seq,
            program,
            arguments,
            folder,
            depth: self.depth,
            lineage: self.lineage,
            first_exec,
        })
    }

    fn bytes(&self) -> usize {
        512 + self.program.len()
    }
}

#[derive(Default)]
pub(super) struct Processes {
    /// Oldest first.
    by_pid: FxHashMap<u32, Vec<Known>>,
    /// How many have joined since memory was last measured.
    added: usize,
    /// Whether the database has processes that memory lacks.
    partial: bool,
}

impl Processes {
    pub(super) fn forget(&mut self) {
        *self = Self { partial: true, ..Self::default() };
    }

    /// The program and lineage of the latest process with `pid`, if it is in memory.
    pub(super) fn latest(&self, pid: u32) -> Option<(&str, Lineage)> {
        self.by_pid.get(&pid)?.last().map(|known| (&*known.program, known.lineage))
    }

    /// Keeps memory in bounds. Only between batches is everything in the database.
    pub(super) fn trim(&mut self) {
        if self.added < MEASURE_EVERY {
            return;
        }
        self.added = 0;
        if self.by_pid.values().flatten().map(Known::bytes).sum::<usize>() > MEMORY {
            self.forget();
        }
    }

    pub(super) fn fork(
        &mut self,
        trace: &Trace,
        tables: &mut Tables,
        time: i64,
        parent: ProcessId,
        child: ProcessId,
    ) -> Result<()> {
        let parent = self.find(trace, tables, time, parent)?.cloned().unwrap_or_default();
        self.added += 1;
        let namesakes = self.namesakes(trace, tables, child.pid)?;
        if child.started == 0 || namesakes.iter().all(|known| known.started != child.started) {
            namesakes.push(announce(tables, time, parent, child));
        }
        Ok(())
    }

    /// The process `id`, which is announced now if it wasn't before. None for pid 0.
    pub(super) fn find(
        &mut self,
        trace: &Trace,
        tables: &mut Tables,
        time: i64,
        id: ProcessId,
    ) -> Result<Option<&mut Known>> {
        if id.pid == 0 {
            return Ok(None);
        }
        let namesakes = self.namesakes(trace, tables, id.pid)?;
        let matches = |known: &Known| id.started == 0 || known.started == id.started;
        if let Some(at) = namesakes.iter().rposition(matches) {
            return Ok(namesakes.get_mut(at));
        }
        match namesakes.last_mut() {
            Some(latest) if latest.started == 0 => latest.started = id.started,
            _ => namesakes.push(announce(tables, time, Known::default(), id)),
        }
        Ok(namesakes.last_mut())
    }

    fn namesakes(&mut self, trace: &Trace, tables: &Tables, pid: u32) -> Result<&mut Vec<Known>> {
        Ok(match self.by_pid.entry(pid) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                self.added += 1;
                entry.insert(if self.partial { read_back(trace, tables, pid)? } else { vec![] })
            }
        })
    }
}

fn announce(tables: &mut Tables, time: i64, parent: Known, id: ProcessId) -> Known {
    let row = [
        number(id.pid),
        number(id.started),
        number(parent.number),
        tables.time(time),
        number(parent.image),
    ];
    let (number, stored) = (tables.push(Table::Process, &row), Default::default());
    let mut known = Known { number, started: id.started, has_executed: false, stored, ..parent };
    if matches!(known.owner, Owner::Call(_) | Owner::Server(_)) {
        known.attribute(tables, known.owner.cause());
    }
    known
}

/// The last few stored processes with `pid`.
fn read_back(trace: &Trace, tables: &Tables, pid: u32) -> Result<Vec<Known>> {
    let [first, last] = tables.ids.all();
    let mut select = trace.connection.prepare_cached(
        "SELECT id - ?2, boot_time, image FROM process INDEXED BY process_by_pid
         WHERE pid = ?1 AND id BETWEEN ?2 AND ?3 ORDER BY id DESC LIMIT 4",
    )?;
    let mut found = vec![];
    for row in select.query_map((pid, first, last), |row| <(i64, i64, i64)>::try_from(row))? {
        let (number, started, inherited) = row?;
        let mut known =
            Known { number: number as u64, started: started as u64, ..Known::default() };
        if let Some(image) = trace.image(tables.ids, known.number, inherited as u64, u64::MAX)? {
            known.image = image.number;
            known.has_executed = image.process == known.number && !image.arguments.is_empty();
            known.program = image.program.into();
            known.depth = image.depth;
            known.lineage = image.lineage;
        }
        known.stored = trace.attribution(tables.ids, known.number, u64::MAX)?;
        known.owner = known.stored.1;
        if known.lineage == Lineage::Agent {
            known.be_an_agent();
        }
        found.insert(0, known);
    }
    Ok(found)
}
