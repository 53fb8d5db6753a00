//! The kernel's side of the run's resolver and proxy.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Release;

use cerco_core::Protocol;
use cerco_core::event::ProcessId;
use cerco_core::kernel::{Binding, BindingKey, MAX_NAMES, Origin, OriginKey, flag};
use serde::{Deserialize, Serialize};

use super::run::KernelRun;
use crate::slot::field;

/// A quarter of the map that all runs share.
const MAX_BINDINGS: usize = 1 << 16;

/// A connection or datagram that the kernel sent to the resolver or the proxy.
#[derive(Serialize, Deserialize)]
pub struct Steered {
    pub process: ProcessId,
    pub program: Vec<u8>,
    pub destination: SocketAddr,
    pub host: String,
    /// False if nothing permits it yet, and it is the proxy's to judge and to record.
    pub is_decided: bool,
}

impl KernelRun {
    /// Steers the sockets of this thread's network namespace to these loopback ports.
    pub fn steer(&self, resolver_port: u16, proxy_port: u16) -> io::Result<()> {
        const SO_NETNS_COOKIE: i32 = 71;
        let socket = UdpSocket::bind("0.0.0.0:0")?;
        let (mut cookie, mut length) = (0_u64, 8);
        // SAFETY: the kernel writes at most `length` bytes.
        if unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                SO_NETNS_COOKIE,
                (&raw mut cookie).cast(),
                &mut length,
            )
        } != 0
        {
            return Err(io::Error::last_os_error());
        }
        field!(self.slot, net_cookie).store(cookie, Release);
        field!(self.slot, proxy_port).store(proxy_port.into(), Release);
        field!(self.slot, resolver_port).store(resolver_port.into(), Release);
        Ok(())
    }

    /// Sends more through the proxy: all of ports 80 and 443, or every connection.
    pub fn inspect(&self, web: bool, all: bool) {
        self.set_flag(flag::INSPECT_WEB, web);
        self.set_flag(flag::INSPECT_ALL, all);
    }

    /// Has a connection that only lacks a permit wait at the proxy, or no longer.
    pub fn set_asking(&self, is_asking: bool) {
        self.set_flag(flag::ASKING, is_asking);
    }

    /// Gives `address` the name `host` for the rest of the run.
    pub fn bind(&self, address: IpAddr, host: &str, inspected: bool) -> io::Result<()> {
        let length =
            u8::try_from(host.len()).map_err(|_| io::Error::other("the name is too long"))?;
        let mut binding = Binding { length, inspected: inspected.into(), host: [0; 256] };
        binding.host[..host.len()].copy_from_slice(host.as_bytes());

        let mut bound = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let names = bound.by_address.get(&address.to_canonical()).map_or(&[][..], Vec::as_slice);
        let index = names.iter().position(|name| name == host).unwrap_or(names.len());
        let is_new = index == names.len();
        if is_new && (index == MAX_NAMES as usize || bound.count == MAX_BINDINGS) {
            return Err(io::Error::other(format!(
                "a run can have {MAX_NAMES} names for an address, and {MAX_BINDINGS} in all"
            )));
        }
        let key = BindingKey {
            slot: self.slot.number as u16,
            index: index as u16,
            address: address.into(),
        };
        self.slot.programs.names.insert(&key, &binding)?;
        if is_new {
            bound.by_address.entry(address.to_canonical()).or_default().push(host.to_owned());
            bound.count += 1;
        }
        Ok(())
    }

    /// `None` if what came from `peer` didn't come from this run.
    pub fn steered(&self, protocol: Protocol, peer: SocketAddr) -> Option<Steered> {
        let (slot, origins) = (self.slot.number as u16, &self.slot.programs.origins);
        let key = OriginKey {
            slot,
            protocol: protocol as u16,
            port: peer.port().into(),
            address: peer.ip().into(),
        };
        let origin = origins.get(&key).ok()??;
        // Otherwise whoever next had that port would be taken for the run, and be lent its secrets.
        if protocol == Protocol::Tcp {
            origins.remove(&key).ok()?;
        }
        let destination = SocketAddr::new(origin.address.into(), origin.port);
        let bound = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let host = || {
            bound
                .by_address
                .get(&destination.ip())?
                .get(usize::from(origin.name & !Origin::UNDECIDED).checked_sub(1)?)
                .cloned()
        };
        Some(Steered {
            process: ProcessId { pid: origin.pid, started: origin.started },
            program: self.program_of(origin.pid).unwrap_or_default(),
            destination,
            host: host().unwrap_or_default(),
            is_decided: origin.name & Origin::UNDECIDED == 0,
        })
    }
}
