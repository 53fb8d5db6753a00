//! The hosts that a run addressed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cerco_core::Action;
use cerco_trace::{Detail, Event};
use serde::{Deserialize, Serialize};

use super::room::Room;

const MOST_PORTS: usize = 16;

/// What a run did with one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// Its name, or its address if the run used none.
    pub host: String,
    /// The first 16.
    pub ports: BTreeSet<u16>,
    /// These three count what went ahead.
    pub lookups: u64,
    pub connections: u64,
    pub requests: u64,
    /// Operations that were denied, or would have been.
    pub denials: u64,
    /// Whether every operation was on a server of the run itself.
    pub same_run: bool,
    /// The first event.
    pub seq: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Hosts {
    hosts: BTreeMap<String, Host>,
    unlisted: u64,
    /// A flood of denied names must not crowd out a host that was reached.
    rooms: [Room; 2],
}

impl Hosts {
    /// The event at which the run first addressed `host`.
    pub(super) fn first_seq(&self, host: &str) -> Option<u64> {
        self.hosts.get(host).map(|host| host.seq)
    }

    pub(super) fn add(&mut self, event: &Event) {
        let Some(name) = event.host() else { return };
        let ruling = &event.ruling;
        let room = &mut self.rooms[usize::from(ruling.went_ahead())];
        if !self.hosts.contains_key(&name) && !room.take(&name, 48) {
            self.unlisted += event.count;
            return;
        }
        let new = |name: &String| Host {
            host: name.clone(),
            same_run: true,
            seq: event.seq,
            ..Host::default()
        };
        let host = self.hosts.entry(name).or_insert_with_key(new);
        if let Some(Detail::Endpoint { port, .. } | Detail::Http { port, .. }) =
            event.detail.as_deref()
            && host.ports.len() < MOST_PORTS
        {
            host.ports.insert(*port);
        }
        host.same_run &= event.same_run();
        host.denials += if ruling.is_denial() { event.count } else { 0 };
        match ruling.action {
            _ if !ruling.went_ahead() => {}
            Action::Resolve => host.lookups += event.count,
            Action::Http => host.requests += event.count,
            _ => host.connections += event.count,
        }
    }

    pub(super) fn into_list(self) -> (Vec<Host>, u64) {
        let mut hosts: Vec<Host> = self.hosts.into_values().collect();
        hosts.sort_by_key(|host| Reverse(host.connections + host.requests + host.denials));
        (hosts, self.unlisted)
    }
}
