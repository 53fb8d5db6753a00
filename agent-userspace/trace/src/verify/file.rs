//! Checks on the database as a whole: all that could make a view show what no signed row says.

use rusqlite::Connection;

use super::runs::Ledger;
use crate::store::chain::Table;
use crate::store::{Ids, MIGRATIONS};
use crate::{Error, Result, Trace, printable};

/// The tables, indexes and views must be those of the format, with none added.
pub(super) fn check_schema(trace: &Trace) -> Result<()> {
    let version: u32 = trace.connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    let model = Trace::over(Connection::open_in_memory()?);
    MIGRATIONS
        .iter()
        .take(version as usize)
        .try_for_each(|script| model.connection.execute_batch(script))?;
    // ANALYZE and VACUUM change nothing that a query returns.
    let sql = "SELECT name, type, tbl_name, sql FROM sqlite_schema
               WHERE NOT (type = 'table' AND name IN ('sqlite_stat1', 'sqlite_stat4')) ORDER BY name";
    let schema = |trace: &Trace| {
        trace.select(sql, [], |row| Ok(<(String, String, String, Option<String>)>::try_from(row)?))
    };
    let (found, expected) = (schema(trace)?, schema(&model)?);
    let added = found.iter().find(|item| !expected.contains(item));
    match added.or_else(|| expected.iter().find(|item| !found.contains(item))) {
        Some((name, kind, ..)) => {
            let what = format!("the {kind} `{name}` was added, changed or removed");
            Err(Error::Damaged(printable(what.as_bytes()).into_owned()))
        }
        None => Ok(()),
    }
}

/// Every row must belong to a run that the ledger knows.
pub(super) fn check_no_strays(trace: &Trace, ledger: &Ledger) -> Result<()> {
    let chained =
        Table::ALL.map(Table::name).into_iter().chain(["checkpoint"]).map(|name| (name, Ids::BITS));
    for (table, shift) in chained.chain(["run", "head", "digest"].map(|name| (name, 0))) {
        let sql = format!("SELECT id >> {shift} FROM {table} WHERE id >= ? ORDER BY id LIMIT 1");
        let mut from = i64::MIN;
        while let Some(run) = trace.select(&sql, [from], |row| Ok(row.get::<_, i64>(0)?))?.pop() {
            if !ledger.holds(run) && !is_leftover(trace, ledger, table, run)? {
                return Err(Error::Damaged(format!(
                    "a row was inserted in the table `{table}`, outside any run"
                )));
            }
            from = (run + 1) << shift;
        }
    }
    Ok(())
}

/// Whether the rows of `run` in `table` are only those that a pruning has yet to remove.
fn is_leftover(trace: &Trace, ledger: &Ledger, table: &str, run: i64) -> Result<bool> {
    if !ledger.removing.contains(&run) || ["run", "head", "digest"].contains(&table) {
        return Ok(false);
    }
    // Hashes alone are found by another column than their id, so one could pass for another run's.
    let sql = "SELECT NOT EXISTS (SELECT 1 FROM program_hash WHERE id BETWEEN ?1 AND ?2
               AND subject NOT BETWEEN ?1 AND ?2 AND subject NOT BETWEEN -?2 AND -?1)";
    Ok(trace.connection.query_row(sql, Ids(run).all(), |row| row.get(0))?)
}

/// Indexes must agree with their tables, and b-trees be in order.
pub(super) fn check_structure(trace: &Trace) -> Result<()> {
    let answer: String =
        trace.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    match answer.as_str() {
        "ok" => Ok(()),
        fault => Err(Error::Damaged(format!(
            "the database is corrupt ({})",
            printable(fault.as_bytes())
        ))),
    }
}
