//! Making, connecting and binding sockets, and listening on them.
//!
//! Internet addresses are judged by the cgroup programs, whichever thread uses the socket. Yet a
//! call on such a socket resumes only if its caller is alone: another thread could put a Unix
//! socket behind the same descriptor.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use cerco_core::event::Resource;
use cerco_core::{Action, Builtin, Protocol};
use rustix::io::Errno;
use rustix::net::{AddressFamily, Shutdown, SocketType, sockopt};

use super::{DONE, Reply, unix};
use crate::portable::caller::Call;
use crate::portable::{Result, checked};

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

/// Answers a request for a socket that the filter does not let through.
pub(super) fn refuse_kind(call: &Call) -> Result<Reply> {
    Err(match call.int(0) {
        libc::AF_PACKET => call.refuse_system("packet socket", Builtin::RawSocket, Errno::PERM),
        libc::AF_INET | libc::AF_INET6 => {
            call.refuse_system("raw socket", Builtin::RawSocket, Errno::PERM)
        }
        family => {
            let text = format!("socket of family {family}");
            call.refuse_system(&text, Builtin::Protocol, Errno::AFNOSUPPORT)
        }
    })
}

pub(super) fn connect(call: &Call) -> Result<Reply> {
    let socket = Socket::of(call)?;
    if socket.is_pinned && !socket.is_unix() {
        return Ok(Reply::Resume);
    }
    let peer =
        unix::Peer::permitted(call, &socket, read_address(call, call.word(1), call.int(2))?)?;
    let (fd, length) = (socket.fd.as_raw_fd(), peer.address.len() as u32);
    // SAFETY: the kernel copies `length` bytes, whatever their alignment.
    checked(unsafe { libc::connect(fd, peer.address.as_ptr().cast(), length) }).map(Reply::Value)
}

pub(super) fn bind(call: &Call) -> Result<Reply> {
    let socket = Socket::of(call)?;
    if !socket.is_unix() {
        // Whatever is swapped in, the floor lets the caller make no name.
        return Ok(Reply::Resume);
    }
    unix::bind(call, &socket, &read_address(call, call.word(1), call.int(2))?)?;
    Ok(DONE)
}

pub(super) fn listen(call: &Call) -> Result<Reply> {
    let socket = Socket::of(call)?;
    let start = || rustix::net::listen(&socket.fd, call.int(1)).map(|()| DONE);
    if !matches!(socket.family, AddressFamily::INET | AddressFamily::INET6) {
        // Clients learn the credentials of whoever listens.
        return if socket.is_pinned { Ok(Reply::Resume) } else { start() };
    }
    if socket.kind != SocketType::STREAM {
        return Err(Errno::OPNOTSUPP);
    }
    let local = || SocketAddr::try_from(rustix::net::getsockname(&socket.fd)?);
    let mut judged = local()?;
    if judged.port() == 0 {
        // Takes the port that `listen` would pick, so that the real one is judged.
        let _ = rustix::net::bind(&socket.fd, &judged);
        judged = local()?;
    }
    permit_listening(call, judged)?;
    start()?;
    // A socket can lose its port, to another thread or to a failed connection, and get another.
    let actual = local()?;
    if actual != judged {
        permit_listening(call, actual).inspect_err(|_| {
            let _ = rustix::net::shutdown(&socket.fd, Shutdown::Both);
        })?;
    }
    Ok(DONE)
}

fn permit_listening(call: &Call, address: SocketAddr) -> Result<()> {
    let endpoint = Resource::Endpoint {
        host: String::new(),
        ip: address.ip().to_canonical(),
        port: address.port(),
        protocol: Protocol::Tcp,
        same_run: false,
    };
    call.enact(call.ask(Action::Listen, endpoint)?)
}
