//! The chain of runs: a signed entry for each start, seal and pruning.

use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::documents::{Document, hash};
use super::signer::{PublicKey, Signer};
use crate::Result;

/// The end of the ledger. It is replaced with each entry, so the ledger can't be cut short.
#[derive(Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub(crate) key: PublicKey,
    /// A random name, whose hash the first entry follows.
    pub(crate) trace: String,
    pub(crate) entries: i64,
    pub(crate) hash: String,
    /// The pruned runs that may still have rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) removing: Vec<i64>,
}

impl Document for Anchor {
    const TABLE: &str = "anchor";
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) previous: String,
    pub(crate) time: Timestamp,
    pub(crate) change: Change,
}

impl Document for Entry {
    const TABLE: &str = "ledger";
}

/// A run's number is that of the entry that started it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Change {
    /// With the hash of the run's description.
    Started {
        run: String,
        hash: String,
    },
    /// With the hash of its last head.
    Sealed {
        number: i64,
        hash: String,
    },
    Pruned {
        number: i64,
        by: String,
    },
}

pub(crate) fn create(connection: &Connection, key: &dyn Signer) -> Result<()> {
    let trace = crate::new_run_id() + &crate::new_run_id();
    Anchor { key: key.public(), hash: hash(&trace), trace, entries: 0, removing: vec![] }
        .save(connection, key, 0)?;
    Ok(())
}

/// The anchor, unchecked.
pub(crate) fn anchor(connection: &Connection) -> Result<Anchor> {
    Anchor::load(connection, 0)
}

/// The anchor, to build on. Signing on top of an altered one would make the alteration good.
pub(crate) fn signed_anchor(connection: &Connection, key: &dyn Signer) -> Result<Anchor> {
    Ok(Anchor::load_signed(connection, &key.public(), 0)?.0)
}

/// Notes that the pruned run `number` has no rows left.
pub(crate) fn note_removed(connection: &Connection, key: &dyn Signer, number: i64) -> Result<()> {
    let mut anchor = signed_anchor(connection, key)?;
    anchor.removing.retain(|&other| other != number);
    anchor.save(connection, key, 0).map(drop)
}

/// Adds the entry that `change` makes from its number, and returns that number.
pub(crate) fn append(
    connection: &Connection,
    key: &dyn Signer,
    change: impl FnOnce(i64) -> Result<Change>,
) -> Result<i64> {
    let mut anchor = signed_anchor(connection, key)?;
    anchor.entries += 1;
    let entry =
        Entry { previous: anchor.hash, time: Timestamp::now(), change: change(anchor.entries)? };
    if let Change::Pruned { number, .. } = entry.change {
        anchor.removing.push(number);
    }
    anchor.hash = entry.save(connection, key, anchor.entries)?;
    anchor.save(connection, key, 0)?;
    Ok(anchor.entries)
}
