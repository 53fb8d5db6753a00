//! Where a datagram socket is connected while it may not send.
//!
//! Programs connect such sockets just to learn a route, so connecting is never refused. The sink is
//! at the address that the real route would start from, which makes `getsockname` say the same.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::address::{canonical, in_form_of};
use crate::errno::{Result, errno};

/// One socket that receives, and one that finds routes.
struct Family {
    receiver: UdpSocket,
    prober: UdpSocket,
}

pub(super) struct Sink {
    v4: Family,
    /// Unless the host has no IPv6.
    v6: Option<Family>,
}

impl Family {
    fn open(any: SocketAddr) -> io::Result<Self> {
        let family = if any.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let make = || rustix::net::socket_with(family, SocketType::DGRAM, flags, None);
        let (receiver, prober) = (make()?, make()?);
        if any.is_ipv6() {
            sockopt::set_ipv6_v6only(&receiver, true)?;
        }
        sockopt::set_socket_recv_buffer_size(&receiver, 4 << 20)?;
        sockopt::set_socket_broadcast(&prober, true)?;
        rustix::net::bind(&receiver, &any)?;
        Ok(Self { receiver: receiver.into(), prober: prober.into() })
    }
}

impl Sink {
    pub(super) fn open() -> io::Result<Self> {
        let v4 = Family::open((Ipv4Addr::UNSPECIFIED, 0).into())?;
        Ok(Self { v4, v6: Family::open((Ipv6Addr::UNSPECIFIED, 0).into()).ok() })
    }

    pub(super) fn receivers(&self) -> [&UdpSocket; 2] {
        [&self.v4.receiver, &self.v6.as_ref().unwrap_or(&self.v4).receiver]
    }

    /// Connects a socket of ours to `to`, for `work`. One thread at a time may call it.
    fn probe<T>(&self, to: SocketAddr, work: impl FnOnce(&Family) -> io::Result<T>) -> Result<T> {
        let (to, family) = match canonical(to) {
            v4 @ SocketAddr::V4(_) => (v4, &self.v4),
            SocketAddr::V6(_) => (to, self.v6.as_ref().ok_or(Errno::NETUNREACH)?),
        };
        let result = family.prober.connect(to).and_then(|()| work(family));
        rustix::net::connect_unspec(family.prober.as_fd())?;
        result.map_err(errno)
    }

    /// What to connect to in place of `to`. It fails as connecting there would.
    pub(super) fn standing_for(&self, to: SocketAddr) -> Result<SocketAddr> {
        self.probe(to, |family| {
            let mut source = family.prober.local_addr()?;
            source.set_port(family.receiver.local_addr()?.port());
            Ok(in_form_of(to, source))
        })
    }

    /// Sends for a socket that has been closed since.
    pub(super) fn forward(&self, to: SocketAddr, data: &[u8]) {
        let _ = self.probe(to, |family| family.prober.send(data));
    }

    /// Whether `peer` has one of this machine's addresses.
    pub(super) fn is_local(&self, peer: SocketAddr) -> bool {
        canonical(peer).ip().is_loopback()
            || self.standing_for(peer).is_ok_and(|it| it.ip() == peer.ip())
    }
}
