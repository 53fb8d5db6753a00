//! Sending with an address, which on a Unix datagram socket is a connection of its own.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use cerco_core::Protocol;
use cerco_enforce::{Datagram, Privileged};
use rustix::event::Timespec;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::thread::CapabilitySet;

use super::reply::Reply;
use super::socket::{Socket, read_address};
use super::unix::Peer;
use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::internet::address;

/// The kernel's limits.
pub(super) const MAX_PIECES: u64 = 1024;
const MAX_DESCRIPTORS: usize = 253;
const MAX_CONTROL: u64 = 128 << 10;
const MAX_TOTAL: u64 = 0x7fff_f000;

/// How much of a stream is copied at a time.
const CHUNK: u64 = 256 << 10;
const MAX_DATAGRAM: u64 = 16 << 20;

/// A `msghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    pub(super) address: u64,
    pub(super) address_length: i32,
    pub(super) _padding: u32,
    pub(super) pieces: u64,
    pub(super) piece_count: u64,
    pub(super) control: u64,
    pub(super) control_length: u64,
    pub(super) flags: u64,
}

/// A `cmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ControlHeader {
    length: u64,
    level: i32,
    kind: i32,
}

const CONTROL_HEADER: usize = size_of::<ControlHeader>();

struct Message {
    address: Vec<u8>,
    /// The address and length of each piece of data, in the caller's memory.
    pieces: Vec<[u64; 2]>,
    control: Vec<u8>,
}

impl Message {
    fn read(call: &Call, at: u64) -> Result<Self> {
        let header: Header = call.read(at)?;
        if header.piece_count > MAX_PIECES {
            return Err(Errno::MSGSIZE);
        }
        if header.control_length > MAX_CONTROL {
            return Err(Errno::NOBUFS);
        }
        let mut pieces = vec![[0; 2]; header.piece_count as usize];
        call.read_into(header.pieces, bytemuck::cast_slice_mut(&mut pieces))?;
        let longest = size_of::<libc::sockaddr_storage>() as i32;
        let length = if header.address == 0 { 0 } else { header.address_length.min(longest) };
        Ok(Self {
            address: read_address(call, header.address, length)?,
            pieces,
            control: call.read_bytes(header.control, header.control_length as usize)?,
        })
    }

    fn total(&self) -> u64 {
        self.pieces.iter().fold(0_u64, |sum, piece| sum.saturating_add(piece[1])).min(MAX_TOTAL)
    }

    /// Copies `length` bytes of the data, from `skip` on.
    fn data(&self, call: &Call, mut skip: u64, length: u64) -> Result<Vec<u8>> {
        let mut data = vec![0; length as usize];
        let mut rest = data.as_mut_slice();
        for &[address, size] in &self.pieces {
            let skipped = skip.min(size);
            skip -= skipped;
            let (part, after) = rest.split_at_mut((size - skipped).min(rest.len() as u64) as usize);
            if !part.is_empty() {
                call.read_into(address.wrapping_add(skipped), part)?;
            }
            rest = after;
        }
        Ok(data)
    }
}

/// Does `send` on the caller's socket, unless the kernel can be left to it.
fn on_socket(call: &Call, flags: i32, send: impl FnOnce(&Socket) -> Result<u64>) -> Result<Reply> {
    let socket = Socket::of(call)?;
    // A stream ignores a message's address, unless the message is to open it.
    let opens = socket.kind != SocketType::STREAM || flags & libc::MSG_FASTOPEN != 0;
    let is_ours = is_unix_datagram(&socket) || (opens && socket.internet(call)?.is_some());
    if socket.is_pinned && !is_ours {
        return Ok(Reply::Resume);
    }
    send(&socket).map(|count| Reply::Value(count as i64))
}

/// Other Unix sockets refuse or ignore the address on a message.
fn is_unix_datagram(socket: &Socket) -> bool {
    socket.is_unix() && socket.kind == SocketType::DGRAM
}

pub(super) fn sendto(call: &Call) -> Result<Reply> {
    on_socket(call, call.int(3), |socket| {
        let address = read_address(call, call.word(4), call.int(5))?;
        let pieces = vec![[call.word(1), call.word(2)]];
        send(call, socket, Message { address, pieces, control: Vec::new() }, call.int(3))
    })
}

pub(super) fn sendmsg(call: &Call) -> Result<Reply> {
    on_socket(call, call.int(2), |socket| {
        send(call, socket, Message::read(call, call.word(1))?, call.int(2))
    })
}

pub(super) fn sendmmsg(call: &Call) -> Result<Reply> {
    const HEADER: u64 = size_of::<Header>() as u64;
    on_socket(call, call.int(3), |socket| {
        let count = u64::from(call.unsigned(2)).min(MAX_PIECES);
        for index in 0..count {
            // Each header is followed by the length sent, and padding.
            let at = call.word(1).wrapping_add(index * (HEADER + 8));
            let outcome = Message::read(call, at).and_then(|message| {
                let total = message.total();
                let sent = send(call, socket, message, call.int(3))?;
                call.write(at.wrapping_add(HEADER), sent as u32).map(|()| sent == total)
            });
            match outcome {
                Ok(true) => {}
                Ok(false) => return Ok(index + 1),
                Err(errno) if index == 0 => return Err(errno),
                Err(_) => return Ok(index),
            }
        }
        Ok(count)
    })
}

fn send(call: &Call, socket: &Socket, mut message: Message, flags: i32) -> Result<u64> {
    let is_stream = socket.kind == SocketType::STREAM;
    let total = message.total();
    if !is_stream && total > MAX_DATAGRAM {
        return Err(Errno::MSGSIZE);
    }
    if flags & libc::MSG_ZEROCOPY != 0 {
        // The kernel would go on reading our copy after it is freed.
        return Err(call.unmediated("MSG_ZEROCOPY", Errno::NOBUFS));
    }
    let peer = is_unix_datagram(socket)
        .then(|| Peer::permitted(call, socket, message.address.clone()))
        .transpose()?;
    let mut address = peer.as_ref().map_or(&message.address, |peer| &peer.address).clone();
    let mut control = std::mem::take(&mut message.control);
    let descriptors = if socket.is_unix() { translate(call, &mut control)? } else { Vec::new() };
    let (mut sent, mut flags, has_ruleset) = (0, flags, call.domain()?.is_some());
    loop {
        let length = if is_stream { CHUNK.min(total - sent) } else { total };
        let result = message.data(call, sent, length).and_then(|data| {
            if !socket.is_unix() {
                return send_out(call, socket, &address, &data, &control, flags);
            }
            let control = std::mem::take(&mut control);
            // Naming a sender other than ourselves takes this capability.
            if let Some(peer) = peer.as_ref().filter(|_| has_ruleset) {
                peer.reach(call, || transmit(socket, &address, &data, &control, flags))
            } else if call.rights.has(CapabilitySet::SYS_ADMIN) {
                let control = [sender(call), control].concat();
                let send = || transmit(socket, &address, &data, &control, flags);
                call.rights.holding(CapabilitySet::SYS_ADMIN, send)
            } else if let Some(helper) = call.run.helper().filter(|_| !is_stream) {
                let sender = (helper, call.process);
                send_through_helper(sender, socket, peer.as_ref(), data, &descriptors, flags)
            } else {
                transmit(socket, &address, &data, &control, flags)
            }
        });
        match result {
            Ok(count) if count < length || sent + count == total => return Ok(sent + count),
            Ok(count) => sent += count,
            Err(_) if sent > 0 => return Ok(sent),
            Err(errno) => {
                if errno == Errno::PIPE && is_stream && flags & libc::MSG_NOSIGNAL == 0 {
                    call.confirm(Ok(()))?;
                    // SAFETY: the call takes numbers.
                    unsafe {
                        libc::syscall(libc::SYS_tgkill, call.process, call.tid, libc::SIGPIPE)
                    };
                }
                return Err(errno);
            }
        }
        address.clear();
        flags &= !libc::MSG_FASTOPEN;
    }
}

/// Sends on any socket but a Unix one. The data is copied first, or it could be what a new mark
/// was to keep in.
fn send_out(
    call: &Call,
    socket: &Socket,
    to: &[u8],
    data: &[u8],
    control: &[u8],
    flags: i32,
) -> Result<u64> {
    let Some((internet, inet)) = socket.internet(call)? else {
        let send = || transmit(socket, to, data, control, flags);
        // Netlink goes by the sender's capabilities, and never waits.
        let is_netlink = socket.family == AddressFamily::NETLINK;
        return if is_netlink { call.as_caller(send) } else { call.within_ruleset(send) };
    };
    if chooses_route(control)? {
        return Err(call.refuse_route());
    }
    let send = |to: Option<_>| {
        let to = to.map(address::encode).unwrap_or_default();
        call.within_ruleset(|| transmit(socket, &to, data, control, flags))
    };
    let is_stream = inet.protocol == Protocol::Tcp;
    if to.is_empty() || (is_stream && flags & libc::MSG_FASTOPEN == 0) {
        return send(None);
    }
    match address::parse_loosely(to, inet.is_v6)? {
        None => send(None),
        Some(to) if is_stream => {
            internet.connect_stream(inet, to, call.process, |to| send(Some(to)))
        }
        Some(to) if to.port() == 0 && inet.protocol == Protocol::Udp => Err(Errno::INVAL),
        Some(to) => match internet.permit_datagram(inet, to, call.process)? {
            None => Ok(data.len() as u64),
            permitted => send(permitted),
        },
    }
}

/// Whether a message has IP options or extension headers.
fn chooses_route(mut control: &[u8]) -> Result<bool> {
    use libc::{IPV6_2292DSTOPTS, IPV6_2292HOPOPTS, IPV6_2292RTHDR, SOL_IPV6};
    while let Some(header) = control.get(..CONTROL_HEADER) {
        let ControlHeader { length, level, kind } = bytemuck::pod_read_unaligned(header);
        if !(CONTROL_HEADER as u64..=control.len() as u64).contains(&length) {
            return Err(Errno::INVAL);
        }
        match (level, kind) {
            (libc::SOL_IP, libc::IP_RETOPTS)
            | (SOL_IPV6, IPV6_2292DSTOPTS | IPV6_2292HOPOPTS | IPV6_2292RTHDR)
            | (SOL_IPV6, libc::IPV6_HOPOPTS..=libc::IPV6_DSTOPTS) => return Ok(true),
            _ => control = control.get((length as usize).next_multiple_of(8)..).unwrap_or_default(),
        }
    }
    Ok(false)
}

/// Has the receiver of a datagram see the caller as its sender.
fn send_through_helper(
    (helper, sender): (&dyn Privileged, u32),
    socket: &Socket,
    peer: Option<&Peer>,
    data: Vec<u8>,
    passed: &[OwnedFd],
    flags: i32,
) -> Result<u64> {
    let (name, file) = (peer.and_then(Peer::abstract_name), peer.and_then(|it| it.file.as_ref()));
    if let Some(peer) =
        peer.filter(|peer| !peer.address.is_empty() && name.is_none() && file.is_none())
    {
        // The address is malformed, and the kernel says how.
        return transmit(socket, &peer.address, &data, &[], flags);
    }
    let descriptors = [socket.fd.as_fd()].into_iter().chain(file.map(AsFd::as_fd));
    let descriptors: Vec<_> = descriptors.chain(passed.iter().map(AsFd::as_fd)).collect();
    let datagram = Datagram { sender, name, to_file: file.is_some(), data };
    let mut deadline = None;
    loop {
        match helper.send(&datagram, &descriptors).map_err(|_| Errno::IO)? {
            0 => return Ok(datagram.data.len() as u64),
            libc::EAGAIN => {}
            error => return Err(Errno::from_raw_os_error(error)),
        }
        let blocks = !rustix::fs::fcntl_getfl(&socket.fd)?.contains(OFlags::NONBLOCK);
        let timeout = sockopt::socket_timeout(&socket.fd, sockopt::Timeout::Send)?;
        let is_late = timeout.is_some_and(|timeout| {
            *deadline.get_or_insert(Instant::now() + timeout) <= Instant::now()
        });
        if !blocks || flags & libc::MSG_DONTWAIT != 0 || is_late {
            return Err(Errno::AGAIN);
        }
        // A socket that isn't connected gives no sign when its receiver has room.
        rustix::event::poll(&mut [], Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 }))?;
    }
}

fn transmit(socket: &Socket, to: &[u8], data: &[u8], control: &[u8], flags: i32) -> Result<u64> {
    let piece = [data.as_ptr() as u64, data.len() as u64];
    let header = Header {
        address: if to.is_empty() { 0 } else { to.as_ptr() as u64 },
        address_length: to.len() as i32,
        pieces: piece.as_ptr() as u64,
        piece_count: 1,
        control: control.as_ptr() as u64,
        control_length: control.len() as u64,
        ..Header::zeroed()
    };
    let (fd, flags) = (socket.fd.as_raw_fd(), flags | libc::MSG_NOSIGNAL);
    // SAFETY: `header` is laid out as a `msghdr`, and all that it points to outlives the call.
    checked(unsafe { libc::syscall(libc::SYS_sendmsg, fd, &raw const header, flags) })
        .map(i64::cast_unsigned)
}

/// A control message that names the caller as the sender. One of the caller's own overrides it.
fn sender(call: &Call) -> Vec<u8> {
    let ids = [call.process, call.credentials.uids[0], call.credentials.gids[0], 0];
    let length = (CONTROL_HEADER + size_of::<libc::ucred>()) as u64;
    let header = ControlHeader { length, level: libc::SOL_SOCKET, kind: libc::SCM_CREDENTIALS };
    [bytemuck::bytes_of(&header), bytemuck::bytes_of(&ids)].concat()
}

/// Rewrites the caller's descriptors as copies of our own, which it returns, and checks the pid in
/// any credentials. It must find every message that the kernel will.
fn translate(call: &Call, control: &mut [u8]) -> Result<Vec<OwnedFd>> {
    let mut copies = Vec::new();
    let mut at = 0;
    while let Some(header) = control.get(at..at + CONTROL_HEADER) {
        let header: ControlHeader = bytemuck::pod_read_unaligned(header);
        let end = at.checked_add(header.length as usize).ok_or(Errno::INVAL)?;
        let body = control.get_mut(at + CONTROL_HEADER..end).ok_or(Errno::INVAL)?;
        match (header.level, header.kind) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                for number in body.as_chunks_mut::<4>().0 {
                    if copies.len() == MAX_DESCRIPTORS {
                        return Err(Errno::INVAL);
                    }
                    let copy = call.duplicate(i32::from_ne_bytes(*number))?;
                    *number = copy.as_raw_fd().to_ne_bytes();
                    copies.push(copy);
                }
            }
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => {
                let [pid, uid, gid]: [u32; 3] =
                    bytemuck::try_pod_read_unaligned(body).map_err(|_| Errno::INVAL)?;
                if call.our_id(pid) != Ok(call.process) {
                    return Err(Errno::PERM);
                }
                // A user namespace has other numbers for them.
                let own = [call.credentials.uids[0], call.credentials.gids[0]];
                let [uid, gid] = if call.has_user_namespace()? { own } else { [uid, gid] };
                body.copy_from_slice(bytemuck::bytes_of(&[call.process, uid, gid]));
                if !call.rights.has(CapabilitySet::SYS_ADMIN) {
                    body[..4].copy_from_slice(&std::process::id().to_ne_bytes());
                }
            }
            _ => {}
        }
        at = end.next_multiple_of(8);
    }
    Ok(copies)
}
