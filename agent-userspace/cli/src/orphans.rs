//! Tending to runs whose supervisor was killed, or couldn't store their end.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cerco_guard::{Orphan, Runtime};
use cerco_trace::{
    Error, Fingerprints, Key, Location, Outcome, Parts, Recorder, Store, Trace, Usage,
};
use serde::{Deserialize, Serialize};

use crate::messages::say;
use crate::supervisor::drain;

const HANDOVER: &str = "handover.json";

/// What it takes to go on recording a run. Only root can read it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Handover {
    /// The folder of the key that signs its trace.
    pub(crate) state: PathBuf,
    pub(crate) secrets: Fingerprints,
}

impl Handover {
    pub(crate) fn leave_in(&self, folder: &Path) -> Result<()> {
        let path = folder.join(HANDOVER);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        Ok(file.write_all(&serde_json::to_vec(self)?)?)
    }

    fn left_in(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(HANDOVER)).ok()?).ok()
    }
}

/// Saves what each orphan's ring holds, and cleans up after those with no processes left. The rest
/// stay under their rules. Only root can do any of it.
pub(crate) fn tend() {
    if !crate::elevate::is_root() {
        return;
    }
    let runtime = Runtime::find();
    for orphan in Orphan::claim_all(&runtime).unwrap_or_default() {
        let id = orphan.entry().id.clone();
        if let Err(error) = tend_one(orphan, Handover::left_in(&runtime.run_folder(&id))) {
            say!("the last records of run {id} can't be stored yet: {error:#}");
        }
    }
}

fn tend_one(orphan: Orphan, handover: Option<Handover>) -> Result<()> {
    // Asked first, so that nothing can be added to the ring after the last look at it.
    let alive = orphan.entry().is_alive();
    match save(&orphan, handover, alive) {
        // It died before it was recorded or after it was sealed, or it is gone from its trace.
        Ok(())
        | Err(Error::NoTrace(_) | Error::NoRuns | Error::NoSuchRun(_) | Error::Sealed(_)) => {}
        Err(error) if alive || error.may_pass() => return Err(error.into()),
        // Waiting wouldn't help. Its trace, if it can be read, shows it as interrupted and open.
        Err(error) => say!("the last records of run {} are lost: {error}", orphan.entry().id),
    }
    if alive { Ok(()) } else { orphan.release() }
}

fn save(orphan: &Orphan, handover: Option<Handover>, alive: bool) -> cerco_trace::Result<()> {
    let entry = orphan.entry();
    let mut location = Location::find(Some(entry.trace.clone()));
    // Without the fingerprints, any record might put a secret in the trace.
    let may_read = handover.is_some();
    let secrets = handover.map_or(Fingerprints::of(&[]), |handover| {
        location.state = handover.state;
        handover.secrets
    });
    // Loading the key would make one, even for a trace that is gone.
    Trace::open(&location.file)?.run(&entry.id)?;
    let store = Store::reopen(&location, Box::new(Key::load(&location.state)?))?;
    let parts = Parts::local(&location, cerco_review::summarizer());
    let (mut recorder, cursor) = Recorder::resume(store, &entry.id, secrets, parts)?;
    match may_read.then(|| orphan.ring(&cursor)).flatten() {
        Some(mut ring) => drain(&mut ring, &mut recorder)?,
        // The build that started it may yet come by.
        None if alive => {}
        None => recorder.record_uncounted_gap(),
    }
    if alive { Ok(()) } else { recorder.finish(Outcome::Interrupted, Usage::default()) }
}
