//! Tending to runs whose supervisor was killed.

use anyhow::Result;
use cerco_guard::{Orphan, Runtime};
use cerco_trace::{Error, Location, Outcome, Recorder, Usage};

use crate::messages::say;
use crate::supervisor::drain;

/// Saves what each orphan's ring holds, and cleans up after those with no processes left. The rest
/// stay under their rules. Only root can do any of it.
pub(crate) fn tend() {
    if !crate::elevate::is_root() {
        return;
    }
    for orphan in Orphan::claim_all(&Runtime::find()).unwrap_or_default() {
        let id = orphan.entry().id.clone();
        if let Err(error) = tend_one(orphan) {
            say!("run {id} was interrupted, and can't be tidied yet: {error:#}");
        }
    }
}

fn tend_one(orphan: Orphan) -> Result<()> {
    // Asked first, so that nothing can be added to the ring after the last look at it.
    let alive = orphan.is_alive();
    let entry = orphan.entry();
    match Recorder::resume(&Location::find(Some(entry.trace.clone())), &entry.id) {
        Ok((mut recorder, cursor)) => {
            if let Some(mut ring) = orphan.ring(&cursor) {
                drain(&mut ring, &mut recorder)?;
            }
            if !alive {
                recorder.finish(Outcome::Interrupted, Usage::default())?;
            }
        }
        // It died before it was recorded or after it was sealed, or its trace is gone.
        Err(
            Error::NoTrace(_)
            | Error::NoRuns
            | Error::NoSuchRun(_)
            | Error::NotATrace(_)
            | Error::Sealed(_),
        ) => {}
        Err(error) => return Err(error.into()),
    }
    if alive { Ok(()) } else { orphan.release() }
}
