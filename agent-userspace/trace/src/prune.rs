//! Removes whole runs, and leaves a signed record of that.
//!
//! A run goes from every view in one small step. Its rows follow a few at a time, so that recorders
//! get their turns and a full disk has room for each step.

use std::fs;
use std::path::PathBuf;

use crate::store::chain::Table;
use crate::store::key::Key;
use crate::store::ledger::{self, Change};
use crate::store::reserve::Reserve;
use crate::store::{self, Ids, PATIENCE};
use crate::{Error, Location, Result, Run, Trace, escape};

const ROWS_AT_ONCE: i64 = 65_536;
const PAGES_AT_ONCE: i64 = 4096;
/// Enough to bring a step down to one row.
const MOST_FAILURES: u32 = 16;

/// Removes `runs`, which must have ended, in the name of the user `by`. It also finishes any pruning
/// that was cut short.
pub fn prune(location: &Location, runs: &[Run], by: &str) -> Result<()> {
    let (key, file) = (Key::load(&location.state)?, location.create()?);
    let trace = Trace::over(store::open_to_write(location, &file, &key)?);
    let pruning = Pruning { trace, key, reserve: Reserve::beside(&file)? };
    pruning.reserve.shrink_to(0);
    let pruned = pruning.run(runs, by);
    pruning.reserve.empty_log(&pruning.trace.connection);
    pruned
}

impl Location {
    /// Removes what was [missing](Self::missing), unless another run is in it by now.
    pub fn remove_unused(&self, missing: &[PathBuf]) {
        let runs = || Trace::open(&self.file)?.runs();
        if !missing.is_empty() && runs().unwrap_or_default().is_empty() {
            for path in missing {
                let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
            }
        }
    }
}

struct Pruning {
    trace: Trace,
    key: Key,
    reserve: Reserve,
}

impl Pruning {
    fn run(&self, runs: &[Run], by: &str) -> Result<()> {
        for run in runs {
            self.in_steps(1, |_| self.unlist(run, by).map(|()| true))?;
            self.remove_unlisted()?;
        }
        self.remove_unlisted()?;
        self.in_steps(PAGES_AT_ONCE, |pages| {
            self.trace.select(&format!("PRAGMA incremental_vacuum({pages})"), [], |_| Ok(()))?;
            let sql = "SELECT freelist_count = 0 OR auto_vacuum = 0
                       FROM pragma_freelist_count, pragma_auto_vacuum";
            Ok(self.trace.connection.query_row(sql, [], |row| row.get(0))?)
        })
    }

    fn unlist(&self, run: &Run, by: &str) -> Result<()> {
        let transaction = store::begin(&self.trace.connection, PATIENCE)?;
        let Run { number, ended, .. } = self.trace.run(&run.id)?;
        if ended.is_none() {
            return Err(Error::NotSealed(run.id.clone()));
        }
        for table in ["run", "head", "digest"] {
            transaction.execute(&format!("DELETE FROM {table} WHERE id = ?"), [number])?;
        }
        let by = escape(by.as_bytes()).into_owned();
        ledger::append(&transaction, &self.key, |_| Ok(Change::Pruned { number, by }))?;
        Ok(transaction.commit()?)
    }

    fn remove_unlisted(&self) -> Result<()> {
        let connection = &self.trace.connection;
        for number in ledger::signed_anchor(connection, &self.key)?.removing {
            let [first, last] = Ids(number).all();
            for table in Table::ALL.map(Table::name).into_iter().chain(["checkpoint"]) {
                let sql = format!(
                    "DELETE FROM {table} WHERE id BETWEEN ?1 AND
                     min(?2, (SELECT min(id) FROM {table} WHERE id >= ?1) + ?3 - 1)"
                );
                self.in_steps(ROWS_AT_ONCE, |rows| {
                    let transaction = store::begin(connection, PATIENCE)?;
                    let removed = transaction.execute(&sql, [first, last, rows])?;
                    transaction.commit()?;
                    Ok(removed == 0)
                })?;
            }
            self.in_steps(1, |_| {
                let transaction = store::begin(connection, PATIENCE)?;
                ledger::note_removed(&transaction, &self.key, number)?;
                Ok(transaction.commit().map(|()| true)?)
            })?;
        }
        Ok(())
    }

    /// Takes steps until one answers true. They start at `size`, and shrink to fit the disk.
    fn in_steps(&self, mut size: i64, mut step: impl FnMut(i64) -> Result<bool>) -> Result<()> {
        let mut failures = 0;
        loop {
            match step(size) {
                Ok(true) => return Ok(()),
                Ok(false) => failures = 0,
                Err(Error::Full) if failures < MOST_FAILURES => {
                    // A recorder may have set the space aside again.
                    self.reserve.shrink_to(0);
                    store::empty_log(&self.trace.connection);
                    // The first may only mean that earlier steps had filled the log.
                    size = if failures == 0 { size } else { (size / 4).max(1) };
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
