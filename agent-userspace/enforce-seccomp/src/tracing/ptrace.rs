//! The requests that a tracing thread makes.

use libc::{PTRACE_EVENT_STOP, SIGTRAP};

use crate::errno::{Result, checked};

/// Why a traced thread has stopped, or that it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// With the status that `wait` gives.
    Ended(i32),
    /// It has made a process or a thread.
    Forked,
    Executed,
    /// At the start or the end of a system call.
    Call,
    /// This signal is about to be delivered.
    Signal(i32),
    /// Its process has been stopped by a signal.
    Job,
    /// It is new, was interrupted by us, or has been continued.
    Other,
}

impl Stop {
    fn of(status: i32) -> Self {
        match (status >> 16, libc::WSTOPSIG(status)) {
            _ if !libc::WIFSTOPPED(status) => Self::Ended(status),
            (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, _) => {
                Self::Forked
            }
            (libc::PTRACE_EVENT_EXEC, _) => Self::Executed,
            (0, signal) if signal == SIGTRAP | 0x80 => Self::Call,
            (0, signal) => Self::Signal(signal),
            (PTRACE_EVENT_STOP, signal) if signal != SIGTRAP => Self::Job,
            _ => Self::Other,
        }
    }

    /// The signal to pass on when the thread goes on.
    pub(crate) fn signal(self) -> i32 {
        if let Self::Signal(signal) = self { signal } else { 0 }
    }
}

/// Makes a request that takes a number, and no address.
pub(crate) fn request(request: libc::c_uint, tid: u32, data: i32) -> Result<()> {
    // SAFETY: the requests made here use no memory.
    checked(unsafe { libc::ptrace(request, tid, 0_usize, data as usize) }).map(drop)
}

/// Starts tracing `tid`, which dies if this thread ends.
pub(crate) fn seize(tid: u32, more_options: i32) -> Result<()> {
    let options = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESYSGOOD;
    request(libc::PTRACE_SEIZE, tid, options | more_options)
}

/// The new thread's id after a fork, and the thread's former id after an exec.
pub(crate) fn other_id(tid: u32) -> Result<u32> {
    let mut id: libc::c_ulong = 0;
    // SAFETY: the request fills in one word.
    checked(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, tid, 0_usize, &raw mut id) })?;
    Ok(id as u32)
}

/// The next stop or exit of a thread that this one traces.
pub(crate) fn wait() -> Result<(u32, Stop)> {
    let mut status = 0;
    // SAFETY: the call fills in one number.
    let tid = checked(unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) })?;
    Ok((tid as u32, Stop::of(status)))
}

/// The registers of a stopped thread.
#[cfg(target_arch = "x86_64")]
pub(crate) fn registers(tid: u32) -> Result<libc::user_regs_struct> {
    // SAFETY: the structure holds only numbers, and the request fills it in.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        checked(libc::ptrace(libc::PTRACE_GETREGS, tid, 0_usize, &raw mut registers))?;
        Ok(registers)
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn set_registers(tid: u32, registers: &libc::user_regs_struct) -> Result<()> {
    let registers = std::ptr::from_ref(registers);
    // SAFETY: the request reads that structure.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETREGS, tid, 0_usize, registers) }).map(drop)
}
