//! Accepting connections, where no eBPF program sees them arrive.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::sockopt;

use super::reply::Reply;
use super::socket::{MAX_ADDRESS, Socket, write_address};
use crate::caller::Call;
use crate::errno::{Result, owned};
use crate::internet::address;
use crate::internet::sockets::Inet;

pub(super) fn accept(call: &Call, flags: i32) -> Result<Reply> {
    loop {
        let mut socket = Socket::of(call)?;
        if socket.is_pinned && !socket.is_internet() {
            return Ok(Reply::Resume);
        }
        if would_wait_for_good(&socket)? {
            wait_without_holding(socket.fd)?;
            socket = Socket::of(call)?;
        }
        let (mut peer, mut length) = ([0_u8; MAX_ADDRESS], MAX_ADDRESS as u32);
        let (fd, own_flags) = (socket.fd.as_raw_fd(), flags | libc::SOCK_CLOEXEC);
        // SAFETY: the kernel writes at most `length` bytes, and gives a new descriptor.
        let file = unsafe {
            owned(libc::accept4(fd, peer.as_mut_ptr().cast(), &mut length, own_flags).into())
        }?;
        let peer = &peer[..length as usize];
        if let Some((internet, server)) = socket.internet(call)? {
            let from: SocketAddr = address::parse(peer, server.is_v6)?.ok_or(Errno::CONNABORTED)?;
            let ends = (server, Inet::of(file.as_fd())?);
            if internet.permit_accepted(ends, from, call.process).is_err() {
                // Closing it is a reset then.
                let _ = sockopt::set_socket_linger(&file, Some(Duration::ZERO));
                continue;
            }
        }
        if call.word(1) != 0 {
            write_address(call, call.word(1), call.word(2), peer)?;
        }
        return Ok(Reply::File {
            file,
            writable: false,
            close_on_exec: flags & libc::SOCK_CLOEXEC != 0,
        });
    }
}

fn would_wait_for_good(socket: &Socket) -> Result<bool> {
    Ok(!rustix::fs::fcntl_getfl(&socket.fd)?.contains(OFlags::NONBLOCK)
        && sockopt::socket_acceptconn(&socket.fd)?
        && sockopt::socket_timeout(&socket.fd, sockopt::Timeout::Recv)?.is_none())
}

/// Our copy would keep the port taken for a moment after its server was killed.
fn wait_without_holding(socket: OwnedFd) -> Result<()> {
    let watcher = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    epoll::add(&watcher, &socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    drop(socket);
    epoll::wait(&watcher, &mut [std::mem::MaybeUninit::uninit()], None).map(drop)
}
