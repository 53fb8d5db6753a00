//! Moving records from the ring to the trace, on a thread of its own.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use cerco_enforce_bpf::Ring;
use cerco_trace::{Error, Outcome, Recorder, Result, Usage};

use crate::helper::Helper;
use crate::protocol::ToHelper;

/// How long a record can wait in a ring that isn't filling up.
const PATIENCE: Duration = Duration::from_millis(200);

pub(crate) struct Recording(Arc<Mutex<Pipeline>>);

pub(crate) struct Pipeline {
    pub(crate) ring: Ring,
    pub(crate) recorder: Recorder,
    pub(crate) helper: Helper,
}

impl Pipeline {
    /// Stores what the ring holds. After a failure it is all still there, so that a full disk
    /// becomes a full ring, and the kernel counts what is lost.
    pub(crate) fn drain(&mut self) -> Result<()> {
        let Self { ring, recorder, helper } = self;
        let (end, losses) = (ring.end(), helper.ask(ToHelper::Losses)?);
        loop {
            let finished = ring.read(end, |record| {
                recorder.record(record);
                !recorder.is_full()
            });
            if let Some(gap) = finished.then(|| ring.gap(losses)).flatten() {
                recorder.record(gap);
            }
            recorder.commit(&ring.cursor()).inspect_err(|_| ring.rewind())?;
            if ring.mark_stored() {
                helper.ask::<()>(ToHelper::CloseGap)?;
            }
            // Otherwise the ring fills for good, and the kernel refuses what it can't record.
            if recorder.wants_more() {
                ring.free_stored();
            }
            if finished {
                return Ok(());
            }
        }
    }

    /// On a full disk it stores the outcome alone, and the ring keeps the rest for a later command.
    pub(crate) fn seal(&mut self, outcome: Outcome, usage: Usage) -> Result<()> {
        let sealed = self.drain().and_then(|()| self.recorder.finish(outcome, usage));
        if let Err(Error::Full) = sealed {
            self.recorder.keep_outcome(outcome, usage)?;
        }
        sealed
    }
}

impl Recording {
    pub(crate) fn start(pipeline: Pipeline) -> Self {
        let wait = pipeline.ring.waiter();
        let pipeline = Arc::new(Mutex::new(pipeline));
        let weak = Arc::downgrade(&pipeline);
        std::thread::spawn(move || {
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

    pub(crate) fn lock(&self) -> MutexGuard<'_, Pipeline> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
