//! The system call itself, and pins.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::{bpf_attr, bpf_cmd};

/// Makes one call, with the attributes that `fill` sets. Any addresses in them must be valid.
pub(crate) fn call(
    command: bpf_cmd,
    fill: impl FnOnce(&mut bpf_attr),
) -> io::Result<(i32, bpf_attr)> {
    // SAFETY: the union holds only integers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: the kernel checks the attributes, and callers pass addresses of the sizes it expects.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<bpf_attr>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok((result as i32, attributes)) }
}

/// A [`call`] that makes a descriptor.
pub(crate) fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new.
    call(command, fill).map(|(descriptor, _)| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

pub(crate) fn number(descriptor: &impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

pub(crate) fn pin(object: &impl AsFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    call(bpf_cmd::BPF_OBJ_PIN, |attributes| {
        attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
        attributes.__bindgen_anon_4.bpf_fd = number(object);
    })
    .map(drop)
}

pub(crate) fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    open(bpf_cmd::BPF_OBJ_GET, |attributes| {
        attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64
    })
}
