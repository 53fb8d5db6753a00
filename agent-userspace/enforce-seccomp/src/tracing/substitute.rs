//! Has a thread call `openat` in place of the `openat2` that was stopped.
//!
//! The thread starts its call again, and is resumed with `PTRACE_SYSCALL`. The number and the second
//! and third arguments are changed on the way in, and put back on the way out.

use super::ptrace::{RED_ZONE, Registers, Stop};
use crate::errno::Result;

pub(crate) struct Substitute {
    /// It is put on the thread's stack. Without one, the thread's own is used.
    path: Option<Vec<u8>>,
    flags: u64,
    original: [u64; 2],
    is_inside: bool,
}

impl Substitute {
    pub(crate) fn new(path: Option<Vec<u8>>, flags: u64, original: [u64; 2]) -> Self {
        Self { path, flags, original, is_inside: false }
    }

    /// Takes the step that is due at `stop`. True once no more are.
    pub(crate) fn step(&mut self, tid: u32, stop: Stop) -> bool {
        match stop {
            Stop::Other => false,
            Stop::Call if self.is_inside => {
                let _ = set_call(tid, libc::SYS_openat2, self.original);
                true
            }
            Stop::Call => {
                // With no room on the stack, the call fails with `EFAULT`.
                let path = self.path.take().map(|path| push(tid, path).unwrap_or(0));
                let arguments = [path.unwrap_or(self.original[0]), self.flags];
                self.is_inside = true;
                set_call(tid, libc::SYS_openat, arguments).is_err()
            }
            // After a signal, the call is stopped afresh.
            _ => true,
        }
    }
}

fn set_call(tid: u32, number: i64, [second, third]: [u64; 2]) -> Result<()> {
    let registers = Registers::of(tid)?;
    registers.replace_call(tid, number, [registers.first_argument(), second, third])
}

/// Puts `text` and a NUL where a signal's frame would go, and gives its address.
fn push(tid: u32, mut text: Vec<u8>) -> Result<u64> {
    let stack = Registers::of(tid)?.stack();
    text.push(0);
    let address = stack.wrapping_sub(RED_ZONE + text.len() as u64);
    crate::remote::write(tid, address, &text).map(|()| address)
}
