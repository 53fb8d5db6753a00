//! The run's processes, and the record of their lives.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use cerco_core::event::{ProcessId, Record};
use cerco_enforce::{ExecStage, Members, NO_PROCESS, Records};
use cerco_linux::procfs::descendants;
use cerco_linux::time::{now, since_boot};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::orders::{Order, Orders};
use super::strays;
use crate::listener::Listener;
use crate::object::FileId;
use crate::procfs;

const KILL_PATIENCE: Duration = Duration::from_secs(30);
/// How long the exits of processes that are gone may take to be heard of.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);
/// How long a debugger waits for us to let a thread go.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_micros(500);

/// An exec that was permitted, and is yet to be confirmed.
pub(crate) struct Announced {
    pub(crate) stages: Vec<ExecStage>,
    /// If a debugger traces the thread: its id, and what tells its program from the next.
    pub(crate) unheld: Option<(u32, Image)>,
}

/// A process's executable, and its auxiliary vector.
pub(crate) type Image = (FileId, Vec<u8>);

struct Process {
    started: u64,
    program: Arc<[u8]>,
    exec: Option<Announced>,
    is_stray: bool,
}

#[derive(Default)]
struct Known {
    processes: HashMap<u32, Process>,
    /// The process of each thread that we trace.
    traced: HashMap<u32, u32>,
}

pub(crate) struct Tree {
    records: Arc<dyn Records>,
    known: Mutex<Known>,
    /// The process that takes in the run's orphans, and the listener that all of the run shares.
    top: OnceLock<(u32, Arc<Listener>)>,
    pub(crate) orders: Orders,
}

impl Tree {
    pub(crate) fn new(records: Arc<dyn Records>) -> Self {
        Self { records, known: Mutex::default(), top: OnceLock::new(), orders: Orders::default() }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in the run's first process, which is running cerco itself.
    pub(super) fn start(&self, first: u32, listener: Arc<Listener>) -> crate::errno::Result<()> {
        let _ = self.top.set((procfs::stat(first)?.ppid as u32, listener));
        self.forked(0, first);
        let program = std::env::current_exe().unwrap_or_default().into_os_string();
        self.change(first, |process| process.program = program.as_encoded_bytes().into());
        Ok(())
    }

    pub(crate) fn has_started(&self) -> bool {
        self.top.get().is_some()
    }

    fn change<T>(&self, pid: u32, change: impl FnOnce(&mut Process) -> T) -> Option<T> {
        self.known().processes.get_mut(&pid).map(change)
    }

    pub(super) fn forked(&self, parent: u32, pid: u32) {
        let (mut known, started) = (self.known(), since_boot());
        let (parent, program) = match known.processes.get(&parent) {
            Some(it) => (ProcessId { pid: parent, started: it.started }, Arc::clone(&it.program)),
            None => (NO_PROCESS, Arc::default()),
        };
        let process = Process { started, program, exec: None, is_stray: false };
        if known.processes.insert(pid, process).is_some() {
            self.records.count_loss();
        }
        self.records.add(&Record::Fork { time: now(), parent, child: ProcessId { pid, started } });
    }

    /// False if it couldn't be recorded.
    pub(crate) fn executed(
        &self,
        pid: u32,
        program: Vec<u8>,
        arguments: Vec<Vec<u8>>,
        folder: Vec<u8>,
    ) -> bool {
        self.change(pid, |process| process.program = program.as_slice().into());
        let process = ProcessId { pid, started: 0 };
        self.records.add(&Record::Exec { time: now(), process, program, arguments, folder })
    }

    /// Does nothing unless `pid` is known, and is the process that `started` then if that is given.
    pub(super) fn ended(&self, pid: u32, started: Option<u64>, status: Option<i32>) {
        let mut known = self.known();
        let is_it = |process: &Process| started.is_none_or(|started| started == process.started);
        let is_known = known.processes.get(&pid).is_some_and(is_it);
        let Some(ended) = is_known.then(|| known.processes.remove(&pid)).flatten() else { return };
        // It may have started a program that made no stopped call.
        if ended.exec.is_some_and(|exec| exec.unheld.is_some()) {
            self.records.count_loss();
        }
        let process = ProcessId { pid, started: ended.started };
        match status {
            Some(status) => _ = self.records.add(&Record::Exit { time: now(), process, status }),
            None => self.records.count_loss(),
        }
    }

    /// The path of the program that `pid` runs, or nothing.
    pub(crate) fn program(&self, pid: u32) -> Arc<[u8]> {
        self.change(pid, |process| Arc::clone(&process.program)).unwrap_or_default()
    }

    pub(crate) fn announce(&self, pid: u32, exec: Announced) {
        self.change(pid, |process| process.exec = Some(exec));
    }

    /// The exec that `pid` has announced, if it is `wanted` now.
    pub(crate) fn take_announced(
        &self,
        pid: u32,
        wanted: impl FnOnce(&mut Announced) -> bool,
    ) -> Option<Announced> {
        self.change(pid, |process| process.exec.take_if(wanted)).flatten()
    }

    /// The process of a thread that we trace.
    pub(crate) fn traced(&self, tid: u32) -> Option<u32> {
        self.known().traced.get(&tid).copied()
    }

    pub(super) fn set_traced(&self, tid: u32, process: Option<u32>) {
        let traced = &mut self.known().traced;
        match process {
            Some(process) => traced.insert(tid, process),
            None => traced.remove(&tid),
        };
    }

    pub(crate) fn all_traced(&self) -> Vec<u32> {
        self.known().traced.keys().copied().collect()
    }

    /// Takes in a process that has made a stopped call, unless it is known.
    pub(crate) fn notice(self: &Arc<Self>, pid: u32) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let is_known = |pid: &u32| self.known().processes.contains_key(pid);
        if is_known(&pid) {
            return;
        }
        let _turn = ONE_AT_A_TIME.lock();
        let Some(line) = self.line_from_top(pid) else { return };
        for pair in line.windows(2).filter(|pair| !is_known(&pair[1])) {
            self.forked(pair[0], pair[1]);
            self.watch(pair[1]);
        }
    }

    /// Learns of the exit of `pid` without tracing it.
    pub(super) fn watch(self: &Arc<Self>, pid: u32) {
        let is_new =
            |it: &mut Process| (!std::mem::replace(&mut it.is_stray, true)).then_some(it.started);
        if let Some(started) = self.change(pid, is_new).flatten() {
            let tree = Arc::clone(self);
            strays::watch(pid, move |status| tree.ended(pid, Some(started), status));
        }
    }

    /// The processes from the one above the run down to `pid`, if that is in the run.
    fn line_from_top(&self, pid: u32) -> Option<Vec<u32>> {
        let (top, mut line) = (self.top.get()?.0, vec![pid]);
        while line.last() != Some(&top) {
            line.push(procfs::stat(*line.last()?).ok()?.ppid as u32);
        }
        line.reverse();
        Some(line).filter(|line| line.len() > 1)
    }

    /// Lets a thread go, for a debugger, and waits until that is done.
    pub(crate) fn hand_over(&self, tid: u32) {
        let deadline = Instant::now() + RELEASE_PATIENCE;
        if self.traced(tid).is_some() && self.orders.give(Order::Release(tid)) {
            while self.traced(tid).is_some() && Instant::now() < deadline {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// The run's processes, traced or not.
    pub(crate) fn processes(&self) -> Vec<u32> {
        self.top.get().map(|(top, _)| descendants(*top)).unwrap_or_default()
    }

    /// Signals every process that is `wanted`, and none whose pid has just left the run.
    pub(crate) fn signal(&self, signal: Signal, wanted: impl Fn(u32) -> bool) {
        for pid in self.processes().into_iter().filter(|&pid| wanted(pid)) {
            let handle = Pid::from_raw(pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
            if let Some(Ok(handle)) = handle.filter(|_| self.contains(pid)) {
                let _ = pidfd_send_signal(handle, signal);
            }
        }
    }

    /// It needs no parent to be found by. Its id stays its own until the tracer has reaped it.
    pub(crate) fn kill_traced(&self, tid: u32) {
        if let Some(process) = self.traced(tid) {
            // SAFETY: the call takes numbers.
            unsafe { libc::syscall(libc::SYS_tgkill, process, tid, libc::SIGKILL) };
        }
    }
}

impl Members for Tree {
    fn contains(&self, pid: u32) -> bool {
        self.traced(pid).is_some() || self.line_from_top(pid).is_some()
    }

    fn freeze(&self, frozen: bool) -> anyhow::Result<()> {
        anyhow::ensure!(self.orders.give(Order::Freeze(frozen)), "the run's tracer didn't answer");
        let signal = if frozen { Signal::STOP } else { Signal::CONT };
        self.signal(signal, |pid| {
            let threads =
                std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let mut threads =
                threads.filter_map(|it| procfs::parse(it.file_name().as_encoded_bytes()));
            threads.any(|tid| self.traced(tid).is_none())
        });
        Ok(())
    }

    fn kill(&self) -> anyhow::Result<bool> {
        let Some((_, listener)) = self.top.get() else { return Ok(true) };
        let started = Instant::now();
        while !listener.is_unused() {
            if started.elapsed() > KILL_PATIENCE {
                return Ok(false);
            }
            // What is frozen can't fork while the others are being found.
            if !self.processes().is_empty() {
                self.orders.give(Order::Freeze(true));
            }
            self.signal(Signal::KILL, |_| true);
            self.all_traced().into_iter().for_each(|tid| self.kill_traced(tid));
            std::thread::sleep(PAUSE);
        }
        let deadline = Instant::now() + EXIT_PATIENCE;
        while !self.known().processes.is_empty() && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
        }
        self.known().processes.drain().for_each(|_| self.records.count_loss());
        Ok(true)
    }
}
