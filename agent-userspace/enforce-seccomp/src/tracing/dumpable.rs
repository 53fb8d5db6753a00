//! Has a process that is stopped at its exec call `prctl(PR_SET_DUMPABLE, 1)` before its first system
//! call. The kernel clears that for a program that its user can't read, and we could then read none
//! of its calls. Until it is done, the process is resumed with `PTRACE_SYSCALL`.

#[cfg(target_arch = "x86_64")]
use super::ptrace::{registers, set_registers};

#[derive(Default)]
pub(crate) enum Dumpable {
    #[default]
    InExec,
    BeforeFirstCall,
    /// With the registers of the call that it meant to make.
    #[cfg(target_arch = "x86_64")]
    InPrctl(Box<libc::user_regs_struct>),
}

impl Dumpable {
    /// Takes the step that is due at a system call's start or end. True once no more are.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn step(&mut self, tid: u32) -> bool {
        /// The length of the `syscall` instruction.
        const BACK: u64 = 2;
        match self {
            Self::InExec => *self = Self::BeforeFirstCall,
            Self::BeforeFirstCall => {
                let Ok(first) = registers(tid) else { return true };
                let (orig_rax, rdi) = (libc::SYS_prctl as u64, libc::PR_SET_DUMPABLE as u64);
                let _ =
                    set_registers(tid, &libc::user_regs_struct { orig_rax, rdi, rsi: 1, ..first });
                *self = Self::InPrctl(first.into());
            }
            Self::InPrctl(first) => {
                (first.rip, first.rax) = (first.rip - BACK, first.orig_rax);
                let _ = set_registers(tid, first);
                return true;
            }
        }
        false
    }

    /// Here such a program stays unreadable, and is killed for it.
    #[cfg(not(target_arch = "x86_64"))]
    pub(crate) fn step(&mut self, _: u32) -> bool {
        matches!(std::mem::replace(self, Self::BeforeFirstCall), Self::BeforeFirstCall)
    }
}
