//! Everything that recording needs a path or a right for.

use std::fs;
use std::path::Path;

use crate::store::reserve::Reserve;
use crate::store::signer::Signer;
use crate::supervisor::Supervisor;
use crate::{Error, Location, Result, Trace, store};

/// A trace, open for one run to be recorded in it. Opening it starts no thread.
///
/// From then on a [`Recorder`](crate::Recorder) needs only descriptors. SQLite still tries two paths
/// by itself, and ignores failure: it opens the folder at its first sync, and stats the file at
/// close. So a seccomp filter must answer those calls with an error, and not kill.
pub struct Store {
    pub(super) trace: Trace,
    /// For the thread that hashes programs.
    pub(super) reader: Trace,
    pub(super) reserve: Reserve,
    pub(super) signer: Box<dyn Signer>,
    pub(super) process: Supervisor,
}

impl Store {
    /// Opens the trace, which is made if need be. A run that starts in it counts as running for as
    /// long as this process lives.
    pub fn open(location: &Location, signer: Box<dyn Signer>) -> Result<Self> {
        Self::at(location, &location.create()?, signer)
    }

    /// Opens a trace that exists, and fails with [`Error::NoTrace`] otherwise.
    pub fn reopen(location: &Location, signer: Box<dyn Signer>) -> Result<Self> {
        Trace::open(&location.file)?;
        location.check()?;
        let file = fs::canonicalize(&location.file).map_err(Error::file(&location.file))?;
        Self::at(location, &file, signer)
    }

    fn at(location: &Location, file: &Path, signer: Box<dyn Signer>) -> Result<Self> {
        let connection = store::open_to_write(location, file, &*signer)?;
        let (reader, reserve) = (Trace::open(file)?, Reserve::beside(file)?);
        // SQLite seeds itself from /dev/urandom when it first needs a salt for its log.
        connection.query_row("SELECT random()", [], |_| Ok(()))?;
        let trace = Trace { connection, sees_processes: false };
        Ok(Self { trace, reader, reserve, signer, process: Supervisor::this_process() })
    }
}
