//! The signed JSON documents that describe a run and vouch for its rows.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::signer::{PublicKey, Signer};
use crate::limit::Loss;
use crate::supervisor::Supervisor;
use crate::time::timestamp;
use crate::{About, Error, Limit, Result, Run, Status, Totals, Usage};

pub(crate) trait Document: Serialize + DeserializeOwned {
    const TABLE: &str;

    /// Signs it, and stores it as the row `id`. Returns the hash of its text.
    fn save(&self, connection: &Connection, key: &dyn Signer, id: i64) -> Result<String> {
        let body = serde_json::to_string(self)?;
        let signature = key.sign(&message(Self::TABLE, id, &body))?;
        let sql = format!("REPLACE INTO {} (id, body, signature) VALUES (?, ?, ?)", Self::TABLE);
        connection.prepare_cached(&sql)?.execute((id, &body, signature))?;
        Ok(hash(&body))
    }

    /// The row `id`, unchecked.
    fn load(connection: &Connection, id: i64) -> Result<Self> {
        Ok(serde_json::from_str(&fetch(connection, Self::TABLE, id)?.0)?)
    }

    /// The row `id` and the hash of its text, if `key` signed it.
    fn load_signed(connection: &Connection, key: &PublicKey, id: i64) -> Result<(Self, String)> {
        let (body, signature) = fetch(connection, Self::TABLE, id)?;
        if !key.signed(&message(Self::TABLE, id, &body), &signature) {
            return Err(Error::Damaged(format!("{} was altered", describe(Self::TABLE, id))));
        }
        Ok((serde_json::from_str(&body)?, hash(&body)))
    }
}

pub(crate) fn hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_string()
}

fn message(table: &str, id: i64, body: &str) -> Vec<u8> {
    format!("cerco {table} {id}\n{body}").into_bytes()
}

/// The table, id and body that [`message`] was given.
pub(crate) fn split_message(bytes: &[u8]) -> Option<(&str, i64, &str)> {
    let (header, body) = str::from_utf8(bytes).ok()?.split_once('\n')?;
    let (table, id) = header.strip_prefix("cerco ")?.split_once(' ')?;
    let id = id.parse().ok()?;
    (message(table, id, body) == bytes).then_some((table, id, body))
}

fn fetch(connection: &Connection, table: &str, id: i64) -> Result<(String, Vec<u8>)> {
    let sql = format!("SELECT body, signature FROM {table} WHERE id = ?");
    match connection.prepare_cached(&sql)?.query_row([id], |row| row.try_into()).optional() {
        Ok(Some(row)) => Ok(row),
        Ok(None) => Err(Error::Damaged(format!("{} is missing", describe(table, id)))),
        Err(error @ rusqlite::Error::SqliteFailure(..)) => Err(error.into()),
        Err(_) => Err(Error::Damaged(format!("{} was altered", describe(table, id)))),
    }
}

fn describe(table: &str, id: i64) -> String {
    match table {
        "run" => "the run's description".into(),
        "head" => "the run's outcome and totals record".into(),
        "checkpoint" => "a checkpoint".into(),
        "ledger" => format!("entry {id} of the ledger of runs"),
        _ => "the end of the ledger of runs".into(),
    }
}

/// Written once, when a run starts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) about: About,
    pub(crate) supervisor: Supervisor,
}

impl Document for Start {
    const TABLE: &str = "run";
}

/// The end of one table's hash chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tip {
    pub(crate) rows: u64,
    pub(crate) hash: String,
}

/// Replaced at each commit, so a finished trace holds no earlier head to cut the run back to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) run: String,
    /// The number of commits.
    pub(crate) revision: u64,
    pub(crate) status: Status,
    /// The time of the latest record.
    pub(crate) latest: i64,
    pub(crate) ended: Option<i64>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) signal: Option<i32>,
    pub(crate) totals: Totals,
    pub(crate) usage: Usage,
    /// The supervisor's own note of how far it got.
    pub(crate) cursor: Vec<u64>,
    /// By table. One without rows is left out.
    pub(crate) tips: BTreeMap<String, Tip>,
    /// The hash of the stored digest.
    pub(crate) digest: Option<String>,
    #[serde(default)]
    pub(crate) limit: Limit,
    /// About how much of the file its rows take.
    #[serde(default)]
    pub(crate) bytes: u64,
    /// All that was lost past the limit. It becomes one gap when the run is sealed.
    #[serde(default)]
    pub(crate) past_limit: Option<Loss>,
    /// Whether steps are stored without their text.
    #[serde(default)]
    pub(crate) omits_text: bool,
}

impl Document for Head {
    const TABLE: &str = "head";
}

/// A chain's tip at the end of a segment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint(pub(crate) Tip);

impl Document for Checkpoint {
    const TABLE: &str = "checkpoint";
}

impl Run {
    pub(crate) fn assemble(number: i64, start: Start, head: &Head, sees_processes: bool) -> Self {
        let sealed = head.ended.is_some();
        // A run has an outcome and no seal if its disk was full when it ended.
        let has_outcome = head.status != Status::Running;
        let interrupted = !has_outcome && sees_processes && !start.supervisor.may_live();
        Self {
            about: start.about,
            status: if interrupted { Status::Interrupted } else { head.status },
            sealed,
            ended: head
                .ended
                .or((has_outcome || interrupted).then_some(head.latest))
                .map(timestamp),
            exit_code: head.exit_code,
            signal: head.signal,
            totals: head.totals,
            usage: head.usage,
            number,
        }
    }
}
