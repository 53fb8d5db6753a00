//! What can go wrong with a trace.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

use crate::text::printable;

/// The result of using a trace.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a trace could not be read or written. Each message says what to do next.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there is no trace at {}; record one with `cerco run -- CMD`, or name one with --db", .0.display())]
    NoTrace(PathBuf),
    #[error("{} is not a cerco trace; name another file with --db", .0.display())]
    NotATrace(PathBuf),
    #[error("this trace has format {0}, which is newer than this cerco knows; upgrade cerco")]
    NewerFormat(i64),
    #[error("can't use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the trace's disk is full; free some space, as `cerco prune` does")]
    Full,
    #[error("the trace has no runs yet; record one with `cerco run -- CMD`")]
    NoRuns,
    #[error("no run matches `{}`; `cerco runs` lists them", printable(.0.as_bytes()))]
    NoSuchRun(String),
    #[error("`{}` is the start of more than one run's id; give more of it", printable(.0.as_bytes()))]
    AmbiguousRun(String),
    #[error("run {run} has no {what} {number}")]
    NoSuchRow { run: String, what: &'static str, number: u64 },
    #[error("run {0} has ended and is sealed")]
    Sealed(String),
    #[error("run {0} has not ended yet")]
    NotSealed(String),
    #[error("another process has taken over the recording of run {0}")]
    Superseded(String),
    #[error(
        "this trace was signed with another key than the one in {}; move the trace away, or name another with --db",
        .0.display()
    )]
    OtherKey(PathBuf),
    /// From a [`Signer`](crate::Signer) that has to reach another process.
    #[error("can't get the trace signed: {0}")]
    Signer(io::Error),
    #[error("the key won't sign that for run {0}")]
    NotForRun(String),
    #[error("a public key is 64 hexadecimal digits, as `cerco verify --print-key` prints it")]
    BadKey,
    #[error("the trace is damaged: {0}; `cerco verify` says more")]
    Damaged(String),
    #[error("only one query that reads is allowed, such as: SELECT * FROM runs")]
    NotAQuery,
    #[error("{}", printable(.0.to_string().as_bytes()))]
    Sqlite(rusqlite::Error),
}

impl Error {
    pub(crate) fn file<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| match cause.into() {
            cause if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Self::Full
            }
            cause => Self::File { path: path.to_owned(), cause },
        }
    }

    /// Whether the same thing may work later, with the trace as it is.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Full | Self::NewerFormat(_) | Self::Superseded(_) | Self::Signer(_) => true,
            Self::Sqlite(error) => matches!(
                error.sqlite_error_code(),
                Some(
                    ErrorCode::DatabaseBusy
                        | ErrorCode::FileLockingProtocolFailed
                        | ErrorCode::OutOfMemory
                        | ErrorCode::SystemIoFailure
                )
            ),
            _ => false,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Sqlite(error),
        }
    }
}

impl From<rusqlite::types::FromSqlError> for Error {
    fn from(_: rusqlite::types::FromSqlError) -> Self {
        Self::Damaged("a value has the wrong type".into())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(printable(error.to_string().as_bytes()).into_owned())
    }
}
