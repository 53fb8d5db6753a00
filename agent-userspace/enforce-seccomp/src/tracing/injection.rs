//! Has a traced thread make calls of ours before its own next one. Until that is done, the thread is
//! resumed with `PTRACE_SYSCALL`.

use std::collections::VecDeque;

use super::ptrace::{self, RED_ZONE, Registers};
use crate::errno::Result;

/// With these flags a message goes to no address: Unix datagram sockets refuse the first, and the
/// second makes an Internet datagram socket send nothing. So the filter can let it pass unseen.
pub(crate) const HARMLESS: i32 =
    libc::MSG_OOB | MSG_PROBE | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
const MSG_PROBE: i32 = 0x10;

#[derive(Clone, Copy)]
pub(crate) enum Injected {
    /// The kernel closes a process to us that has started a program which its user can't read, or
    /// has changed its user. We could then read none of its calls.
    MakeDumpable,
    /// Sends the first descriptor over the second, which is a Unix stream.
    Pass(i32, i32),
    Close(i32),
}

/// A call of ours that is under way.
struct Current {
    /// Those of the call that the thread meant to make.
    registers: Registers,
    /// The address and the words of the stack that it has borrowed.
    stack: (u64, Vec<u64>),
}

#[derive(Default)]
pub(crate) struct Injection {
    due: VecDeque<Injected>,
    current: Option<Box<Current>>,
}

impl Injection {
    pub(crate) fn add(&mut self, call: Injected) {
        self.due.push_back(call);
    }

    /// Takes the step that is due at a system call's start or end. True once no more are.
    pub(crate) fn step(&mut self, tid: u32) -> bool {
        let stepped = match self.current.take() {
            Some(current) => Self::finish(tid, *current),
            None if ptrace::is_entering(tid) => self.begin(tid),
            None => Ok(()),
        };
        stepped.is_err() || (self.due.is_empty() && self.current.is_none())
    }

    fn begin(&mut self, tid: u32) -> Result<()> {
        let Some(call) = self.due.pop_front() else { return Ok(()) };
        let registers = Registers::of(tid)?;
        let at = registers.stack().wrapping_sub(RED_ZONE + 8 * MESSAGE_WORDS as u64) & !15;
        let mut stack = (at, Vec::new());
        let (number, arguments) = match call {
            Injected::MakeDumpable => (libc::SYS_prctl, [libc::PR_SET_DUMPABLE as u64, 1, 0]),
            Injected::Close(fd) => (libc::SYS_close, [fd as u64, 0, 0]),
            Injected::Pass(fd, over) => {
                stack.1 = ptrace::read_words(tid, at, MESSAGE_WORDS)?;
                ptrace::write_words(tid, at, &message(at, fd))?;
                (libc::SYS_sendmsg, [over as u64, at, HARMLESS as u64])
            }
        };
        registers.replace_call(tid, number, arguments)?;
        self.current = Some(Current { registers, stack }.into());
        Ok(())
    }

    fn finish(tid: u32, Current { registers, stack: (at, words) }: Current) -> Result<()> {
        let restored = ptrace::write_words(tid, at, &words);
        registers.repeat_call(tid).and(restored)
    }
}

const MESSAGE_WORDS: usize = 12;

/// A `msghdr` that lies at `at`, with its one piece of data and `fd` to pass. The data is any two
/// bytes, since the last one is sent out of band.
pub(crate) fn message(at: u64, fd: i32) -> [u64; MESSAGE_WORDS] {
    let (piece, control) = (at.wrapping_add(56), at.wrapping_add(72));
    let rights = libc::SOL_SOCKET as u64 | (libc::SCM_RIGHTS as u64) << 32;
    [0, 0, piece, 1, control, 24, 0, at, 2, 20, rights, fd as u64]
}
