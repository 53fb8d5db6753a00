//! Judging an address and port, under each name that the run has for the address.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::ensure;
use cerco_core::event::{ProcessId, Resource};
use cerco_core::kernel::MAX_NAMES;
use cerco_core::table::{leaf, slot};
use cerco_core::{Action, Outcome, Protocol, Request, decide};
use cerco_enforce::Operation;

const MAX_BINDINGS: usize = 1 << 16;

/// What a process does with a socket.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Use {
    pub(super) action: Action,
    /// In its canonical form.
    pub(super) address: SocketAddr,
    pub(super) protocol: Protocol,
    pub(super) same_run: bool,
    pub(super) process: u32,
    pub(super) program: Arc<[u8]>,
}

/// What the table says of a [`Use`].
pub(super) struct Judged {
    pub(super) operation: Operation,
    pub(super) outcome: Outcome,
    /// The name that decided, or "".
    pub(super) host: String,
    /// Whether the host is reached only through the proxy.
    pub(super) is_inspected: bool,
    /// Whether the proxy must see that the site is the one with that name.
    pub(super) checks_name: bool,
    /// Whether other marks could give another outcome.
    pub(super) turns_on_marks: bool,
}

#[derive(Default)]
pub(super) struct Rules {
    pub(super) table: Arc<[u32]>,
    /// Whether all of ports 80 and 443 goes through the proxy.
    pub(super) inspects_web: bool,
    pub(super) inspects_all: bool,
    /// Whether a connection that only lacks a permit goes to the proxy, to wait for a person.
    pub(super) is_asking: bool,
    /// Each with whether it is inspected.
    names: HashMap<IpAddr, Vec<(String, bool)>>,
    bindings: usize,
}

impl Rules {
    pub(super) fn bind(
        &mut self,
        address: IpAddr,
        name: String,
        inspected: bool,
    ) -> anyhow::Result<()> {
        let names = self.names.entry(address.to_canonical()).or_default();
        if let Some(known) = names.iter_mut().find(|known| known.0 == name) {
            known.1 = inspected;
            return Ok(());
        }
        ensure!(
            names.len() < MAX_NAMES as usize && self.bindings < MAX_BINDINGS && name.len() < 256,
            "a run can have {MAX_NAMES} names for an address, and {MAX_BINDINGS} in all"
        );
        names.push((name, inspected));
        self.bindings += 1;
        Ok(())
    }

    /// A forbid on any name wins, and then a permit on any.
    pub(super) fn judge(&self, used: &Use, marks: u32) -> Judged {
        let &Use { action, address, protocol, same_run, process, .. } = used;
        let resource = |host: &str| Resource::Endpoint {
            host: host.to_owned(),
            ip: address.ip(),
            port: address.port(),
            protocol,
            same_run,
        };
        let mut request = Request::default();
        request.set_program(&self.table, &used.program);
        let mut under = |host: &str| {
            request.set_resource(&self.table, &resource(host));
            decide(&*self.table, action, marks, &mut request);
            request.outcome
        };
        let names = self.names.get(&address.ip()).filter(|_| action == Action::Connect);
        let names = names.map_or(&[][..], Vec::as_slice);
        let (nameless, named) =
            (under(""), Vec::from_iter(names.iter().map(|it| (&*it.0, under(&it.0)))));
        // As numbers, the flags put a forbid above a permit, and that above neither.
        let strongest = named.iter().max_by_key(|(_, outcome)| outcome.flags.min(leaf::FORBID));
        let (host, mut outcome) = strongest.copied().unwrap_or(("", nameless));
        if outcome.allowed() {
            named.iter().for_each(|(_, other)| outcome.gained |= other.gained);
        }
        let (process, policy_version) = (ProcessId { pid: process, started: 0 }, outcome.version);
        let consulted = named.iter().fold(outcome.consulted, |all, (_, it)| all | it.consulted);
        let is_web = matches!(address.port(), 80 | 443) && !same_run;
        Judged {
            operation: Operation {
                process,
                action,
                resource: resource(host),
                policy_version,
                marks,
            },
            outcome,
            host: host.to_owned(),
            is_inspected: !same_run && (self.inspects_all || names.iter().any(|it| it.1)),
            turns_on_marks: consulted & slot::group(slot::MARKS) != 0,
            checks_name: is_web && (self.inspects_web || !nameless.allowed()),
        }
    }
}
