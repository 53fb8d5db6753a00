//! Shows a socket that was sent to the resolver, the proxy or the sink the address that it asked for.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use bytemuck::Zeroable;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};

use super::reply::{DONE, Reply};
use super::send::{Header, MAX_PIECES};
use super::socket::{MAX_ADDRESS, Socket, write_address};
use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::internet::address;

/// No datagram is longer, and no control data that comes with one.
const MAX_LENGTH: u64 = 1 << 16;

struct Steered<F> {
    socket: Socket,
    shown: F,
}

/// `None` for any other socket. Nothing rests on this, so the descriptor may change meanwhile.
fn steered(
    call: &Call,
    only_datagrams: bool,
) -> Result<Option<Steered<impl Fn(SocketAddr) -> SocketAddr + use<>>>> {
    let inode = || {
        rustix::fs::stat(format!("/proc/{}/fd/{}", call.tid, call.int(0))).ok().map(|it| it.st_ino)
    };
    let Some(shown) = inode().and_then(|inode| call.run.internet()?.shown(inode)) else {
        return Ok(None);
    };
    let socket = Socket::of(call)?;
    let is_wanted = socket.is_internet() && (socket.kind == SocketType::DGRAM || !only_datagrams);
    Ok(is_wanted.then_some(Steered { socket, shown }))
}

/// What a datagram came with.
struct Received {
    length: i64,
    from: Vec<u8>,
    control: Vec<u8>,
    flags: u32,
}

impl<F: Fn(SocketAddr) -> SocketAddr> Steered<F> {
    fn restore(&self, peer: &[u8]) -> Vec<u8> {
        match address::parse(peer, self.socket.family == AddressFamily::INET6) {
            Ok(Some(peer)) => address::encode((self.shown)(peer)),
            _ => peer.to_vec(),
        }
    }

    /// Receives into the caller's `pieces`.
    fn receive(
        &self,
        call: &Call,
        pieces: &[[u64; 2]],
        control: u64,
        flags: i32,
    ) -> Result<Received> {
        let room = pieces.iter().fold(0_u64, |sum, piece| sum.saturating_add(piece[1]));
        let [mut data, mut control] =
            [room, control].map(|it| vec![0; it.min(MAX_LENGTH) as usize]);
        let (mut from, piece) = ([0; MAX_ADDRESS], [data.as_mut_ptr() as u64, data.len() as u64]);
        let mut header = Header {
            address: from.as_mut_ptr() as u64,
            address_length: MAX_ADDRESS as i32,
            pieces: piece.as_ptr() as u64,
            piece_count: 1,
            control: control.as_mut_ptr() as u64,
            control_length: control.len() as u64,
            ..Header::zeroed()
        };
        let fd = self.socket.fd.as_raw_fd();
        // SAFETY: `header` is laid out as a `msghdr`, and all that it points to outlives the call.
        let length =
            checked(unsafe { libc::syscall(libc::SYS_recvmsg, fd, &raw mut header, flags) })?;
        let mut rest = &data[..data.len().min(length as usize)];
        for &[address, size] in pieces {
            let part;
            (part, rest) = rest.split_at(rest.len().min(size as usize));
            call.write_bytes(address, part)?;
        }
        control.truncate(header.control_length as usize);
        let from = self.restore(&from[..header.address_length as usize]);
        Ok(Received { length, from, control, flags: header.flags as u32 })
    }

    fn receive_message(&self, call: &Call, at: u64, flags: i32) -> Result<i64> {
        let mut header: Header = call.read(at)?;
        if header.piece_count > MAX_PIECES {
            return Err(Errno::MSGSIZE);
        }
        let mut pieces = vec![[0; 2]; header.piece_count as usize];
        call.read_into(header.pieces, bytemuck::cast_slice_mut(&mut pieces))?;
        let received = self.receive(call, &pieces, header.control_length, flags)?;
        call.write_bytes(header.control, &received.control)?;
        if header.address != 0 {
            let room = received.from.len().min(header.address_length.max(0) as usize);
            call.write_bytes(header.address, &received.from[..room])?;
            header.address_length = received.from.len() as i32;
        }
        (header.control_length, header.flags) =
            (received.control.len() as u64, received.flags.into());
        call.write(at, header).map(|()| received.length)
    }
}

pub(super) fn getpeername(call: &Call) -> Result<Reply> {
    let Some(steered) = steered(call, false)? else { return Ok(Reply::Resume) };
    let peer = rustix::net::getpeername(&steered.socket.fd)?.ok_or(Errno::NOTCONN)?;
    let peer = address::encode((steered.shown)(peer.try_into()?));
    write_address(call, call.word(1), call.word(2), &peer).map(|()| DONE)
}

pub(super) fn recvfrom(call: &Call) -> Result<Reply> {
    let Some(steered) = steered(call, true)? else { return Ok(Reply::Resume) };
    let received = steered.receive(call, &[[call.word(1), call.word(2)]], 0, call.int(3))?;
    write_address(call, call.word(4), call.word(5), &received.from)?;
    Ok(Reply::Value(received.length))
}

pub(super) fn recvmsg(call: &Call) -> Result<Reply> {
    let Some(steered) = steered(call, true)? else { return Ok(Reply::Resume) };
    steered.receive_message(call, call.word(1), call.int(2)).map(Reply::Value)
}

/// Gives one message at a time, as the kernel may.
pub(super) fn recvmmsg(call: &Call) -> Result<Reply> {
    let steered = steered(call, true)?.filter(|_| call.unsigned(2) != 0);
    let Some(steered) = steered else { return Ok(Reply::Resume) };
    let length =
        steered.receive_message(call, call.word(1), call.int(3) & !libc::MSG_WAITFORONE)?;
    call.write(call.word(1).wrapping_add(size_of::<Header>() as u64), length as u32)?;
    Ok(Reply::Value(1))
}
