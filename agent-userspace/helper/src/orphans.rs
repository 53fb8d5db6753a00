//! Tending to runs whose supervisor was killed, or couldn't store their end.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cerco_enforce_bpf::{Entry, Orphan, RingSource, Runtime};
use cerco_linux::cgroup::Cgroup;
use cerco_linux::{User, is_root};
use cerco_recorder::Task;
use cerco_trace::{Fingerprints, Location};
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::recorder::{Recorder, Service};

const HANDOVER: &str = "handover.json";

/// What it takes to go on recording a run. Only the helper's user can read it.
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
/// stay under their rules. Only the owner of `runtime` can do any of it.
pub fn tend(runtime: &Runtime) {
    tend_those(runtime, |_| true);
}

/// The same, for those that are the caller's.
pub(crate) fn tend_for(runtime: &Runtime, caller: &Caller) {
    tend_those(runtime, |entry| caller.owns(entry));
}

fn tend_those(runtime: &Runtime, is_wanted: impl Fn(&Entry) -> bool) {
    let mut orphans = Orphan::claim_all(runtime).unwrap_or_default();
    orphans.retain(|orphan| is_wanted(orphan.entry()));
    for orphan in orphans {
        let id = orphan.entry().id.clone();
        if let Err(error) = tend_one(orphan, runtime) {
            log::warn!("the last records of run {id} can't be stored yet: {error:#}");
        }
    }
}

fn tend_one(orphan: Orphan, runtime: &Runtime) -> Result<()> {
    // Asked first, so that nothing can be added to the ring after the last look at it.
    let alive = orphan.entry().is_alive();
    let is_done = save(runtime, orphan.entry().clone(), || orphan.ring(), alive)?;
    if is_done && !alive { orphan.release() } else { Ok(()) }
}

/// Stores what a run's ring holds, and seals the run unless it is `alive`. False if that is worth
/// another try.
pub(crate) fn save(
    runtime: &Runtime,
    entry: Entry,
    ring: impl FnOnce() -> Option<Arc<dyn RingSource>>,
    alive: bool,
) -> Result<bool> {
    // Loading the key would make one, even for a trace that is gone.
    if !entry.trace.is_file() {
        return Ok(true);
    }
    let handover = Handover::left_in(&runtime.run_folder(&entry.id));
    // Without the fingerprints, any record might put a secret in the trace.
    let ring = handover.as_ref().and_then(|_| ring());
    // A user's own key is beside their runs.
    let usual = || if is_root() { cerco_trace::state_folder() } else { runtime.folder().into() };
    let Handover { state, secrets } =
        handover.unwrap_or_else(|| Handover { state: usual(), secrets: Fingerprints::of(&[]) });
    let location = Location { file: entry.trace.clone(), state, reader: entry.uid };
    let reader = Some(User::with_ids((entry.uid, User::NOBODY.1)));
    let service = Service { entry, location, ring, reader, run: None };
    let mut recorder = Recorder::start()?;
    let begun = recorder.begin(service, Task::Orphan { secrets, alive }, &[]);
    begun.inspect_err(|_| drop(recorder.process.kill()))?;
    Ok(recorder.process.wait()?.success())
}

/// Ends the processes of the run `id`, if it is the caller's.
pub(crate) fn stop(runtime: &Runtime, id: &str, caller: &Caller) -> Result<()> {
    // One that had none left has been tended since the caller looked.
    let Some(entry) = runtime.entries().into_iter().find(|entry| entry.id == id) else {
        return Ok(());
    };
    ensure!(caller.owns(&entry), "run {id} is another user's");
    let cgroup =
        Cgroup::open(&entry.cgroup).with_context(|| format!("run {id} has no processes left"))?;
    cgroup.kill().map(|_| tend_for(runtime, caller))
}
