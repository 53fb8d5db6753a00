//! Taking turns with the other users of a trace.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::{Error, Result};

/// How long to wait for other writers where giving up would lose something.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Takes the write lock, waiting up to `patience` for it.
pub(crate) fn begin(connection: &Connection, patience: Duration) -> Result<Transaction<'_>> {
    // SQLite's own waits grow to 100 ms, which would leave the lock idle among many writers.
    connection.busy_timeout(Duration::ZERO)?;
    let transaction = retry(patience, || {
        Ok(Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?)
    });
    connection.busy_timeout(PATIENCE)?;
    transaction
}

/// Moves the log into the main file, if nobody is in the way, so that a plain copy is whole.
pub(crate) fn empty_log(connection: &Connection) {
    let emptied = connection
        .busy_timeout(Duration::from_millis(20))
        .and_then(|()| connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
    if let Err(error) = emptied.and(connection.busy_timeout(PATIENCE)) {
        log::debug!("the trace's log stays for now: {error}");
    }
}

pub(super) fn retry<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(Error::Sqlite(error))
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && start.elapsed() < patience =>
            {
                let longest = (start.elapsed().as_micros() as u64 / 2).clamp(500, 400_000);
                std::thread::sleep(Duration::from_micros(fastrand::u64(100..longest)));
            }
            result => return result,
        }
    }
}
