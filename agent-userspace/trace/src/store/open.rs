//! Connections, and the format version.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::locks::{PATIENCE, begin, retry};
use super::signer::Signer;
use super::{ledger, reserve};
use crate::location::{companion, share_companions};
use crate::{Error, Location, Result};

/// The script at index N turns format N into format N + 1. A released script never changes.
pub(crate) const MIGRATIONS: [&str; 2] = [include_str!("format1.sql"), include_str!("format2.sql")];

/// "cerc", in the file's header.
const APPLICATION_ID: i64 = 0x6365_7263;

/// Opens the trace at `location` to write it, filling or migrating it if need be. `file` is its
/// path without links.
pub(crate) fn open_to_write(
    location: &Location,
    file: &Path,
    key: &dyn Signer,
) -> Result<Connection> {
    reserve::make_room_for_index(file);
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
        | OpenFlags::SQLITE_OPEN_NO_MUTEX
        | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let connection = Connection::open_with_flags(file, flags)?;
    configure(&connection)?;
    if retry(PATIENCE, || format(&connection, file))? < MIGRATIONS.len() {
        // There is nothing yet to lose in a new file, and syncing it would hold up the run.
        let new = format(&connection, file)? == 0;
        connection.pragma_update(None, "synchronous", !new)?;
        retry(PATIENCE, || {
            let modes = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL";
            Ok(connection.execute_batch(modes)?)
        })?;
        migrate(&connection, file, key)?;
    }
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 33554432; PRAGMA temp_store = MEMORY",
    )?;
    if ledger::anchor(&connection)?.key != key.public() {
        return Err(Error::OtherKey(location.state.clone()));
    }
    share_companions(file)?;
    Ok(connection)
}

/// Opens a trace to read it. That needs no right to write it or its folder.
pub(crate) fn open_to_read(file: &Path) -> Result<Connection> {
    let real = match fs::canonicalize(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(Error::NoTrace(file.into()));
        }
        found => found.map_err(Error::file(file))?,
    };
    if !real.is_file() {
        return Err(Error::NotATrace(file.into()));
    }
    rustix::fs::access(&real, rustix::fs::Access::READ_OK).map_err(Error::file(file))?;
    // Recorders leave their log in place, so a trace without one is a copy that nobody writes.
    // SQLite would insist on making a log for it.
    let log = fs::metadata(companion(&real, "-wal"));
    let immutable = u8::from(log.is_err());
    // With an empty log the index is only made anew, but that can take a block more than it frees.
    let is_full = || rustix::fs::statvfs(&real).is_ok_and(|disk| disk.f_bavail < 16);
    if log.is_ok_and(|log| log.len() > 0 || is_full()) {
        reserve::make_room_for_index(&real);
    }
    let path: String =
        real.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_NO_MUTEX
        | OpenFlags::SQLITE_OPEN_URI;
    let connection =
        Connection::open_with_flags(format!("file:{path}?immutable={immutable}"), flags)?;
    configure(&connection)?;
    match retry(PATIENCE, || format(&connection, file))? {
        0 => Err(Error::NoTrace(file.into())),
        found => show_as_current(&connection, found).map(|()| connection),
    }
}

/// Gives this connection what later formats add, in memory. Those tables and views come before the
/// file's own, so an old file reads as a new one and stays as it is.
fn show_as_current(connection: &Connection, format: usize) -> Result<()> {
    for script in &MIGRATIONS[format..] {
        let kept = Vec::from_iter(script.lines().filter(|line| !line.starts_with("DROP ")));
        let script = kept
            .join("\n")
            .replace("CREATE TABLE", "CREATE TEMP TABLE")
            .replace("CREATE VIEW", "CREATE TEMP VIEW");
        connection.execute_batch(&format!("PRAGMA temp_store = MEMORY; {script}"))?;
    }
    Ok(())
}

fn configure(connection: &Connection) -> Result<()> {
    connection.busy_timeout(PATIENCE)?;
    connection.set_prepared_statement_cache_capacity(48);
    // Readers without write access can't make the log and its index, so these must stay.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    Ok(())
}

/// The file's format version, or 0 if it is empty.
fn format(connection: &Connection, file: &Path) -> Result<usize> {
    let header = connection.query_row(
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i64, i64, bool)>::try_from(row),
    );
    match header {
        Ok((0, 0, false)) => Ok(0),
        Ok((APPLICATION_ID, version, _)) if version > MIGRATIONS.len() as i64 => {
            Err(Error::NewerFormat(version))
        }
        Ok((APPLICATION_ID, version @ 1.., _)) => Ok(version as usize),
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            Err(error.into())
        }
        _ => Err(Error::NotATrace(file.into())),
    }
}

fn migrate(connection: &Connection, file: &Path, key: &dyn Signer) -> Result<()> {
    let transaction = begin(connection, PATIENCE)?;
    // Another process may have got here first.
    let found = format(connection, file)?;
    for script in &MIGRATIONS[found..] {
        connection.execute_batch(script)?;
    }
    if found == 0 {
        ledger::create(connection, key)?;
    }
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    connection.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    Ok(transaction.commit()?)
}
