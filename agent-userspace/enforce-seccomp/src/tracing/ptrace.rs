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

/// Whether a thread's [`Stop::Call`] is at the start of the call.
pub(crate) fn is_entering(tid: u32) -> bool {
    const GET_SYSCALL_INFO: libc::c_uint = 0x420e;
    const ENTRY: u8 = 1;
    let mut kind = 0_u8;
    // SAFETY: the request fills in as many bytes as it is told.
    unsafe { libc::ptrace(GET_SYSCALL_INFO, tid, 1_usize, &raw mut kind) };
    kind == ENTRY
}

pub(crate) fn read_words(tid: u32, at: u64, count: usize) -> Result<Vec<u64>> {
    let read = |index: u64| {
        let (address, mut word) = (at.wrapping_add(8 * index), 0_u64);
        // SAFETY: the system call, unlike the C function, fills in one word.
        checked(unsafe {
            libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKDATA, tid, address, &raw mut word)
        })?;
        Ok(word)
    };
    (0..count as u64).map(read).collect()
}

pub(crate) fn write_words(tid: u32, at: u64, words: &[u64]) -> Result<()> {
    (0..).zip(words).try_for_each(|(index, &word): (u64, _)| {
        // SAFETY: the request writes only in the other process.
        checked(unsafe {
            libc::ptrace(libc::PTRACE_POKEDATA, tid, at.wrapping_add(8 * index), word)
        })
        .map(drop)
    })
}

/// The registers of a thread that is stopped.
#[derive(Clone, Copy)]
pub(crate) struct Registers(pub(super) libc::user_regs_struct);

/// A function may keep this much beneath its stack pointer.
pub(super) const RED_ZONE: u64 = 128;

/// The sets of registers: the general ones, and on arm64 the call's number.
const GENERAL: usize = 1;
#[cfg(target_arch = "aarch64")]
const NUMBER: usize = 0x404;

fn exchange<T>(request: libc::c_uint, tid: u32, set: usize, value: &mut T) -> Result<()> {
    let mut place =
        libc::iovec { iov_base: std::ptr::from_mut(value).cast(), iov_len: size_of::<T>() };
    // SAFETY: the request reads or fills in `value`, which holds only numbers.
    checked(unsafe { libc::ptrace(request, tid, set, &raw mut place) }).map(drop)
}

impl Registers {
    pub(crate) fn of(tid: u32) -> Result<Self> {
        // SAFETY: the structure holds only numbers.
        let mut registers = Self(unsafe { std::mem::zeroed() });
        exchange(libc::PTRACE_GETREGSET, tid, GENERAL, &mut registers.0).map(|()| registers)
    }

    pub(super) fn set(mut self, tid: u32) -> Result<()> {
        exchange(libc::PTRACE_SETREGSET, tid, GENERAL, &mut self.0)
    }
}

#[cfg(target_arch = "x86_64")]
impl Registers {
    pub(crate) fn stack(&self) -> u64 {
        self.0.rsp
    }

    pub(crate) fn first_argument(&self) -> u64 {
        self.0.rdi
    }

    pub(crate) fn replace_call(
        self,
        tid: u32,
        number: i64,
        [rdi, rsi, rdx]: [u64; 3],
    ) -> Result<()> {
        Self(libc::user_regs_struct { orig_rax: number as u64, rdi, rsi, rdx, ..self.0 }).set(tid)
    }

    /// At the end of the call that replaced it, goes back to its two-byte instruction.
    pub(crate) fn repeat_call(mut self, tid: u32) -> Result<()> {
        (self.0.rip, self.0.rax) = (self.0.rip.wrapping_sub(2), self.0.orig_rax);
        self.set(tid)
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    pub(crate) fn stack(&self) -> u64 {
        self.0.sp
    }

    pub(crate) fn first_argument(&self) -> u64 {
        self.0.regs[0]
    }

    pub(crate) fn replace_call(mut self, tid: u32, number: i64, arguments: [u64; 3]) -> Result<()> {
        self.0.regs[..3].copy_from_slice(&arguments);
        self.set(tid)?;
        exchange(libc::PTRACE_SETREGSET, tid, NUMBER, &mut (number as i32))
    }

    /// At the end of the call that replaced it, goes back to its four-byte instruction.
    pub(crate) fn repeat_call(mut self, tid: u32) -> Result<()> {
        self.0.pc = self.0.pc.wrapping_sub(4);
        self.set(tid)
    }
}
