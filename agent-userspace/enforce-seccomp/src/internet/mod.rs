//! Judging Internet sockets with no eBPF, to the verdicts that the cgroup programs give.
//!
//! A worker makes each call that names an address, on its own copy of the socket. What needs no
//! address, such as `write`, is never stopped. So a connection that new marks or rules forbid is cut
//! before they take effect, and a datagram socket that may not send is connected to a *sink* of ours.

pub(crate) mod address;
mod datagrams;
mod descriptors;
pub(crate) mod judge;
pub(crate) mod listeners;
mod rules;
mod servers;
mod sink;
pub(crate) mod sockets;
mod streams;
