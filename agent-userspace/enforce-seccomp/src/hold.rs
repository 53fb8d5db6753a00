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
pub(crate) struct Hold {
    /// Whether it starts a program that we can't read.
    is_unreadable: bool,
}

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
    pub(crate) fn take(call: &Call, is_unreadable: bool) -> Result<Option<Self>> {
        let options =
            libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESYSGOOD;
        if ptrace(libc::PTRACE_SEIZE, call.tid as i32, options).is_ok() {
            return Ok(Some(Self { is_unreadable }));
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
            let (tid, mut status) = match wait() {
                Err(Errno::INTR) => continue,
                Ok((tid, libc::CLD_TRAPPED, status)) => (tid, status),
                // It has ended, and now that we have heard of that, its parent will.
                _ => return,
            };
            if status == AT_EXEC && confirm(run, tid as u32) && self.is_unreadable {
                match make_dumpable(tid) {
                    Ok(()) => {}
                    Err(Some(other_stop)) => status = other_stop,
                    Err(None) => return,
                }
            }
            let signal = if status >> 8 == 0 { status } else { 0 };
            if ptrace(libc::PTRACE_DETACH, tid, signal).is_ok() {
                return;
            }
        }
    }
}

/// Has a process that is stopped at its exec call `prctl(PR_SET_DUMPABLE, 1)` before its first system
/// call. The kernel clears that for a program that its user can't read, and we could then read none
/// of its calls. The error is the status of any other stop, or `None` if the process has ended.
#[cfg(target_arch = "x86_64")]
fn make_dumpable(tid: i32) -> Result<(), Option<i32>> {
    const AT_CALL: i32 = libc::SIGTRAP | 0x80;
    /// The length of the `syscall` instruction.
    const BACK: u64 = 2;
    let next_stop = || {
        let _ = ptrace(libc::PTRACE_SYSCALL, tid, 0);
        match rustix::io::retry_on_intr(wait) {
            Ok((_, libc::CLD_TRAPPED, AT_CALL)) => Ok(()),
            Ok((_, libc::CLD_TRAPPED, status)) => Err(Some(status)),
            _ => Err(None),
        }
    };
    let exchange = |request, registers: &mut libc::user_regs_struct| {
        // SAFETY: the two requests read or fill in that structure.
        unsafe { libc::ptrace(request, tid, 0_usize, std::ptr::from_mut(registers)) };
    };
    // The end of the exec, and then the start of the first call.
    next_stop().and_then(|()| next_stop())?;
    // SAFETY: the structure holds only numbers.
    let mut first: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    exchange(libc::PTRACE_GETREGS, &mut first);
    let (orig_rax, rdi) = (libc::SYS_prctl as u64, libc::PR_SET_DUMPABLE as u64);
    exchange(libc::PTRACE_SETREGS, &mut libc::user_regs_struct { orig_rax, rdi, rsi: 1, ..first });
    next_stop()?;
    (first.rip, first.rax) = (first.rip - BACK, first.orig_rax);
    exchange(libc::PTRACE_SETREGS, &mut first);
    Ok(())
}

/// Here such a program's stopped calls all fail.
#[cfg(not(target_arch = "x86_64"))]
fn make_dumpable(_: i32) -> Result<(), Option<i32>> {
    Ok(())
}

/// Confirms the last exec of `pid`, and kills the process if it is denied. False if so.
pub(crate) fn confirm(run: &Run, pid: u32) -> bool {
    let permitted = run.helper.confirm_exec(pid).unwrap_or(false);
    if !permitted && let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
    permitted
}
