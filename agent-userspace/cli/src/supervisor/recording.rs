//! Moving records from the ring to the trace, on a thread of its own.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use cerco_guard::Ring;
use cerco_policy::{Effect, Policy};
use cerco_trace::{Error, Outcome, PolicyVersion, Recorder, Result, Rule, Usage};

/// How long a record can wait in a ring that isn't filling up.
const PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct Recording(Arc<Mutex<Pipeline>>);

pub(super) struct Pipeline {
    ring: Ring,
    pub(super) recorder: Recorder,
}

/// Stores what the ring holds. After a failure it is all still there, so that a full disk becomes a
/// full ring, and the kernel counts what is lost.
pub(crate) fn drain(ring: &mut Ring, recorder: &mut Recorder) -> Result<()> {
    let end = ring.end();
    loop {
        let finished = ring.read(end, |record| {
            recorder.record(record);
            !recorder.is_full()
        });
        recorder.commit(&ring.cursor()).inspect_err(|_| ring.rewind())?;
        ring.mark_stored();
        // Otherwise the ring fills for good, and the kernel refuses what it can't record.
        if recorder.wants_more() {
            ring.free_stored();
        }
        if finished {
            return Ok(());
        }
    }
}

impl Pipeline {
    pub(super) fn drain(&mut self) -> Result<()> {
        drain(&mut self.ring, &mut self.recorder)
    }

    /// On a full disk it stores the outcome alone, and the ring keeps the rest for a later command.
    pub(super) fn seal(&mut self, outcome: Outcome, usage: Usage) -> Result<()> {
        let sealed = self.drain().and_then(|()| self.recorder.finish(outcome, usage));
        if let Err(Error::Full) = sealed {
            self.recorder.keep_outcome(outcome, usage)?;
        }
        sealed
    }
}

impl Recording {
    pub(super) fn start(ring: Ring, recorder: Recorder) -> Self {
        let wait = ring.waiter();
        let pipeline = Arc::new(Mutex::new(Pipeline { ring, recorder }));
        let weak = Arc::downgrade(&pipeline);
        std::thread::spawn(move || {
            // Here it doesn't hold up the command's start.
            cerco_guard::trim_heap();
            while let Some(recording) = (wait(PATIENCE), Weak::upgrade(&weak)).1.map(Self) {
                let result = recording.lock().drain();
                if let Err(error) = result {
                    log::debug!("can't store events yet: {error}");
                    drop(recording);
                    std::thread::sleep(PATIENCE);
                }
            }
        });
        Self(pipeline)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Pipeline> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A policy as the trace keeps it.
pub(super) fn describe(policy: &Policy, version: u32, author: &str, change: &str) -> PolicyVersion {
    let rule = |rule: &cerco_policy::Rule| Rule {
        id: rule.id.clone(),
        forbid: rule.effect == Effect::Forbid,
        reason: rule.reason.clone(),
        severity: rule.severity,
        text: rule.text.clone(),
        ..Rule::default()
    };
    PolicyVersion {
        version,
        author: author.to_owned(),
        change: change.to_owned(),
        text: policy.text().to_owned(),
        rules: policy.rules().iter().map(rule).collect(),
        rule_sets: policy.rule_sets().to_vec(),
        marks: policy.marks().to_vec(),
    }
}
