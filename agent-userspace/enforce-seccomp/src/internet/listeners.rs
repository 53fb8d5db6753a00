//! Finding out who listens at a destination on this machine, by the kernel's own lookup.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use cerco_core::Protocol;
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::address::loopback_like;
use crate::errno::{Result, checked};

/// The dashboard's listening socket has this limit on its bytes per second, which anyone can look up.
const DASHBOARD_RATE: u32 = 4_100_000_517;

/// The most sockets of the run that can share a port and all count as its own.
const SHARING: usize = 1024;

const BY_FAMILY: u16 = 20;
/// The attribute that holds a `tcp_info`, and where that has the limit.
const INFO: u16 = 2;
const RATE_AT: usize = 112;
/// Where the answer has the socket's cookie, and where its attributes start.
const COOKIE_AT: usize = 60;
const ATTRIBUTES_AT: usize = 88;

/// Makes a listening socket one that no run on the `rootless` backend can connect to.
pub fn mark_dashboard(socket: &impl AsFd) -> io::Result<()> {
    let (fd, rate) = (socket.as_fd().as_raw_fd(), DASHBOARD_RATE);
    // SAFETY: the kernel reads four bytes.
    checked(unsafe {
        libc::setsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_MAX_PACING_RATE,
            (&raw const rate).cast(),
            4,
        )
    })?;
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listener {
    /// The address is a loopback one, and nothing listens there.
    Absent,
    /// The run's own, at a loopback address.
    Own,
    Dashboard,
    Other,
}

/// An `nlmsghdr` and an `inet_diag_req_v2`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Question {
    length: u32,
    kind: u16,
    flags: u16,
    _numbers: [u32; 2],
    family: u8,
    protocol: u8,
    wanted: u8,
    _padding: u8,
    states: u32,
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

pub(super) struct Listeners {
    netlink: OwnedFd,
    /// The cookies of the sockets that the run has had at each port.
    own: HashMap<(Protocol, u16), VecDeque<u64>>,
}

impl Listeners {
    pub(super) fn new() -> Result<Self> {
        let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
        let netlink =
            rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
        Ok(Self { netlink, own: HashMap::new() })
    }

    pub(super) fn note_own(&mut self, protocol: Protocol, port: u16, cookie: u64) {
        let cookies = self.own.entry((protocol, port)).or_default();
        if !cookies.contains(&cookie) {
            cookies.truncate(SHARING);
            cookies.push_front(cookie);
        }
    }

    /// A socket on the wildcard address matches every destination, local or not. So only a loopback
    /// destination can count as the run's own.
    pub(super) fn find(
        &self,
        protocol: Protocol,
        from: SocketAddr,
        to: SocketAddr,
    ) -> Result<Listener> {
        if protocol == Protocol::Icmp {
            return Ok(Listener::Other);
        }
        let is_loopback = to.ip().is_loopback();
        let Some(answer) = self.ask(protocol, from, to)? else {
            return Ok(if is_loopback { Listener::Absent } else { Listener::Other });
        };
        let cookie = number(&answer, COOKIE_AT).map(u64::from_ne_bytes).ok_or(Errno::IO)?;
        let is_own = self.own.get(&(protocol, to.port())).is_some_and(|all| all.contains(&cookie));
        Ok(match is_own {
            true if is_loopback => Listener::Own,
            false if rate(&answer) == Some(DASHBOARD_RATE.into()) => Listener::Dashboard,
            _ => Listener::Other,
        })
    }

    fn ask(&self, protocol: Protocol, from: SocketAddr, to: SocketAddr) -> Result<Option<Vec<u8>>> {
        let octets = |address: SocketAddr| match address.ip() {
            IpAddr::V4(ip) => std::array::from_fn(|at| ip.octets().get(at).copied().unwrap_or(0)),
            IpAddr::V6(ip) => ip.octets(),
        };
        let is_tcp = protocol == Protocol::Tcp;
        // The kernel takes them the other way round for UDP.
        let ends = if is_tcp { [to, from] } else { [from, to] };
        let question = Question {
            length: size_of::<Question>() as u32,
            kind: BY_FAMILY,
            flags: libc::NLM_F_REQUEST as u16,
            family: if to.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8,
            protocol: if is_tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP } as u8,
            wanted: u8::from(is_tcp) << (INFO - 1),
            states: u32::MAX,
            ports: ends.map(|end| end.port().to_be_bytes()),
            addresses: ends.map(octets),
            // A listener may be bound to the loopback device, which is the first.
            interface: to.ip().is_loopback().into(),
            cookie: [u32::MAX; 2],
            ..Question::zeroed()
        };
        // It has answered by the time that the question is sent.
        rustix::net::send(&self.netlink, bytemuck::bytes_of(&question), SendFlags::empty())?;
        let mut answer = vec![0; 2048];
        let (length, _) = rustix::net::recv(&self.netlink, &mut answer[..], RecvFlags::DONTWAIT)?;
        answer.truncate(length);
        if number(&answer, 4).map(u16::from_ne_bytes) == Some(BY_FAMILY) {
            return Ok(Some(answer));
        }
        let is_absent = number(&answer, 16).map(i32::from_ne_bytes) == Some(-libc::ENOENT);
        if is_absent { Ok(None) } else { Err(Errno::IO) }
    }
}

/// Finds the dashboard, for a process that connects on a run's behalf and can make no such socket later.
pub struct Dashboards(Option<Mutex<Listeners>>);

impl Dashboards {
    /// In the caller's network namespace.
    pub fn open() -> Self {
        Self(Listeners::new().ok().map(Mutex::new))
    }

    /// Whether a connection to `to` would reach one. If that can't be told, any loopback address might.
    pub fn is_at(&self, to: SocketAddr) -> bool {
        let listeners = self.0.as_ref().and_then(|it| it.lock().ok());
        let found = listeners.and_then(|it| it.find(Protocol::Tcp, loopback_like(to, 0), to).ok());
        found.map_or(to.ip().is_loopback(), |listener| listener == Listener::Dashboard)
    }
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn rate(answer: &[u8]) -> Option<u64> {
    let mut at = ATTRIBUTES_AT;
    while u16::from_ne_bytes(number(answer, at + 2)?) != INFO {
        at += usize::from(u16::from_ne_bytes(number(answer, at)?)).max(4).next_multiple_of(4);
    }
    number(answer, at + 4 + RATE_AT).map(u64::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use rustix::net::sockopt::socket_cookie;

    use super::*;

    #[test]
    fn it_tells_the_runs_sockets_from_the_dashboard_and_others() {
        let mut listeners = Listeners::new().unwrap();
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let ends = [
            (Protocol::Tcp, tcp.local_addr().unwrap()),
            (Protocol::Udp, udp.local_addr().unwrap()),
        ];
        let find = |listeners: &Listeners| {
            ends.map(|(protocol, to)| {
                listeners.find(protocol, "0.0.0.0:0".parse().unwrap(), to).unwrap()
            })
        };
        assert!(find(&listeners) == [Listener::Other; 2]);
        mark_dashboard(&tcp).unwrap();
        assert!(find(&listeners) == [Listener::Dashboard, Listener::Other]);
        for ((protocol, at), socket) in ends.into_iter().zip([tcp.as_fd(), udp.as_fd()]) {
            listeners.note_own(protocol, at.port(), socket_cookie(socket).unwrap());
        }
        assert!(find(&listeners) == [Listener::Own; 2]);
    }
}
