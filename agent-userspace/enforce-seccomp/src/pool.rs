//! The threads that answer stopped calls.
//!
//! One worker is the fastest arrangement, since the kernel wakes every thread that waits on the
//! listener. So a monitor adds workers only while calls queue up or block, and they leave when they
//! are no longer needed. The monitor also interrupts a blocked call once its caller has a signal.

use std::cell::OnceCell;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::thread::JoinHandleExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use cerco_core::Builtin;
use cerco_core::event::Decision;
use cerco_linux::procfs::MONITOR;
use rustix::io::Errno;

use crate::caller::{Call, Sandbox, Threads};
use crate::calls::{self, Reply};
use crate::credentials::Rights;
use crate::errno::{RESTART, Result};
use crate::listener::Listener;
use crate::run::Run;
use crate::tracing::orders::Order;
use crate::tracing::tracer;
use crate::wake::{block_other_signals, catch_wake_signal, wake_signal};
use crate::{asking, confine, procfs};

/// How long a call can wait behind a busy worker.
const TICK: Duration = Duration::from_millis(2);
/// How long a signal can wait behind a blocked call.
const SIGNAL_DELAY: Duration = Duration::from_millis(20);
/// How long stopping waits for a worker that is stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(1);
/// The most calls that can block at once. More wait their turn.
const MAX_WORKERS: usize = 4096;
/// A worker leaves after this many calls in a row at whose end another worker was free.
const SURPLUS_CALLS: u32 = 16;

pub(crate) struct Pool {
    run: Arc<Run>,
    listener: Arc<Listener>,
    stop: Arc<AtomicBool>,
    /// Workers that are waiting for a call, or about to.
    free: AtomicUsize,
    received: AtomicU64,
    monitor: Thread,
    monitor_asleep: AtomicBool,
}

/// Stops the pool when dropped.
pub(crate) struct Handle {
    stop: Arc<AtomicBool>,
    channel: Arc<UnixStream>,
    monitor: Option<JoinHandle<()>>,
    run: Arc<Run>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        let _ = self.channel.shutdown(Shutdown::Both);
        if let Some(monitor) = self.monitor.take() {
            monitor.thread().unpark();
            let _ = monitor.join();
        }
        if let Some(tree) = self.run.tree().filter(|tree| tree.has_started()) {
            tree.orders.give(Order::End);
        }
    }
}

/// The call that a worker is carrying out.
#[derive(Clone, Copy)]
struct Task {
    id: u64,
    tid: u32,
    since: Instant,
    interrupted: bool,
}

/// A worker's task, where the monitor can see it.
#[derive(Default)]
struct Current(Mutex<Option<Task>>);

impl Current {
    fn task(&self) -> MutexGuard<'_, Option<Task>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Worker {
    thread: JoinHandle<()>,
    current: Arc<Current>,
}

impl Worker {
    fn wake(&self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_kill(self.thread.as_pthread_t(), wake_signal()) };
    }
}

impl Pool {
    pub(crate) fn start(run: Arc<Run>, channel: UnixStream) -> io::Result<Handle> {
        catch_wake_signal()?;
        let (stop, channel) = (Arc::new(AtomicBool::new(false)), Arc::new(channel));
        let mut handle = Handle {
            stop: stop.clone(),
            channel: channel.clone(),
            monitor: None,
            run: run.clone(),
        };
        handle.monitor = Some(thread::Builder::new().name(MONITOR.into()).spawn(move || {
            block_other_signals();
            match Self::adopt(run, &channel, stop) {
                Ok(pool) => pool.monitor(),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => log::error!(
                    "can't take over the command's system calls: {error}; an AppArmor or SELinux profile must let cerco trace its own children"
                ),
            }
            let _ = channel.shutdown(Shutdown::Both);
        })?);
        Ok(handle)
    }

    fn adopt(run: Arc<Run>, channel: &UnixStream, stop: Arc<AtomicBool>) -> io::Result<Arc<Self>> {
        let (listener, child) = confine::accept(channel)?;
        let listener = Arc::new(listener);
        run.identity.learn(child)?;
        // The child has its own limit by now.
        cerco_linux::role::allow_all_descriptors()?;
        // Better to fail the start than to leave its first call unanswered.
        thread::spawn(|| Rights::new().map(drop)).join().unwrap_or(Err(Errno::IO))?;
        if let Some(tree) = run.tree() {
            tracer::start(Arc::clone(&run), tree, &listener, child)?;
        }
        confine::release(channel)?;
        Ok(Arc::new(Self {
            run,
            listener,
            stop,
            free: AtomicUsize::new(0),
            received: AtomicU64::new(0),
            monitor: thread::current(),
            monitor_asleep: AtomicBool::new(false),
        }))
    }

    fn monitor(self: Arc<Self>) {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let mut workers: Vec<Worker> = Vec::new();
        let (mut seen, mut last_look) = (0, Instant::now());
        while !self.stop.load(SeqCst) {
            workers.retain(|worker| !worker.thread.is_finished());
            let is_stuck = |task: Task| task.since.elapsed() >= TICK;
            let stuck = workers.iter().filter(|w| w.current.task().is_some_and(is_stuck)).count();
            let moving = workers.len() - stuck;
            if self.free.load(SeqCst) == 0
                && workers.len() < MAX_WORKERS
                && (moving == 0 || moving < cpus && self.listener.has_backlog())
            {
                workers.extend(self.add_worker());
            }
            if last_look.elapsed() >= SIGNAL_DELAY {
                workers.iter().for_each(|worker| self.relay_signal(worker));
                last_look = Instant::now();
            }
            let received = self.received.load(SeqCst);
            let quiet = std::mem::replace(&mut seen, received) == received;
            self.monitor_asleep.store(quiet, SeqCst);
            let free = self.free.load(SeqCst);
            if !quiet || free == 0 || self.received.load(SeqCst) != seen {
                self.monitor_asleep.store(false, SeqCst);
                thread::park_timeout(TICK);
            } else if free < workers.len() {
                thread::park_timeout(SIGNAL_DELAY);
            } else {
                thread::park();
            }
        }
        let deadline = Instant::now() + PATIENCE;
        while !workers.is_empty() && Instant::now() < deadline {
            workers.iter().for_each(Worker::wake);
            thread::sleep(Duration::from_micros(200));
            workers.retain(|worker| !worker.thread.is_finished());
        }
    }

    fn add_worker(self: &Arc<Self>) -> Option<Worker> {
        let (pool, current) = (Arc::clone(self), Arc::new(Current::default()));
        let own = Arc::clone(&current);
        self.free.fetch_add(1, SeqCst);
        let builder = thread::Builder::new().name("worker".into());
        let thread = builder.spawn(move || pool.work(&own));
        if thread.is_err() {
            self.free.fetch_sub(1, SeqCst);
        }
        Some(Worker { thread: thread.ok()?, current })
    }

    /// Interrupts a worker whose caller has died or has a signal to handle.
    fn relay_signal(&self, worker: &Worker) {
        let mut task = worker.current.task();
        let Some(task) = task.as_mut().filter(|task| task.since.elapsed() >= TICK) else { return };
        // A caller's sleep turns uninterruptible only when a signal has found it.
        let signalled = procfs::stat(task.tid).is_ok_and(|stat| stat.state == 'D');
        if signalled || !self.listener.is_waiting(task.id) {
            task.interrupted = true;
            worker.wake();
        }
    }

    fn work(&self, current: &Current) {
        let Ok(rights) = Rights::new() else {
            self.free.fetch_sub(1, SeqCst);
            return;
        };
        let (mut threads, mut surplus) = (Threads::default(), 0);
        while !self.stop.load(SeqCst) {
            let notice = match self.listener.receive() {
                Ok(notice) => notice,
                Err(_) if self.listener.is_unused() => {
                    self.stop.store(true, SeqCst);
                    return self.monitor.unpark();
                }
                Err(_) => continue,
            };
            self.free.fetch_sub(1, SeqCst);
            self.received.fetch_add(1, SeqCst);
            if self.monitor_asleep.swap(false, SeqCst) {
                self.monitor.unpark();
            }
            self.answer(&notice, current, &rights, &mut threads);
            let others = self.free.load(SeqCst);
            surplus = if others == 0 { 0 } else { surplus + others as u32 };
            if surplus > SURPLUS_CALLS {
                return;
            }
            self.free.fetch_add(1, SeqCst);
        }
    }

    fn answer(
        &self,
        notice: &libc::seccomp_notif,
        current: &Current,
        rights: &Rights,
        all: &mut Threads,
    ) {
        let (id, tid) = (notice.id, notice.pid);
        *current.task() = Some(Task { id, tid, since: Instant::now(), interrupted: false });
        let reply = loop {
            let is_there = || self.listener.is_waiting(id);
            let reply = asking::with_answers(&self.run, is_there, |unrecorded| {
                self.carry_out(notice, rights, all, unrecorded)
            });
            let wanted = || current.task().is_some_and(|task| task.interrupted);
            if !matches!(reply, Err(Errno::INTR)) || wanted() || self.stop.load(SeqCst) {
                break reply;
            }
        };
        rights.end_call();
        if !matches!(reply, Err(RESTART)) {
            self.run.loans.end(tid);
        }
        let interrupted = current.task().take().is_some_and(|task| task.interrupted);
        if interrupted {
            // Takes delivery of a wake-up that came late, before it can disturb the reply.
            thread::yield_now();
        }
        match reply {
            Ok(Reply::Value(value)) => self.listener.finish(id, Ok(value)),
            Ok(Reply::Resume) => self.listener.resume(id),
            Ok(Reply::Given) => {}
            Ok(Reply::Exec(hold)) => {
                self.listener.resume(id);
                hold.release((&self.run, rights, &self.listener), || self.stop.load(SeqCst));
            }
            Ok(Reply::File { file, writable: true, close_on_exec }) => {
                self.listener.give_away(id, file, close_on_exec);
            }
            Ok(Reply::File { file, close_on_exec, .. }) => {
                self.listener.hand_over(id, file.as_fd(), close_on_exec);
            }
            Err(Errno::INTR) if interrupted => {
                if self.run.tree().is_some_and(|tree| tree.traced(tid).is_some()) {
                    self.run.memory.interrupted().insert(tid);
                }
                self.listener.interrupt(id);
            }
            Err(errno) => self.listener.finish(id, Err(errno)),
        }
    }

    fn carry_out(
        &self,
        notice: &libc::seccomp_notif,
        rights: &Rights,
        threads: &mut Threads,
        unrecorded: Option<&OnceCell<Decision>>,
    ) -> Result<Reply> {
        let call = Call {
            run: &self.run,
            rights,
            listener: &self.listener,
            id: notice.id,
            tid: notice.pid,
            process: threads.process_of(notice.pid)?,
            credentials: self.run.identity.of(notice.pid)?,
            arguments: notice.data.args,
            table: OnceCell::new(),
            sandbox: Sandbox::default(),
            unrecorded,
        };
        self.run.tree().inspect(|tree| tree.notice(call.process));
        let attempt = || {
            rights.assume(&call.credentials).ok()?;
            Some(calls::dispatch(&call, notice))
        };
        catch_unwind(AssertUnwindSafe(attempt)).ok().flatten().unwrap_or_else(|| {
            let text = format!("system call {}", notice.data.nr);
            Err(call.refuse_system(&text, Builtin::InternalError, Errno::ACCESS))
        })
    }
}
