//! The socket that a stopped call is made on.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use cerco_core::Builtin;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, sockopt};

use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::internet::judge::Internet;
use crate::internet::sockets::Inet;

pub(super) const MAX_ADDRESS: usize = size_of::<libc::sockaddr_storage>();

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

    pub(super) fn is_internet(&self) -> bool {
        matches!(self.family, AddressFamily::INET | AddressFamily::INET6)
    }

    /// What judges it, if it is an Internet socket and no eBPF program does.
    pub(super) fn internet<'a>(
        &'a self,
        call: &'a Call,
    ) -> Result<Option<(&'a Internet, Inet<'a>)>> {
        let Some(internet) = call.run.internet().filter(|_| self.is_internet()) else {
            return Ok(None);
        };
        if call.run.proving.load(SeqCst) {
            return Err(Errno::PERM);
        }
        let refuse =
            |errno| call.refuse_system("a socket of another protocol", Builtin::Protocol, errno);
        Ok(Some((internet, Inet::of(self.fd.as_fd()).map_err(refuse)?)))
    }

    pub(super) fn connect(&self, address: &[u8]) -> Result<()> {
        let (fd, length) = (self.fd.as_raw_fd(), address.len() as u32);
        // SAFETY: the kernel copies `length` bytes, whatever their alignment.
        checked(unsafe { libc::connect(fd, address.as_ptr().cast(), length) }).map(drop)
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

/// Gives the caller an address as the kernel would: as much as there is room for, and its length.
pub(super) fn write_address(call: &Call, at: u64, length_at: u64, address: &[u8]) -> Result<()> {
    let room = usize::try_from(call.read::<i32>(length_at)?).map_err(|_| Errno::INVAL)?;
    call.write_bytes(at, &address[..room.min(address.len())])?;
    call.write(length_at, address.len() as u32)
}

impl Call<'_> {
    /// Refuses what could send a packet by way of another host.
    pub(super) fn refuse_route(&self) -> Errno {
        self.refuse_system("packet with IP options", Builtin::Protocol, Errno::PERM)
    }
}
