//! The names that a run's addresses have been given.

use std::collections::HashMap;
use std::net::IpAddr;

/// The names of each address, in the order that the kernel has them.
#[derive(Default)]
pub(super) struct Bindings {
    pub(super) by_address: HashMap<IpAddr, Vec<String>>,
    pub(super) count: usize,
}
