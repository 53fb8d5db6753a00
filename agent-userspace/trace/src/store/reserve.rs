//! Disk space that is set aside beside a trace, for when the disk is full.
//!
//! Even deleting rows takes space, in SQLite's log, and the log can be emptied only if the main file
//! can grow by what it holds. So the reserve covers that growth, and a little for the log itself.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::location::companion;
use crate::{Error, Result, store};

/// What is left when the log is empty.
pub(crate) const SMALLEST: u64 = 512 << 10;
const STEP: u64 = 128 << 10;

pub(crate) struct Reserve {
    trace: PathBuf,
    file: PathBuf,
}

impl Reserve {
    pub(crate) fn beside(trace: &Path) -> Self {
        Self { trace: trace.to_owned(), file: companion(trace, "-reserve") }
    }

    /// Makes it large enough for the trace to grow by `bytes`.
    pub(crate) fn cover(&self, connection: &Connection, bytes: u64) -> Result<()> {
        let number = |pragma| connection.query_row(pragma, [], |row| row.get::<_, u32>(0));
        let size = u64::from(number("PRAGMA page_count")?) * u64::from(number("PRAGMA page_size")?);
        let in_log = size.saturating_sub(fs::metadata(&self.trace).map_or(0, |file| file.len()));
        let (needed, held) = ((SMALLEST + in_log + bytes).next_multiple_of(STEP), self.held());
        if held >= needed {
            return Ok(());
        }
        match rustix::fs::fallocate(self.open()?, FallocateFlags::empty(), 0, needed) {
            Err(Errno::NOSPC | Errno::DQUOT) => {
                self.shrink_to(held);
                Err(Error::Full)
            }
            // Not every filesystem can set space aside, and that is no reason not to record.
            _ => Ok(()),
        }
    }

    /// Empties the log, with the space that was set aside for that.
    pub(crate) fn settle(&self, connection: &Connection) {
        self.shrink_to(SMALLEST);
        store::settle(connection);
        if let Err(error) = self.cover(connection, 0) {
            log::debug!("no space is set aside for the trace: {error}");
        }
    }

    /// SQLite maps its index of the log into memory. Where blocks are smaller than pages the index
    /// has holes, and filling one on a full disk would kill the process.
    pub(crate) fn make_room_for_index(&self) {
        let index = fs::metadata(companion(&self.trace, "-shm"));
        let holes = index.map_or(0, |file| file.len().saturating_sub(file.blocks() * 512));
        if holes > 0 {
            self.shrink_to(self.held().saturating_sub(2 * holes).max(SMALLEST / 4));
        }
    }

    pub(crate) fn shrink_to(&self, bytes: u64) {
        if self.held() > bytes
            && let Ok(file) = self.open()
        {
            let _ = file.set_len(bytes);
        }
    }

    fn held(&self) -> u64 {
        fs::metadata(&self.file).map_or(0, |file| file.len().min(file.blocks() * 512))
    }

    /// It holds only zeros, so anyone may read it.
    fn open(&self) -> Result<File> {
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::open(&self.file, flags, Mode::from(0o644));
        Ok(file.map_err(Error::file(&self.file))?.into())
    }
}
