//! What the resolver and the proxy need from the run's eBPF programs.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use cerco_core::Protocol;
use cerco_core::event::ProcessId;
use cerco_enforce::RunState;
use cerco_policy::Policy;

/// Who sent a connection or datagram that the kernel steered here, and where it was going.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub process: ProcessId,
    pub program: Vec<u8>,
    pub destination: SocketAddr,
    /// The name under which the kernel permitted it, or "".
    pub host: String,
}

/// The kernel's state for one run.
pub trait Kernel: Send + Sync {
    /// The policy in force, and its version. A reload replaces both.
    fn policy(&self) -> (Arc<Policy>, u32);

    /// The run's marks, mode and records. Marks are read for every chunk that the proxy relays.
    fn state(&self) -> &dyn RunState;

    /// Makes `name` a name of `address` for the rest of the run. Connections to an address with an
    /// `inspected` name go to the proxy. Binding a pair again only updates `inspected`.
    fn bind(&self, address: IpAddr, name: &str, inspected: bool) -> io::Result<()>;

    /// Who sent what came from `peer`. None means that `peer` is no socket of this run.
    fn origin(&self, protocol: Protocol, peer: SocketAddr) -> Option<Origin>;
}
