//! Tending to runs whose supervisor was killed, or couldn't store their end.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cerco_enforce_bpf::{Entry, Orphan, Runtime};
use cerco_linux::User;
use cerco_linux::cgroup::Cgroup;
use cerco_recorder::Task;
use cerco_trace::{Fingerprints, Location};
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::recorder::{Recorder, Service};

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
        if let Err(error) = tend_one(orphan, Handover::left_in(&runtime.run_folder(&id))) {
            log::warn!("the last records of run {id} can't be stored yet: {error:#}");
        }
    }
}

fn tend_one(orphan: Orphan, handover: Option<Handover>) -> Result<()> {
    let entry = orphan.entry().clone();
    // Asked first, so that nothing can be added to the ring after the last look at it.
    let alive = entry.is_alive();
    let mut is_done = true;
    // Loading the key would make one, even for a trace that is gone.
    if entry.trace.is_file() {
        // Without the fingerprints, any record might put a secret in the trace.
        let ring = handover.as_ref().and_then(|_| orphan.ring());
        let Handover { state, secrets } = handover.unwrap_or(Handover {
            state: cerco_trace::state_folder(),
            secrets: Fingerprints::of(&[]),
        });
        let location = Location { file: entry.trace.clone(), state, reader: entry.uid };
        let reader = Some(User::with_ids((entry.uid, User::NOBODY.1)));
        let service = Service { entry, location, ring, reader, run: None };
        let mut recorder = Recorder::start()?;
        let begun = recorder.begin(service, Task::Orphan { secrets, alive }, &[]);
        begun.inspect_err(|_| drop(recorder.process.kill()))?;
        is_done = recorder.process.wait()?.success();
    }
    if is_done && !alive { orphan.release() } else { Ok(()) }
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
