//! What to verify, and what came of it.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::ErrorCode;
use serde::Serialize;

use crate::{Error, PublicKey, Result, Totals};

/// What to verify. The default is everything, under the key that the trace names.
#[derive(Clone, Debug, Default)]
pub struct Check {
    /// Only these runs, by any name that [`Trace::run`](crate::Trace::run) takes. The ledger is always checked.
    pub runs: Vec<String>,
    /// The key that must have signed the trace.
    pub key: Option<PublicKey>,
    /// A [`Verification::state`] noted earlier, which the trace must have passed through.
    pub earlier_state: Option<String>,
}

/// What verification says of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Integrity {
    /// Intact and complete.
    Sealed,
    /// Intact so far.
    Running,
    /// Intact up to where its supervisor died, or found the disk full.
    Interrupted,
    /// Removed, with a signed record of that.
    Pruned,
    Tampered,
}

impl Integrity {
    /// The word that `cerco verify` prints.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sealed => "sealed",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Pruned => "pruned",
            Self::Tampered => "tampered",
        }
    }
}

/// The result for one run.
#[derive(Clone, Debug, Serialize)]
pub struct RunCheck {
    pub run: String,
    pub started: Timestamp,
    pub integrity: Integrity,
    #[serde(flatten)]
    pub totals: Totals,
    /// The first bad place, or who pruned it and when.
    pub note: Option<String>,
}

/// Who holds the private half of a key on this host, and so could sign anything with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyOwner {
    Root,
    /// The user whose runs it signs.
    User,
}

impl KeyOwner {
    /// Whose key it is, in words.
    pub const fn describe(owner: Option<Self>) -> &'static str {
        match owner {
            Some(Self::Root) => "root on this host",
            Some(Self::User) => "the user's own key, with which they could sign another account",
            None => "a key that is neither root's nor yours on this host",
        }
    }
}

/// The result for a trace.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    /// Whether nothing at all was found wrong.
    pub intact: bool,
    /// The key that the trace names.
    pub key: Option<PublicKey>,
    /// Whose that is, as far as the reader [knows](crate::Traces::owner_of).
    pub key_owner: Option<KeyOwner>,
    /// Whether that was held against a key known beforehand.
    pub key_pinned: bool,
    /// The hash of the ledger's last entry. Kept elsewhere, it reveals a later rollback.
    pub state: Option<String>,
    /// The first thing wrong with the trace as a whole.
    pub problem: Option<String>,
    /// Oldest first.
    pub runs: Vec<RunCheck>,
}

impl Verification {
    /// The result for a `file` that gave `error` when it was opened or read, if the fault is in it.
    pub fn of_unreadable(file: &Path, error: Error) -> Result<Self> {
        let problem = match error {
            Error::NoTrace(_) if file.is_file() => "the file is empty".into(),
            Error::NotATrace(_) if file.is_file() => {
                "the file is not a cerco trace, or its start was destroyed".into()
            }
            error => damage(error)?,
        };
        Ok(Self { problem: Some(problem), ..Self::default() })
    }

    /// The first bad place.
    pub fn first_problem(&self) -> Option<String> {
        let tampered = self.runs.iter().find(|run| run.integrity == Integrity::Tampered);
        let in_run = tampered
            .map(|run| format!("run {}: {}", run.run, run.note.as_deref().unwrap_or_default()));
        in_run.or_else(|| self.problem.clone())
    }
}

/// What an error says is wrong with the trace, or the error itself if the fault lies elsewhere.
pub(super) fn damage(error: Error) -> Result<String> {
    match error {
        Error::Damaged(what) => Ok(what),
        Error::Sqlite(ref cause) => match cause.sqlite_error_code() {
            None
            | Some(
                ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::TooBig
                | ErrorCode::Unknown,
            ) => Ok(format!("it can't be read as it was written ({error})")),
            Some(_) => Err(error),
        },
        error => Err(error),
    }
}
