//! What is kept about each of the run's Internet sockets, for as long as it is open.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cerco_core::Protocol;
use cerco_core::event::ProcessId;
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{AddressFamily, ipproto, sockopt};

use super::rules::Use;
use crate::errno::{Result, checked};
use crate::{loans, procfs};

/// An inode number, by which descriptors are found, and a cookie, which is never reused.
pub(super) type SocketId = (u64, u64);

/// Our copy of one of the run's Internet sockets.
#[derive(Clone, Copy)]
pub(crate) struct Inet<'a> {
    pub(super) fd: BorrowedFd<'a>,
    pub(super) id: SocketId,
    pub(crate) protocol: Protocol,
    pub(crate) is_v6: bool,
    /// The cookie of its network namespace.
    pub(super) network: u64,
}

impl<'a> Inet<'a> {
    /// Fails for a kind that no rule covers, which can only have been handed in.
    pub(crate) fn of(fd: BorrowedFd<'a>) -> Result<Self> {
        const SO_NETNS_COOKIE: i32 = 71;
        let protocol = match sockopt::socket_protocol(fd)? {
            Some(ipproto::TCP) => Protocol::Tcp,
            Some(ipproto::UDP) => Protocol::Udp,
            Some(ipproto::ICMP | ipproto::ICMPV6) => Protocol::Icmp,
            _ => return Err(Errno::PERM),
        };
        Ok(Self {
            fd,
            id: (rustix::fs::fstat(fd)?.st_ino, sockopt::socket_cookie(fd)?),
            protocol,
            is_v6: sockopt::socket_domain(fd)? == AddressFamily::INET6,
            network: u64::from_ne_bytes(option(fd, libc::SOL_SOCKET, SO_NETNS_COOKIE)?),
        })
    }

    pub(super) fn local(self) -> Result<SocketAddr> {
        rustix::net::getsockname(self.fd)?.try_into()
    }

    /// Its address, once it has the port that the kernel would pick for it later.
    pub(super) fn bound(self) -> Result<SocketAddr> {
        let local = self.local()?;
        if local.port() != 0 {
            return Ok(local);
        }
        let _ = rustix::net::bind(self.fd, &local);
        self.local()
    }

    /// Whether a TCP socket is connected, or is on its way there or back.
    pub(super) fn is_in_use(self) -> bool {
        const CLOSED: u8 = 7;
        option(self.fd, libc::IPPROTO_TCP, libc::TCP_INFO) != Ok([CLOSED])
    }
}

/// The first bytes of an option's value.
fn option<const N: usize>(fd: BorrowedFd<'_>, level: i32, name: i32) -> Result<[u8; N]> {
    let (mut value, mut length) = ([0; N], N as u32);
    // SAFETY: the kernel writes at most `length` bytes.
    checked(unsafe {
        libc::getsockopt(fd.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut length)
    })?;
    Ok(value)
}

/// Who a socket belongs to that was sent to the resolver or the proxy, and where it meant to go.
#[derive(Clone)]
pub struct Detour {
    pub process: ProcessId,
    pub program: Arc<[u8]>,
    pub destination: SocketAddr,
    /// The name under which it was permitted, or "".
    pub host: String,
    /// False if nothing permits it yet, and it is the proxy's to judge and to record.
    pub is_decided: bool,
}

#[derive(Default)]
pub(super) struct Known {
    /// What it may be doing, to be judged again under new marks or rules.
    pub(super) uses: Vec<Use>,
    /// Where it was last connected, for a TCP socket.
    pub(super) target: Option<SocketAddr>,
    /// The address that the program asked for, and the port of ours that it got instead.
    pub(super) shown: Option<(SocketAddr, u16)>,
    /// The program that made it listen.
    pub(super) server: Option<Arc<[u8]>>,
    /// Where `pidfd_getfd` is denied, a copy for as long as the run has it open, if we may need one.
    pub(super) copy: Option<OwnedFd>,
    /// The last datagram that was allowed, and the epoch at the time.
    pub(super) sent: Option<(Use, u64)>,
}

impl Known {
    /// For a socket that we may have to get hold of later, while the run makes no call on it.
    pub(super) fn keep_in_reach(&mut self, socket: Inet<'_>) {
        self.copy = loans::are_needed().then(|| socket.fd.try_clone_to_owned().ok()).flatten();
    }
}

pub(super) struct Sockets {
    pub(super) known: BTreeMap<SocketId, Known>,
    /// Lists them for as long as anyone has them open, and doesn't keep them open.
    open: OwnedFd,
    prune_at: usize,
}

impl Sockets {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            known: BTreeMap::new(),
            open: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            prune_at: 0,
        })
    }

    pub(super) fn entry(&mut self, socket: Inet<'_>) -> Result<&mut Known> {
        if !self.known.contains_key(&socket.id) {
            if self.known.len() >= self.prune_at {
                self.prune()?;
            }
            let cookie = epoll::EventData::new_u64(socket.id.1);
            epoll::add(&self.open, socket.fd, cookie, epoll::EventFlags::ONESHOT)?;
        }
        Ok(self.known.entry(socket.id).or_default())
    }

    /// Forgets those that have been closed.
    pub(super) fn prune(&mut self) -> Result<()> {
        let listing = procfs::read(format!("/proc/self/fdinfo/{}", self.open.as_fd().as_raw_fd()))?;
        let cookie = |line: &str| {
            let data = line.split_whitespace().skip_while(|word| *word != "data:").nth(1)?;
            u64::from_str_radix(data, 16).ok()
        };
        let open: HashSet<_> =
            String::from_utf8_lossy(&listing).lines().filter_map(cookie).collect();
        self.known.retain(|(_, cookie), _| open.contains(cookie));
        self.prune_at = 2 * self.known.len() + 256;
        Ok(())
    }

    /// What a socket with this inode number is to be shown.
    pub(super) fn shown(&self, inode: u64) -> Option<(SocketAddr, u16)> {
        self.known.range((inode, 0)..=(inode, u64::MAX)).next_back()?.1.shown
    }
}
