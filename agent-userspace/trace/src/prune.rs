//! Removes whole runs, and leaves a signed record of that.

use crate::store::chain::Table;
use crate::store::key::Key;
use crate::store::ledger::{self, Change};
use crate::store::{self, Ids, PATIENCE};
use crate::{Error, Location, Result, Run, Trace, escape};

/// Removes `runs`, which must be sealed, in the name of the user `by`.
pub fn prune(location: &Location, runs: &[Run], by: &str) -> Result<()> {
    let key = Key::load(&location.state)?;
    let trace = Trace::over(store::open_to_write(location, &key)?);
    for run in runs {
        let transaction = store::begin(&trace.connection, PATIENCE)?;
        let Run { number, sealed, .. } = trace.run(&run.id)?;
        if !sealed {
            return Err(Error::NotSealed(run.id.clone()));
        }
        for table in Table::ALL.map(Table::name).into_iter().chain(["checkpoint"]) {
            transaction.execute(
                &format!("DELETE FROM {table} WHERE id BETWEEN ? AND ?"),
                Ids(number).all(),
            )?;
        }
        for table in ["run", "head", "digest"] {
            transaction.execute(&format!("DELETE FROM {table} WHERE id = ?"), [number])?;
        }
        let by = escape(by.as_bytes()).into_owned();
        ledger::append(&transaction, &key, |_| Ok(Change::Pruned { number, by }))?;
        transaction.commit()?;
    }
    // Space goes back a little at a time, so that recorders get their turns.
    let free_pages =
        || trace.connection.query_row("PRAGMA freelist_count", [], |row| row.get::<_, i64>(0));
    for _ in 0..(free_pages()? + 4095) / 4096 {
        trace.select("PRAGMA incremental_vacuum(4096)", [], |_| Ok(()))?;
    }
    store::settle(&trace.connection);
    Ok(())
}
