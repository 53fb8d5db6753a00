//! Keeps a new program from its first instruction until its exec has been confirmed.
//!
//! A tracepoint confirms it, but the kernel can skip that. So the worker that permits an `execve`
//! traces the caller until the program is loaded, and confirms it there if the tracepoint hasn't.
//! A caller that a debugger traces can't be held, and is confirmed at its next stopped call.

use std::sync::atomic::Ordering::SeqCst;

use cerco_core::Builtin;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::procfs::{is_thread_of, status};
use crate::run::Run;

/// A thread that this worker traces.
pub(crate) struct Hold(());

fn ptrace(request: libc::c_uint, tid: i32, data: i32) -> Result<i64> {
    // SAFETY: the requests made here take a number, and no address.
    checked(unsafe { libc::ptrace(request, tid, 0_usize, data as usize) })
}

/// The next stop or exit of the thread that this one traces: its id, `si_code` and `si_status`.
fn wait() -> Result<(i32, i32, i32)> {
    // SAFETY: the structure holds only numbers, and the call fills it in as for `SIGCHLD`.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        checked(libc::waitid(
            libc::P_ALL,
            0,
            &mut info,
            libc::WEXITED | libc::__WALL | libc::__WNOTHREAD,
        ))?;
        Ok((info.si_pid(), info.si_code, info.si_status()))
    }
}

impl Hold {
    /// `None` if the caller is traced already.
    pub(crate) fn take(call: &Call) -> Result<Option<Self>> {
        let options = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL;
        if ptrace(libc::PTRACE_SEIZE, call.tid as i32, options).is_ok() {
            return Ok(Some(Self(())));
        }
        match call.confirm(status(call.tid))?.tracerpid as u32 {
            0 => Err(call.refuse_system("exec", Builtin::InternalError, Errno::ACCESS)),
            // Its last exec failed, and that worker is still waiting.
            tracer if is_thread_of(std::process::id(), tracer) => Ok(None),
            _ => {
                call.run.debugged.store(true, SeqCst);
                Ok(None)
            }
        }
    }

    /// Waits until the thread has made an exec, has a signal or has ended, and lets it go. After an
    /// exec that fails, stopping it just to let it go could interrupt one of its system calls.
    pub(crate) fn release(self, run: &Run, is_ending: impl Fn() -> bool) {
        const AT_EXEC: i32 = libc::PTRACE_EVENT_EXEC << 8 | libc::SIGTRAP;
        while !is_ending() {
            let (tid, status) = match wait() {
                Err(Errno::INTR) => continue,
                Ok((tid, libc::CLD_TRAPPED, status)) => (tid, status),
                // It has ended, and now that we have heard of that, its parent will.
                _ => return,
            };
            if status == AT_EXEC {
                confirm(run, tid as u32);
            }
            let signal = if status >> 8 == 0 { status } else { 0 };
            if ptrace(libc::PTRACE_DETACH, tid, signal).is_ok() {
                return;
            }
        }
    }
}

/// Confirms the last exec of `pid`, and kills the process if it is denied. False if so.
pub(crate) fn confirm(run: &Run, pid: u32) -> bool {
    let permitted = run.helper.confirm_exec(pid).unwrap_or(false);
    if !permitted && let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
    permitted
}
