//! Keeps a new program from its first instruction until its exec has been confirmed.
//!
//! With root a tracepoint confirms it, but the kernel can skip that. So the worker that permits an
//! `execve` traces the caller until the program is loaded, and confirms it there if the tracepoint
//! hasn't. Without root the run's tracer does it all. A caller that a debugger traces can't be held,
//! and is confirmed at its next stopped call.

use std::sync::atomic::Ordering::SeqCst;

use cerco_core::Builtin;
use cerco_enforce::ExecStage;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, kill_process};

use crate::caller::Call;
use crate::confirm;
use crate::credentials::Rights;
use crate::errno::Result;
use crate::listener::Listener;
use crate::procfs::{is_thread_of, status};
use crate::run::{Means, Run};
use crate::tracing::injection::{Injected, Injection};
use crate::tracing::orders::Order;
use crate::tracing::ptrace::{self, Stop};
use crate::tracing::tree::Announced;

/// A thread that this worker traces.
pub(crate) struct Hold {
    /// Whether it starts a program that we can't read.
    is_unreadable: bool,
}

impl Hold {
    /// Announces the caller's exec. `None` if it is traced already.
    pub(crate) fn take(
        call: &Call,
        stages: Vec<ExecStage>,
        is_unreadable: bool,
    ) -> Result<Option<Self>> {
        let fail = || call.refuse_system("exec", Builtin::InternalError, Errno::ACCESS);
        let helper = match &call.run.means {
            Means::Root { helper, .. } => helper,
            Means::Own { tree, .. } => {
                let is_held = tree.traced(call.tid).is_some()
                    || tree.orders.give(Order::Seize(call.tid, call.process));
                let unheld = (!is_held).then(|| confirm::image(call)).transpose()?;
                call.run.debugged.fetch_or(!is_held, SeqCst);
                if !is_held {
                    call.run.tags.show(call.tid);
                }
                let unheld = unheld.map(|image| (call.tid, image));
                tree.announce(call.process, Announced { stages, unheld });
                return Ok(None);
            }
        };
        helper.expect_exec(call.tid, stages).map_err(|_| fail())?;
        if ptrace::seize(call.tid, 0).is_ok() {
            return Ok(Some(Self { is_unreadable }));
        }
        match call.confirm(status(call.tid))?.tracerpid as u32 {
            0 => Err(fail()),
            // Its last exec failed, and that worker is still waiting.
            tracer if is_thread_of(std::process::id(), tracer) => Ok(None),
            _ => {
                call.run.debugged.store(true, SeqCst);
                call.run.tags.show(call.tid);
                Ok(None)
            }
        }
    }

    /// Waits until the thread has made an exec, has a signal or has ended, and lets it go. After an
    /// exec that fails, stopping it just to let it go could interrupt one of its system calls.
    pub(crate) fn release(
        self,
        (run, rights, listener): (&Run, &Rights, &Listener),
        is_ending: impl Fn() -> bool,
    ) {
        while !is_ending() {
            let (tid, stop) = match ptrace::wait() {
                Err(Errno::INTR) => continue,
                // Now that we have heard of its end, its parent will.
                Err(_) | Ok((_, Stop::Ended(_))) => return,
                Ok(stopped) => stopped,
            };
            if stop == Stop::Executed {
                run.tags.show(tid);
            }
            if stop == Stop::Executed
                && let Ok(call) = Call::held(run, rights, listener, tid)
                && confirm(&call)
                && (self.is_unreadable || call.follow_link(format_args!("exe")).is_err())
            {
                let arguments = confirm::received_arguments(tid);
                if !make_dumpable(tid) {
                    return;
                }
                let _ = run.tags.hide(tid);
                if confirm::judge_interpreter(&call, &arguments).is_err() {
                    kill(tid);
                }
            }
            if ptrace::request(libc::PTRACE_DETACH, tid, stop.signal()).is_ok() {
                return;
            }
        }
    }
}

/// False if the process has ended instead.
fn make_dumpable(tid: u32) -> bool {
    let (mut injection, mut signal) = (Injection::default(), 0);
    injection.add(Injected::MakeDumpable);
    loop {
        let _ = ptrace::request(libc::PTRACE_SYSCALL, tid, signal);
        match retry_on_intr(ptrace::wait) {
            Err(_) | Ok((_, Stop::Ended(_))) => return false,
            Ok((_, Stop::Call)) if injection.step(tid) => return true,
            Ok((_, stop)) => signal = stop.signal(),
        }
    }
}

fn kill(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// Confirms the caller's last exec, and kills its process if that is denied. False if so.
pub(crate) fn confirm(call: &Call) -> bool {
    let permitted = match &call.run.means {
        Means::Root { helper, .. } => helper.confirm_exec(call.process).unwrap_or(false),
        Means::Own { tree, .. } => confirm::judge_unheld(call, tree).is_ok(),
    };
    if !permitted {
        kill(call.process);
    }
    permitted
}
