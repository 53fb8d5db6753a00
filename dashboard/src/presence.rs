//! Makes a person present at their runs while a page keeps asking for the questions.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cerco_linux::User;
use cerco_supervisor::{Asked, Watcher};
use cerco_trace::Traces;

use crate::failure::{Failure, Result};

/// A page asks every second.
const IDLE: Duration = Duration::from_secs(3);

/// The watcher, and when it was last used.
#[derive(Clone, Default)]
pub(crate) struct Presence(Arc<Mutex<Option<(Watcher, Instant)>>>);

impl Presence {
    fn state(&self) -> MutexGuard<'_, Option<(Watcher, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The open questions of the runs in `traces`. It can block for a second.
    pub(crate) fn questions(&self, traces: &Traces) -> Result<Vec<Asked>> {
        let mut state = self.state();
        let mut watcher = match state.take() {
            Some((watcher, _)) => watcher,
            None => {
                let watcher = User::caller().and_then(|user| Watcher::of_all(traces, &user));
                let watcher = watcher.map_err(|error| Failure::internal(format!("{error:#}")))?;
                self.clone().leave_when_idle();
                watcher
            }
        };
        let questions = watcher.look().map_err(Failure::internal);
        *state = Some((watcher, Instant::now()));
        questions
    }

    fn leave_when_idle(self) {
        std::thread::spawn(move || {
            while self.state().take_if(|(_, used)| used.elapsed() > IDLE).is_none() {
                std::thread::sleep(IDLE / 6);
            }
        });
    }
}
