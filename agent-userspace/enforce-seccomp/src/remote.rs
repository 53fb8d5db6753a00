//! The memory of another process.

use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::errno::{Result, checked};

/// No page is smaller, so a read that stays inside one succeeds or fails whole.
pub(crate) const PAGE: u64 = 4096;

/// Docker before version 23 denies the calls that copy between processes, but not `/proc/PID/mem`.
static HAS_CALLS: LazyLock<bool> = LazyLock::new(|| {
    let null = std::ptr::null();
    // SAFETY: nothing is copied.
    unsafe { libc::process_vm_readv(std::process::id() as i32, null, 0, null, 0, 0) == 0 }
});

pub(crate) fn read(tid: u32, address: u64, buffer: &mut [u8]) -> Result<()> {
    let read = if *HAS_CALLS {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as _, ..local };
        // SAFETY: `local` covers `buffer`, and the kernel checks `remote`.
        checked(unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) } as i64)?
            as usize
    } else {
        rustix::io::pread(open(tid, OFlags::RDONLY)?, &mut *buffer, address)
            .or(Err(Errno::FAULT))?
    };
    if read == buffer.len() { Ok(()) } else { Err(Errno::FAULT) }
}

pub(crate) fn write(tid: u32, address: u64, bytes: &[u8]) -> Result<()> {
    let written = if *HAS_CALLS {
        let local = libc::iovec { iov_base: bytes.as_ptr() as _, iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as _, ..local };
        // SAFETY: `local` covers `bytes`, and the kernel checks `remote`.
        checked(unsafe { libc::process_vm_writev(tid as i32, &local, 1, &remote, 1, 0) } as i64)?
            as usize
    } else {
        rustix::io::pwrite(open(tid, OFlags::WRONLY)?, bytes, address).or(Err(Errno::FAULT))?
    };
    if written == bytes.len() { Ok(()) } else { Err(Errno::FAULT) }
}

/// Fails as the calls would.
fn open(tid: u32, access: OFlags) -> Result<std::os::fd::OwnedFd> {
    rustix::fs::open(format!("/proc/{tid}/mem"), access | OFlags::CLOEXEC, Mode::empty())
        .map_err(|errno| if errno == Errno::NOENT { Errno::SRCH } else { Errno::PERM })
}

/// Reads a C string that, with its NUL, takes at most `limit` bytes.
pub(crate) fn read_string(
    copy: impl Fn(u64, &mut [u8]) -> Result<()>,
    address: u64,
    limit: usize,
) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < limit {
        let start = text.len();
        let at = address.wrapping_add(start as u64);
        let wanted = if start == 0 { 256 } else { limit - start };
        text.resize(start + wanted.min(limit).min((PAGE - at % PAGE) as usize), 0);
        copy(at, &mut text[start..])?;
        if let Some(end) = text[start..].iter().position(|&byte| byte == 0) {
            text.truncate(start + end);
            return Ok(text);
        }
    }
    Err(Errno::NAMETOOLONG)
}
