//! Threads of ours that are under a Landlock ruleset which a process of the run took on.
//!
//! A worker acts for its caller, and would act outside the caller's ruleset. So the last step is
//! left to one of these threads, and the kernel judges it by the very same rules.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use rustix::io::Errno;
use rustix::thread::futex;

use crate::credentials::Rights;
use crate::errno::{Result, checked};
use crate::wake::wake_signal;

const DONE: u32 = u32::MAX;
const MAX_IDLE: usize = 2;
const KCMP_FILE: i32 = 0;

pub(crate) struct Domain {
    pub(crate) number: u64,
    outer: Option<Arc<Domain>>,
    ruleset: Arc<OwnedFd>,
    /// The threads end when this is dropped.
    jobs: Sender<Job>,
}

type Work<'a> = Box<dyn FnOnce(&Rights) + Send + 'a>;

struct Job {
    work: Option<Work<'static>>,
    /// 0, then the id of the thread that has taken it, then [`DONE`].
    state: Arc<AtomicU32>,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.work = None;
        self.state.store(DONE, SeqCst);
        let _ = futex::wake(&self.state, futex::Flags::PRIVATE, 1);
    }
}

struct Queue {
    jobs: Mutex<Receiver<Job>>,
    idle: AtomicUsize,
}

impl Domain {
    /// `outer`, with `ruleset` as it stands now on top.
    pub(crate) fn new(
        number: u64,
        outer: Option<Arc<Self>>,
        ruleset: Arc<OwnedFd>,
    ) -> Result<Self> {
        let (jobs, received) = mpsc::channel();
        let start = || {
            let queue = Arc::new(Queue { jobs: received.into(), idle: 0.into() });
            thread::scope(|scope| {
                let first = thread::Builder::new().spawn_scoped(scope, || {
                    rustix::thread::set_no_new_privs(true)?;
                    // SAFETY: the call takes a descriptor and no memory.
                    checked(unsafe {
                        libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
                    })?;
                    queue.add_thread()
                });
                first.map_err(|_| Errno::NOMEM)?.join().unwrap_or(Err(Errno::IO))
            })
        };
        match &outer {
            Some(outer) => outer.run(|_| start()),
            None => start(),
        }?;
        Ok(Self { number, outer, ruleset, jobs })
    }

    /// Whether this is `other`, or was made inside it.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.number == other.number || self.outer.as_ref().is_some_and(|it| it.is_within(other))
    }

    /// Whether this is what `ruleset` makes of `outer`.
    pub(crate) fn is_made_of(&self, outer: Option<&Self>, ruleset: &OwnedFd) -> bool {
        let (us, files) = (std::process::id(), [&*self.ruleset, ruleset].map(AsRawFd::as_raw_fd));
        self.outer.as_ref().map(|it| it.number) == outer.map(|it| it.number)
            // SAFETY: the call takes numbers.
            && unsafe { libc::syscall(libc::SYS_kcmp, us, us, KCMP_FILE, files[0], files[1]) } == 0
    }

    /// Waits while one of the threads does `work`, and passes any interruption on to it.
    pub(crate) fn run<T: Send>(&self, work: impl FnOnce(&Rights) -> Result<T> + Send) -> Result<T> {
        let (mut result, state) = (None, Arc::new(AtomicU32::new(0)));
        let work: Work<'_> = Box::new(|rights| result = Some(work(rights)));
        // SAFETY: only the lifetime changes, and the job has been dropped before this returns.
        let work: Work<'static> = unsafe { std::mem::transmute(work) };
        let _ = self.jobs.send(Job { work: Some(work), state: Arc::clone(&state) });
        loop {
            let seen = state.load(SeqCst);
            if seen == DONE {
                return result.unwrap_or(Err(Errno::IO));
            }
            if futex::wait(&state, futex::Flags::PRIVATE, seen, None) == Err(Errno::INTR) {
                let (us, thread) = (std::process::id(), state.load(SeqCst));
                // SAFETY: the call takes numbers, and refuses those that name no thread of ours.
                unsafe { libc::syscall(libc::SYS_tgkill, us, thread, wake_signal()) };
            }
        }
    }
}

impl Queue {
    /// The new thread is in the domain of the one that calls this.
    fn add_thread(self: &Arc<Self>) -> Result<()> {
        let queue = Arc::clone(self);
        self.idle.fetch_add(1, SeqCst);
        let added = thread::Builder::new().name("landlocked".into()).spawn(move || queue.serve());
        added.map(drop).map_err(|_| {
            self.idle.fetch_sub(1, SeqCst);
            Errno::NOMEM
        })
    }

    fn serve(self: Arc<Self>) {
        let Ok(rights) = Rights::new() else { return };
        let next = || self.jobs.lock().unwrap_or_else(PoisonError::into_inner).recv();
        while let Ok(mut job) = next() {
            // The job may block until a later one is done.
            if self.idle.fetch_sub(1, SeqCst) == 1 {
                let _ = self.add_thread();
            }
            job.state.store(rustix::thread::gettid().as_raw_pid() as u32, SeqCst);
            if let Some(work) = job.work.take() {
                work(&rights);
            }
            let one_more = |idle| (idle < MAX_IDLE).then_some(idle + 1);
            if self.idle.fetch_update(SeqCst, SeqCst, one_more).is_err() {
                return;
            }
        }
    }
}
