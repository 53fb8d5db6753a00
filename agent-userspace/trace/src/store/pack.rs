//! Events are stored many to a row, since most of SQLite's cost is for each row.
//!
//! A pack's body is JSON, so that the views can read it in any SQLite client.

use rusqlite::types::ValueRef::{self, Blob, Integer, Text};
use rusqlite::{Connection, OptionalExtension};
use serde::Deserialize;

use super::ids::Ids;
use crate::Result;

/// A pack ends at each multiple of this, and at each commit.
pub(crate) const PACK: u64 = 256;

/// An event as it is stored. The numbers are those of other rows, and the time is since the run began.
#[derive(Deserialize)]
pub(crate) struct Stored<Name = String> {
    pub(crate) time: i64,
    pub(crate) ruling: u64,
    pub(crate) pid: u32,
    pub(crate) process: u64,
    pub(crate) program: u64,
    pub(crate) prefix: u64,
    pub(crate) name: Name,
    #[serde(default)]
    pub(crate) detail: u64,
    #[serde(default = "once")]
    pub(crate) count: u64,
}

fn once() -> u64 {
    1
}

/// Like a row's tag, it proves nothing, and only tells which event was changed.
fn tag(json: &[u8], seq: u64) -> [u8; 2] {
    ((crc32fast::hash(json) ^ seq as u32) as u16).to_le_bytes()
}

/// The pack that is being filled.
#[derive(Default)]
pub(crate) struct Packer {
    /// The seq of the run's last event.
    pub(crate) last: u64,
    /// Of its first event. The others' count from there.
    time: i64,
    body: Vec<u8>,
    tags: Vec<u8>,
}

impl Packer {
    pub(crate) fn after(last: u64) -> Self {
        Self { last, ..Self::default() }
    }

    /// Returns how many bytes it took.
    pub(crate) fn add(&mut self, event: Stored<&str>) -> Result<usize> {
        let Stored { time, ruling, pid, process, program, prefix, name, detail, count } = event;
        if self.tags.is_empty() {
            self.time = time;
        }
        self.body.push(if self.tags.is_empty() { b'[' } else { b',' });
        let (start, time, body) = (self.body.len(), time.saturating_sub(self.time), &mut self.body);
        match (detail, count) {
            (0, 1) => {
                serde_json::to_writer(body, &(time, ruling, pid, process, program, prefix, name))
            }
            _ => serde_json::to_writer(
                body,
                &(time, ruling, pid, process, program, prefix, name, detail, count),
            ),
        }?;
        self.last += 1;
        self.tags.extend(tag(&self.body[start..], self.last));
        Ok(self.body.len() - start + 3)
    }

    /// Gives its row to `push`, unless it has no event, and starts the next.
    pub(crate) fn close(&mut self, ids: Ids, push: impl FnOnce(&[ValueRef<'_>])) {
        if self.tags.is_empty() {
            return;
        }
        self.body.push(b']');
        let first = self.last + 1 - self.tags.len() as u64 / 2;
        let (first, last) = (Integer(first as i64), Integer(ids.of(self.last)));
        push(&[first, last, Integer(self.time), Text(&self.body), Blob(&self.tags)]);
        self.body.clear();
        self.body.shrink_to(1 << 16);
        self.tags.clear();
    }
}

/// The seq of the last event in a run's first `packs` packs, or in its rows of format 1.
pub(crate) fn last_seq(connection: &Connection, ids: Ids, packs: u64) -> Result<u64> {
    let mut select = connection.prepare_cached(
        "SELECT coalesce((SELECT last FROM pack WHERE id BETWEEN ?1 AND ?3 ORDER BY id DESC LIMIT 1),
                         (SELECT max(id) FROM event WHERE id BETWEEN ?1 AND ?2), 0)",
    )?;
    let [first, last] = ids.all();
    Ok(Ids::number(select.query_row([first, last, ids.of(packs)], |row| row.get(0))?))
}

/// The events from `low` to `high` in order, each with its seq.
pub(crate) fn read(
    connection: &Connection,
    ids: Ids,
    [low, high]: [u64; 2],
) -> Result<Vec<(u64, Stored)>> {
    let mut events = vec![];
    // Format 1 has a row for each.
    let mut select = connection.prepare_cached(
        "SELECT id, time, ruling, pid, process, program, prefix, name, detail, count
         FROM event WHERE id BETWEEN ? AND ? ORDER BY id",
    )?;
    let mut rows = select.query([ids.of(low), ids.of(high)])?;
    while let Some(row) = rows.next()? {
        let number = |column| row.get::<_, i64>(column).map(|it| it as u64);
        let event = Stored {
            time: row.get(1)?,
            ruling: number(2)?,
            pid: number(3)? as u32,
            process: number(4)?,
            program: number(5)?,
            prefix: number(6)?,
            name: crate::printable(row.get_ref(7)?.as_bytes()?).into_owned(),
            detail: number(8)?,
            count: number(9)?,
        };
        events.push((Ids::number(row.get(0)?), event));
    }

    let mut select = connection.prepare_cached(
        "SELECT first, time, body FROM pack INDEXED BY pack_by_last
         WHERE last BETWEEN ? AND ? AND id >> 36 = ? ORDER BY last",
    )?;
    let end = high.checked_next_multiple_of(PACK).unwrap_or(high);
    let mut rows = select.query([ids.of(low), ids.of(end), ids.0])?;
    while let Some(row) = rows.next()? {
        let (first, time): (i64, i64) = (row.get(0)?, row.get(1)?);
        let pack: Vec<Stored> = serde_json::from_slice(row.get_ref(2)?.as_bytes()?)?;
        for (seq, event) in (Ids::number(first)..).zip(pack) {
            if (low..=high).contains(&seq) {
                events.push((seq, Stored { time: time.saturating_add(event.time), ..event }));
            }
        }
    }
    Ok(events)
}

/// The first event of the pack `number` that doesn't match its tag, and whether it is just missing.
/// The packs before it must be sound.
pub(crate) fn first_changed(connection: &Connection, ids: Ids, number: u64) -> Result<(u64, bool)> {
    let first = last_seq(connection, ids, number.saturating_sub(1))? + 1;
    let sql = "SELECT CAST(coalesce(body, '') AS BLOB), CAST(coalesce(tags, '') AS BLOB) FROM pack WHERE id = ?";
    let row = connection.query_row(sql, [ids.of(number)], |row| row.try_into()).optional()?;
    let (body, tags): (Vec<u8>, Vec<u8>) = row.unwrap_or_default();
    let Ok(events) = serde_json::from_slice::<Vec<serde_json::Value>>(&body) else {
        return Ok((first, false));
    };
    let tags = tags.as_chunks::<2>().0;
    let fits = |event: usize, place: usize| {
        let found =
            events.get(event).map(|it| tag(it.to_string().as_bytes(), first + place as u64));
        found.as_ref() == tags.get(place)
    };
    let changed = (0..events.len().max(tags.len())).find(|&place| !fits(place, place));
    let is_missing =
        |place| events.len() < tags.len() && (place >= events.len() || fits(place, place + 1));
    Ok(changed.map_or((first, false), |place| (first + place as u64, is_missing(place))))
}
