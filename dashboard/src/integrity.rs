//! Verifies the trace in the background, so that no page waits for it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cerco_trace::{Check, Integrity, Location, Run, Trace, Verification};
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

/// A changed trace is verified again after this many times the CPU time that it last took.
const REST: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_secs(2);

/// What is known of a run's integrity.
#[derive(Clone, Default, Serialize)]
pub(crate) struct RunVerification {
    /// As `cerco verify` has it. None until it is known.
    pub(crate) integrity: Option<Integrity>,
    /// What is wrong, or why it couldn't be verified.
    pub(crate) note: Option<String>,
    pub(crate) checked: Option<Timestamp>,
}

impl RunVerification {
    pub(crate) fn is_pending(&self) -> bool {
        self.checked.is_none()
    }

    pub(crate) fn is_tampered(&self) -> bool {
        self.integrity == Some(Integrity::Tampered)
    }
}

#[derive(Default)]
struct State {
    runs: HashMap<String, RunVerification>,
    /// What holds for every run, if the trace as a whole is at fault.
    overall: Option<RunVerification>,
    busy: bool,
    /// How the files were when all runs were last verified, and when to do that again.
    whole: Option<(Stamp, Instant)>,
}

/// The change times of the trace and its log, which no writer can set back.
type Stamp = [Option<(i64, i64)>; 2];

pub(crate) struct Verifier {
    location: Location,
    state: Arc<Mutex<State>>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Verifier {
    pub(crate) fn new(location: Location) -> Self {
        Self { location, state: Arc::default() }
    }

    /// What is known of each run now. It starts whatever verifying is due.
    pub(crate) fn results(&self, runs: &[Run]) -> Vec<RunVerification> {
        let mut state = lock(&self.state);
        let known = |run: &Run| {
            let is_current = |it: &&RunVerification| match it.integrity {
                Some(Integrity::Running) => run.ended.is_none(),
                _ => true,
            };
            let own = state.runs.get(&run.id).filter(is_current);
            state.overall.as_ref().or(own).cloned().unwrap_or_default()
        };
        let results: Vec<RunVerification> = runs.iter().map(known).collect();
        let pending = runs.iter().zip(&results).filter(|(_, it)| it.is_pending());
        let mut wanted: Vec<String> = pending.map(|(run, _)| run.id.clone()).collect();
        let stamp = self.stamp();
        let whole_is_due =
            state.whole.is_none_or(|(was, due)| was != stamp && due < Instant::now());
        if !state.busy && (whole_is_due || !wanted.is_empty()) {
            if whole_is_due {
                wanted.clear();
            }
            let (location, shared) = (self.location.clone(), self.state.clone());
            let started = std::thread::Builder::new().spawn(move || {
                // On Linux this slows only the calling thread.
                let _ = rustix::process::nice(10);
                let result = verify(&location, wanted.clone());
                let mut state = lock(&shared);
                let failed = result.is_err();
                state.take_in(result, &wanted);
                if whole_is_due || failed {
                    let used = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
                    let due = Instant::now() + SHORTEST_REST.max(used.unwrap_or_default() * REST);
                    state.whole = Some((if failed { Stamp::default() } else { stamp }, due));
                }
                state.busy = false;
            });
            state.busy = started.is_ok();
        }
        results
    }

    pub(crate) fn result(&self, run: &Run) -> RunVerification {
        self.results(std::slice::from_ref(run)).pop().unwrap_or_default()
    }

    fn stamp(&self) -> Stamp {
        let file = self.location.file.canonicalize().unwrap_or_default();
        let [trace, log, ..] = Location::files(&file);
        [trace, log].map(|path| path.metadata().ok().map(|it| (it.ctime(), it.ctime_nsec())))
    }
}

/// With no runs named, it verifies all.
fn verify(location: &Location, runs: Vec<String>) -> cerco_trace::Result<Verification> {
    let trace = Trace::open(&location.file)?;
    let check = Check { runs, key: trace.host_key(location), ..Check::default() };
    trace.verify(&check, &mut |_, _| {})
}

impl State {
    fn take_in(&mut self, result: cerco_trace::Result<Verification>, wanted: &[String]) {
        let checked = Some(Timestamp::now());
        let outcome = |integrity, note| RunVerification { integrity, note, checked };
        let verification = match result {
            Ok(verification) => verification,
            Err(error) => return self.overall = Some(outcome(None, Some(error.to_string()))),
        };
        self.overall = verification.problem.map(|it| outcome(Some(Integrity::Tampered), Some(it)));
        for id in wanted {
            let note = "the ledger doesn't list it".to_owned();
            self.runs.insert(id.clone(), outcome(Some(Integrity::Tampered), Some(note)));
        }
        for run in verification.runs {
            self.runs.insert(run.run, outcome(Some(run.integrity), run.note));
        }
    }
}
