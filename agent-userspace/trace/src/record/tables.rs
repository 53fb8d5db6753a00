//! The rows that a recorder has yet to write.

use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::types::ValueRef::{self, Integer};

use crate::limit::Loss;
use crate::store::Ids;
use crate::store::chain::{Chain, Table, number, text};
use crate::store::pack::{PACK, Packer, Stored};
use crate::time::nanoseconds;
use crate::{About, Detail, Result};

/// About what a row takes on disk besides its text.
const ROW_BYTES: u64 = 40;

/// The most memory for remembering which strings are stored. Past it, some are stored twice.
const STRING_MEMORY: usize = 8 << 20;

/// The run's new rows.
pub(super) struct Tables {
    pub(super) chains: [Chain; Table::ALL.len()],
    pub(super) ids: Ids,
    /// When the run began.
    pub(super) origin: i64,
    packer: Packer,
    strings: HashMap<Box<str>, u64>,
    /// The last event's folder and its number. The next one's is mostly the same.
    prefix: (String, u64),
    /// The same for the last few details of files, of which there are few kinds.
    details: Vec<(Arc<Detail>, u64)>,
    string_bytes: usize,
    /// About how much of the file all the run's rows take.
    pub(super) bytes: u64,
}

impl Tables {
    pub(super) fn new(ids: Ids, run: &About, bytes: u64, events: u64) -> Self {
        Self {
            chains: Table::ALL.map(|table| Chain::new(table, ids, &run.id)),
            ids,
            origin: nanoseconds(run.started),
            packer: Packer::after(events),
            strings: HashMap::default(),
            prefix: Default::default(),
            details: Vec::new(),
            string_bytes: 0,
            bytes,
        }
    }

    pub(super) fn push(&mut self, table: Table, values: &[ValueRef<'_>]) -> u64 {
        let text = values.iter().filter_map(|value| value.as_bytes().ok()).map(<[u8]>::len);
        self.bytes += ROW_BYTES + text.sum::<usize>() as u64;
        self.chains[table as usize].push(values)
    }

    pub(super) fn rows(&self, table: Table) -> u64 {
        self.chains[table as usize].rows()
    }

    /// The seq of the last event.
    pub(super) fn events(&self) -> u64 {
        self.packer.last
    }

    /// Returns its seq.
    pub(super) fn push_event(&mut self, event: Stored<&str>) -> Result<u64> {
        self.bytes += self.packer.add(event)? as u64;
        if self.events().is_multiple_of(PACK) {
            self.close_pack();
        }
        Ok(self.events())
    }

    pub(super) fn close_pack(&mut self) {
        self.packer.close(self.ids, |row| {
            self.bytes += ROW_BYTES;
            self.chains[Table::Pack as usize].push(row);
        });
    }

    pub(super) fn push_gap(&mut self, Loss { from, to, after_seq, lost, denials }: Loss) {
        let row =
            [self.time(from), self.time(to), number(after_seq), number(lost), number(denials)];
        self.push(Table::Gap, &row);
    }

    pub(super) fn time(&self, time: i64) -> ValueRef<'static> {
        Integer(time.saturating_sub(self.origin))
    }

    /// [`Self::intern`], for the part of a resource up to its last `/`.
    pub(super) fn intern_prefix(&mut self, prefix: &str) -> u64 {
        if self.prefix.0 != prefix {
            self.prefix.1 = self.intern(prefix);
            prefix.clone_into(&mut self.prefix.0);
        }
        self.prefix.1
    }

    /// [`Self::intern`], for a detail's JSON.
    pub(super) fn intern_detail(&mut self, detail: Detail) -> Result<(Arc<Detail>, u64)> {
        if let Some(known) = self.details.iter().find(|known| *known.0 == detail) {
            return Ok(known.clone());
        }
        let number = self.intern(&serde_json::to_string(&detail)?);
        let new = (Arc::new(detail), number);
        if let Detail::File(_) = *new.0 {
            self.details.truncate(3);
            self.details.insert(0, new.clone());
        }
        Ok(new)
    }

    /// The number of a shared string; 0 for the empty one.
    pub(super) fn intern(&mut self, value: &str) -> u64 {
        if value.is_empty() {
            return 0;
        }
        if let Some(&known) = self.strings.get(value) {
            return known;
        }
        self.string_bytes += value.len() + 64;
        if self.string_bytes > STRING_MEMORY {
            self.strings.clear();
            self.string_bytes = value.len();
        }
        let new = self.push(Table::String, &[text(value)]);
        self.strings.insert(value.into(), new);
        new
    }
}
