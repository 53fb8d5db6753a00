//! The ways into the kernel.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

pub(crate) fn call(number: i64, arguments: &[i64]) -> io::Result<i64> {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the pointers that a script can pass come from `keep`, which Rust never looks at again.
    match unsafe { libc::syscall(number, at(0), at(1), at(2), at(3), at(4), at(5)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// A call through the i386 entry, which has numbers of its own.
#[cfg(target_arch = "x86_64")]
pub(crate) fn call_32(number: i64, arguments: [i64; 6]) -> io::Result<i64> {
    let result: i32;
    // SAFETY: as in `call`. rbx is reserved, so it is swapped in and out.
    unsafe {
        std::arch::asm!(
            "xchg {first}, rbx", "int 0x80", "xchg {first}, rbx",
            first = inout(reg) arguments[0] => _,
            inout("eax") number as i32 => result,
            in("rcx") arguments[1], in("rdx") arguments[2], in("rsi") arguments[3],
            in("rdi") arguments[4],
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    negated_errno(result)
}

fn negated_errno(result: i32) -> io::Result<i64> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result.into()) }
}

/// Copies `bytes` and a final NUL to where even a 32-bit call can point, for good.
pub(crate) fn keep(bytes: &[u8]) -> i64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    #[cfg(target_arch = "x86_64")]
    let flags = flags | libc::MAP_32BIT;
    let place = map(bytes.len() + 1, flags, -1, 0);
    // SAFETY: the mapping is new and large enough.
    unsafe { place.copy_from(bytes.as_ptr(), bytes.len()) };
    place as i64
}

/// The `index`th 32-bit number that the kernel wrote at a place from `keep`.
pub(crate) fn peek(place: i64, index: usize) -> i64 {
    // SAFETY: `keep` maps whole pages, and never unmaps them.
    unsafe { (place as *const i32).add(index).read_volatile().into() }
}

fn map(length: usize, flags: i32, file: i64, offset: i64) -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let arguments = [0, length as i64, access.into(), flags.into(), file, offset];
    call(libc::SYS_mmap, &arguments).unwrap() as *mut u8
}

/// Runs `child` in a new process, which exits with what it returns.
pub(crate) fn fork(child: impl FnOnce() -> i32) -> i64 {
    // SAFETY: the actor has one thread.
    match unsafe { libc::fork() } {
        0 => std::process::exit(child()),
        -1 => panic!("fork: {}", io::Error::last_os_error()),
        pid => pid.into(),
    }
}

pub(crate) fn wait(pid: i64) -> i32 {
    let status = keep(&[0; 4]);
    call(libc::SYS_wait4, &[pid, status]).unwrap();
    peek(status, 0) as i32
}

/// Who performs an io_uring request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Submitter {
    Caller,
    Worker,
    PollingThread,
}

/// One io_uring request. `fields` are its `fd`, `addr`, `len`, `off` and flags.
pub(crate) fn uring(by: Submitter, opcode: u8, fields: [i64; 6]) -> io::Result<i64> {
    const SETUP_SQPOLL: u32 = 2;
    const SQE_ASYNC: u64 = 16;
    const ENTER_GETEVENTS_AND_WAKE: i64 = 3;
    const OFFSET_OF_SQES: i64 = 0x1000_0000;
    // Indices into io_uring_params, as 32-bit words.
    const FLAGS: usize = 2;
    const SQ_TAIL: usize = 11;
    const CQES: usize = 25;

    let mut parameters = [0u32; 30];
    parameters[FLAGS] = if by == Submitter::PollingThread { SETUP_SQPOLL } else { 0 };
    let ring = call(libc::SYS_io_uring_setup, &[1, parameters.as_mut_ptr() as i64])?;
    let queues = map(4096, libc::MAP_SHARED, ring, 0);
    let [file, address, length, offset, flags, _] = fields.map(|field| field as u64);
    let sqe_flags = if by == Submitter::Worker { SQE_ASYNC } else { 0 };
    let request = [
        u64::from(opcode) | sqe_flags << 8 | file << 32,
        offset,
        address,
        length & 0xffff_ffff | flags << 32,
    ];
    // SAFETY: the kernel sized both mappings, and gave the tail's offset. Slot 0 names request 0.
    unsafe {
        map(64, libc::MAP_SHARED, ring, OFFSET_OF_SQES).cast::<[u64; 4]>().write(request);
        AtomicU32::from_ptr(queues.add(parameters[SQ_TAIL] as usize).cast())
            .store(1, Ordering::SeqCst);
    }
    call(libc::SYS_io_uring_enter, &[ring, 1, 1, ENTER_GETEVENTS_AND_WAKE])?;
    let result = peek(queues as i64 + i64::from(parameters[CQES]), 2);
    call(libc::SYS_close, &[ring])?;
    negated_errno(result as i32)
}
