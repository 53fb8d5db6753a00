//! Sharing work between a few threads.

use std::sync::{Mutex, PoisonError};

const MOST_THREADS: usize = 4;
/// With fewer jobs than this, a thread costs more than it gains.
const JOBS_PER_THREAD: usize = 8;

/// Does `work` for each of `jobs`, until one fails.
pub(super) fn each<J: Send, E: Send>(
    jobs: &mut [J],
    work: impl Fn(&mut J) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let helpers = match jobs.len() / JOBS_PER_THREAD {
        0 => 0,
        wanted => wanted.min(
            MOST_THREADS
                .min(rustix::thread::sched_getaffinity(None).map_or(1, |it| it.count() as usize))
                - 1,
        ),
    };
    let state = Mutex::new((jobs.iter_mut(), Ok(())));
    let lock = || state.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || Some(lock()).filter(|state| state.1.is_ok())?.0.next();
    let serve = || {
        while let Some(job) = next() {
            if let Err(error) = work(job) {
                lock().1 = Err(error);
            }
        }
    };
    std::thread::scope(|scope| {
        // Without them the work only takes longer.
        (0..helpers).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, serve)));
        serve();
    });
    state.into_inner().unwrap_or_else(PoisonError::into_inner).1
}
