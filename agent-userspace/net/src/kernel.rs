//! What the resolver and the proxy need from the run's eBPF programs.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use cerco_core::Protocol;
use cerco_core::event::ProcessId;
use cerco_enforce::RunState;
use cerco_policy::Policy;

/// Who sent a connection or datagram that the kernel steered here, and where it was going.
#[derive(Clone, Debug)]
pub struct Origin {
    pub process: ProcessId,
    pub program: Vec<u8>,
    pub destination: SocketAddr,
    /// The name under which the kernel judged it, or "".
    pub host: String,
    /// False if nothing permitted it, and the kernel has left it to be judged and recorded here.
    pub is_decided: bool,
    /// The policy, and its version, with which a person permitted this one connection.
    pub once: Option<(Arc<Policy>, u32)>,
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

    /// Whether cerco's dashboard listens at `to`.
    fn is_dashboard(&self, to: SocketAddr) -> bool;
}
