//! The thread that traces a run.

use std::collections::{HashMap, HashSet};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use cerco_linux::procfs::TRACER;
use rustix::io::Errno;

use super::injection::{Injected, Injection};
use super::orders::{Order, Substituting};
use super::ptrace::{self, Stop};
use super::restart;
use super::tree::Tree;
use crate::caller::Call;
use crate::confirm;
use crate::credentials::Rights;
use crate::errno::Result;
use crate::listener::Listener;
use crate::procfs;
use crate::run::Run;

const FORKS: i32 = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;

struct Tracer {
    run: Arc<Run>,
    tree: Arc<Tree>,
    listener: Arc<Listener>,
    rights: Rights,
    /// New threads that were heard of before their makers were, and their status if they have ended.
    early: HashMap<u32, Option<i32>>,
    injecting: HashMap<u32, Injection>,
    /// Processes whose program can't be read yet, with the arguments that it received.
    unreadable: HashMap<u32, Vec<u8>>,
    releasing: HashSet<u32>,
    substituting: HashMap<u32, Substituting>,
    /// While the run is paused: the threads that have stopped since.
    frozen: Option<HashMap<u32, Stop>>,
}

/// Starts tracing the run's `first` process, until [`Order::End`].
pub(crate) fn start(
    run: Arc<Run>,
    tree: &Arc<Tree>,
    listener: &Arc<Listener>,
    first: u32,
) -> io::Result<()> {
    tree.start(first, Arc::clone(listener))?;
    let (own_tree, listener) = (Arc::clone(tree), Arc::clone(listener));
    thread::Builder::new().name(TRACER.into()).spawn(move || {
        let Ok(rights) = Rights::new() else { return };
        let (early, injecting, unreadable, releasing, substituting, frozen) = Default::default();
        let tree = own_tree;
        Tracer {
            run,
            tree,
            listener,
            rights,
            early,
            injecting,
            unreadable,
            releasing,
            substituting,
            frozen,
        }
        .work();
    })?;
    if !tree.orders.give(Order::Seize(first, first)) {
        return Err(io::Error::other(
            "it can't be traced; is a debugger following cerco's children?",
        ));
    }
    Ok(())
}

impl Tracer {
    fn work(&mut self) {
        let tree = Arc::clone(&self.tree);
        tree.orders.become_tracer();
        let mut is_idle = true;
        loop {
            while let Some((order, answer)) = tree.orders.next(std::mem::take(&mut is_idle)) {
                let is_last = matches!(order, Order::End);
                let _ = answer.send(self.obey(order));
                if is_last {
                    return;
                }
            }
            match tree.orders.interruptibly(ptrace::wait) {
                Ok((tid, Stop::Ended(status))) => self.ended(tid, status),
                Ok((tid, stop)) => self.stopped(tid, stop),
                Err(errno) => is_idle = errno == Errno::CHILD,
            }
        }
    }

    fn obey(&mut self, order: Order) -> bool {
        let interrupt = |tid| ptrace::request(libc::PTRACE_INTERRUPT, tid, 0).is_ok();
        match order {
            Order::Seize(tid, process) => {
                let is_seized = ptrace::seize(tid, FORKS).is_ok();
                if is_seized {
                    self.tree.set_traced(tid, Some(process));
                }
                return is_seized;
            }
            Order::Release(tid) => {
                let Some(process) = self.tree.traced(tid) else { return false };
                self.tree.watch(process);
                self.releasing.insert(tid);
                return interrupt(tid);
            }
            Order::Substitute(tid, substitute) => {
                return interrupt(tid) && self.substituting.insert(tid, *substitute).is_none();
            }
            Order::Inject(tid, call) => {
                let is_interrupted = interrupt(tid);
                if is_interrupted {
                    self.injecting.entry(tid).or_default().add(call);
                }
                return is_interrupted;
            }
            Order::Freeze(true) if self.frozen.is_none() => {
                self.frozen = Some(HashMap::new());
                self.tree.all_traced().into_iter().for_each(|tid| _ = interrupt(tid));
            }
            Order::Freeze(false) => {
                self.frozen.take().into_iter().flatten().for_each(|(tid, at)| self.resume(tid, at));
            }
            Order::Freeze(true) | Order::End => {}
        }
        true
    }

    fn ended(&mut self, tid: u32, status: i32) {
        match self.tree.traced(tid) {
            Some(process) if process == tid => self.tree.ended(tid, None, Some(status)),
            Some(_) => {}
            None => _ = self.early.insert(tid, Some(status)),
        }
        self.forget(tid);
    }

    fn forget(&mut self, tid: u32) {
        self.tree.set_traced(tid, None);
        self.run.loans.end(tid);
        self.injecting.remove(&tid);
        self.unreadable.remove(&tid);
        self.releasing.remove(&tid);
        self.substituting.remove(&tid);
        self.frozen.as_mut().map(|frozen| frozen.remove(&tid));
    }

    fn stopped(&mut self, tid: u32, stop: Stop) {
        if self.substituting.get_mut(&tid).is_some_and(|(it, _)| it.step(tid, stop)) {
            self.substituting.remove(&tid);
        }
        if matches!(stop, Stop::Signal(_)) && !self.run.memory.interrupted().remove(&tid) {
            restart::spare(tid);
        }
        match stop {
            Stop::Executed => self.executed(tid),
            _ if self.tree.traced(tid).is_none() => self.met_early(tid),
            Stop::Forked => self.forked(tid),
            Stop::Call if self.injecting.get_mut(&tid).is_some_and(|it| it.step(tid)) => {
                self.injecting.remove(&tid);
                if let Some(arguments) = self.unreadable.remove(&tid) {
                    let _ = self.run.tags.hide(tid);
                    self.confirm(tid, &arguments, true);
                }
            }
            _ => {}
        }
        self.resume(tid, stop);
    }

    fn resume(&mut self, tid: u32, stop: Stop) {
        if let Some(frozen) = &mut self.frozen {
            frozen.insert(tid, stop);
            return;
        }
        let request = if self.injecting.contains_key(&tid) || self.substituting.contains_key(&tid) {
            libc::PTRACE_SYSCALL
        } else if self.releasing.contains(&tid) {
            libc::PTRACE_DETACH
        } else if stop == Stop::Job {
            libc::PTRACE_LISTEN
        } else {
            libc::PTRACE_CONT
        };
        // It fails only if the thread has been killed, and we hear of that next.
        if ptrace::request(request, tid, stop.signal()).is_ok() && request == libc::PTRACE_DETACH {
            self.forget(tid);
        }
    }

    fn forked(&mut self, maker: u32) {
        let (Some(parent), Ok(new)) = (self.tree.traced(maker), ptrace::other_id(maker)) else {
            return;
        };
        match self.early.remove(&new) {
            Some(None) => {}
            // It was killed before it ran.
            Some(Some(status)) if !cerco_linux::procfs::exists(new) => {
                self.tree.forked(parent, new);
                self.tree.ended(new, None, Some(status));
            }
            _ => {
                self.add(new, if procfs::is_thread_of(parent, new) { parent } else { new }, parent)
            }
        }
    }

    /// It can't wait for its maker's stop, since that may be killed first.
    fn met_early(&mut self, tid: u32) {
        let status = procfs::status(tid);
        let (process, parent) = status.map_or((tid, 0), |it| (it.tgid as u32, it.ppid as u32));
        self.early.insert(tid, None);
        self.add(tid, process, parent);
    }

    fn add(&mut self, tid: u32, process: u32, parent: u32) {
        self.tree.set_traced(tid, Some(process));
        if tid == process {
            self.tree.forked(parent, tid);
        }
    }

    /// The thread that made the exec has taken its process's id.
    fn executed(&mut self, pid: u32) {
        if let Some(former) = ptrace::other_id(pid).ok().filter(|&former| former != pid) {
            [former, pid].into_iter().for_each(|tid| self.forget(tid));
            self.tree.set_traced(pid, Some(pid));
        }
        self.run.tags.show(pid);
        let arguments = confirm::received_arguments(pid);
        if self.as_process(pid, |call| call.follow_link(format_args!("exe"))).is_ok() {
            self.confirm(pid, &arguments, false);
        } else {
            self.injecting.entry(pid).or_default().add(Injected::MakeDumpable);
            self.unreadable.insert(pid, arguments);
        }
    }

    fn confirm(&self, pid: u32, arguments: &[u8], was_unreadable: bool) {
        let judged = self.as_process(pid, |call| {
            let announced = self.tree.take_announced(pid, |_| true).map(|it| it.stages);
            confirm::judge_started(call, &self.tree, announced, arguments, was_unreadable)
        });
        if judged.is_err() {
            self.tree.kill_traced(pid);
        }
    }

    fn as_process<T>(&self, pid: u32, work: impl FnOnce(&Call) -> Result<T>) -> Result<T> {
        let attempt = || work(&Call::held(&self.run, &self.rights, &self.listener, pid)?);
        catch_unwind(AssertUnwindSafe(attempt)).unwrap_or(Err(Errno::IO))
    }
}
