//! The socket that a stopped call is made on.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, sockopt};

use crate::caller::Call;
use crate::errno::{Result, checked};

const MAX_ADDRESS: usize = size_of::<libc::sockaddr_storage>();

/// Our copy of the caller's socket.
pub(super) struct Socket {
    pub(super) fd: OwnedFd,
    pub(super) family: AddressFamily,
    pub(super) kind: SocketType,
    /// Whether the caller's descriptor is sure to lead here still, if its call resumes.
    pub(super) is_pinned: bool,
}

impl Socket {
    /// The socket in the call's first argument.
    pub(super) fn of(call: &Call) -> Result<Self> {
        // In this order: a thread could swap the descriptor and then end.
        let is_pinned = call.is_alone();
        let fd = call.duplicate(call.int(0))?;
        let (family, kind) = (sockopt::socket_domain(&fd)?, sockopt::socket_type(&fd)?);
        Ok(Self { fd, family, kind, is_pinned })
    }

    pub(super) fn is_unix(&self) -> bool {
        self.family == AddressFamily::UNIX
    }

    pub(super) fn bind(&self, address: &[u8]) -> Result<()> {
        let (fd, length) = (self.fd.as_raw_fd(), address.len() as u32);
        // SAFETY: the kernel copies `length` bytes, whatever their alignment.
        checked(unsafe { libc::bind(fd, address.as_ptr().cast(), length) }).map(drop)
    }
}

pub(super) fn read_address(call: &Call, address: u64, length: i32) -> Result<Vec<u8>> {
    let length = usize::try_from(length).ok().filter(|&length| length <= MAX_ADDRESS);
    call.read_bytes(address, length.ok_or(Errno::INVAL)?)
}
