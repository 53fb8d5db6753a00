//! Restarts a call that a signal interrupted before any worker had taken it.
//!
//! Before Linux 7.4, such a call fails with `EINTR` unless the handler has `SA_RESTART`. It has had
//! no effect, so it can be made again after the handler, as if the signal had come just before it.

#[cfg(target_arch = "x86_64")]
use {
    super::ptrace::Registers,
    crate::calls::{MEDIATED, When},
    crate::listener::{ERESTARTNOINTR, ERESTARTSYS},
    crate::procfs,
};

/// Call it while the thread is stopped for a signal, unless a worker has ended its call.
#[cfg(target_arch = "x86_64")]
pub(super) fn spare(tid: u32) {
    /// The code segment of a 64-bit program.
    const NATIVE: u64 = 0x33;
    let Ok(Registers(at)) = Registers::of(tid) else { return };
    let arguments = [at.rdi, at.rsi, at.rdx, at.r10, at.r8, at.r9].map(|word| word as u32);
    if at.rax == -ERESTARTSYS as u64
        && at.cs == NATIVE
        && waits_only_for_us(tid, at.orig_rax as i64, arguments)
    {
        let _ = Registers(libc::user_regs_struct { rax: -ERESTARTNOINTR as u64, ..at }).set(tid);
    }
}

/// Here the kernel has made its choice before a tracer is asked.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn spare(_: u32) {}

#[cfg(target_arch = "x86_64")]
fn waits_only_for_us(tid: u32, number: i64, arguments: [u32; 6]) -> bool {
    // A call on a socket may have resumed, and be waiting in the kernel.
    let is_prompt = |flags: u32| {
        let about = procfs::read(format!("/proc/{tid}/fdinfo/{}", arguments[0]));
        flags & libc::MSG_DONTWAIT as u32 != 0
            || about.is_ok_and(|about| procfs::has_flag(&about, libc::O_NONBLOCK) == Some(true))
    };
    match number {
        libc::SYS_connect | libc::SYS_accept | libc::SYS_accept4 => is_prompt(0),
        libc::SYS_sendmsg | libc::SYS_recvmsg => is_prompt(arguments[2]),
        libc::SYS_sendto | libc::SYS_recvfrom | libc::SYS_sendmmsg | libc::SYS_recvmmsg => {
            is_prompt(arguments[3])
        }
        libc::SYS_getpeername => true,
        _ => {
            MEDIATED.iter().find(|call| call.number == number).is_some_and(|call| match call.when {
                When::OneOf(index, values) => values.contains(&arguments[index as usize]),
                _ => true,
            })
        }
    }
}
