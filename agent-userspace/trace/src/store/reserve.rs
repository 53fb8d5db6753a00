//! Disk space that is set aside beside a trace, for when the disk is full.
//!
//! Even deleting rows takes space, in SQLite's log, and the log can be emptied only if the main file
//! can grow by what it holds. So the reserve covers that growth, and a little for the log itself.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::Connection;
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use super::locks;
use crate::location::companion;
use crate::{Error, Result};

/// What is left when the log is empty.
pub(crate) const SMALLEST: u64 = 512 << 10;
const STEP: u64 = 128 << 10;

/// Holds its files open, so that it needs no path later.
pub(crate) struct Reserve {
    /// With `O_PATH`: closing any other descriptor would drop SQLite's locks on the file.
    trace: File,
    file: File,
}

impl Reserve {
    pub(crate) fn beside(trace: &Path) -> Result<Self> {
        let file = open(&companion(trace, "-reserve"), OFlags::WRONLY | OFlags::CREATE)?;
        Ok(Self { trace: open(trace, OFlags::PATH)?, file })
    }

    /// Makes it large enough for the trace to grow by `bytes`.
    pub(crate) fn cover(&self, connection: &Connection, bytes: u64) -> Result<()> {
        let number = |pragma| connection.query_row(pragma, [], |row| row.get::<_, u32>(0));
        let size = u64::from(number("PRAGMA page_count")?) * u64::from(number("PRAGMA page_size")?);
        let in_log = size.saturating_sub(self.trace.metadata().map_or(0, |file| file.len()));
        let (needed, held) = ((SMALLEST + in_log + bytes).next_multiple_of(STEP), held(&self.file));
        if held >= needed {
            return Ok(());
        }
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, needed) {
            Err(Errno::NOSPC | Errno::DQUOT) => {
                self.shrink_to(held);
                Err(Error::Full)
            }
            // Not every filesystem can set space aside, and that is no reason not to record.
            _ => Ok(()),
        }
    }

    /// Empties the log, with the space that was set aside for that.
    pub(crate) fn empty_log(&self, connection: &Connection) {
        self.shrink_to(SMALLEST);
        locks::empty_log(connection);
        if let Err(error) = self.cover(connection, 0) {
            log::debug!("no space is set aside for the trace: {error}");
        }
    }

    pub(crate) fn shrink_to(&self, bytes: u64) {
        shrink(&self.file, bytes);
    }
}

/// SQLite maps its index of the log into memory. Where blocks are smaller than pages the index
/// has holes, and filling one on a full disk would kill the process.
pub(crate) fn make_room_for_index(trace: &Path) {
    let index = fs::metadata(companion(trace, "-shm"));
    let holes = index.map_or(0, |file| file.len().saturating_sub(file.blocks() * 512));
    if holes > 0
        && let Ok(reserve) = open(&companion(trace, "-reserve"), OFlags::WRONLY)
    {
        shrink(&reserve, held(&reserve).saturating_sub(2 * holes).max(SMALLEST / 4));
    }
}

fn shrink(reserve: &File, bytes: u64) {
    if held(reserve) > bytes {
        let _ = reserve.set_len(bytes);
    }
}

fn held(reserve: &File) -> u64 {
    reserve.metadata().map_or(0, |file| file.len().min(file.blocks() * 512))
}

/// A reserve holds only zeros, so anyone may read a new one.
fn open(path: &Path, flags: OFlags) -> Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::from(0o644)).map_err(Error::file(path))?.into())
}
