//! Generalises the hosts, ports and sockets that runs used.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use cerco_core::{Action, Protocol};
use cerco_policy::write::string;
use cerco_trace::{Detail, Event, Run};

use super::places::{Places, Reach, is_text};
use super::{Draft, Granted, MOST_WITHHELD, Withheld, set};
use crate::words;

const MOST_ENDPOINTS: usize = 1000;

/// Ports from here on are handed out by the kernel.
const EPHEMERAL: u16 = 32768;

/// This many names that differ only in a number stand for all such names.
const NUMBERED_HOSTS: usize = 3;

/// Parts of the paths of sockets through which a run could act outside the guard.
const POWERFUL_SOCKETS: [&str; 9] =
    ["docker", "podman", "containerd", "ssh", "gpg", "/bus", "dbus", "systemd/private", "X11"];

#[derive(Default)]
pub(super) struct Network {
    own_servers: bool,
    hosts: BTreeMap<(u16, Protocol), BTreeSet<String>>,
    /// Conditions on bare addresses.
    addresses: BTreeSet<String>,
    listeners: BTreeSet<String>,
    sockets: Places,
    lookups: BTreeMap<String, (String, u64)>,
    endpoints: usize,
}

impl Network {
    pub(super) fn add(&mut self, event: &Event, run: &Run) -> Granted {
        match event.detail.as_deref() {
            Some(&Detail::Endpoint { ip, port, protocol, .. })
                if event.ruling.action == Action::Listen =>
            {
                let address = if ip.is_loopback() {
                    "resource.ip.isLoopback()".into()
                } else {
                    is_address(ip)
                };
                let port = match port {
                    0 | EPHEMERAL.. => {
                        format!("(resource.port == 0 || resource.port >= {EPHEMERAL})")
                    }
                    port => format!("resource.port == {port}"),
                };
                self.listeners
                    .insert(format!("({address} && {port} && {})", is_protocol(protocol)));
            }
            _ if event.same_run() => {
                self.own_servers = true;
                event.host().map(|host| self.lookups.remove(&host));
            }
            Some(Detail::Endpoint { host, ip, port, protocol, .. }) => {
                let is_name =
                    |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
                if is_link_local(*ip) {
                    return Err("link-local addresses serve cloud credentials");
                } else if !host.bytes().all(is_name) || host.ends_with('.') {
                    return Err("that is no ordinary host name");
                } else if self.endpoints >= MOST_ENDPOINTS {
                    return Err("the runs reached too many endpoints to list");
                }
                self.endpoints += usize::from(match host.as_str() {
                    "" => self.addresses.insert(format!(
                        "({} && {})",
                        is_address(*ip),
                        is_service(*port, *protocol)
                    )),
                    _ => self.hosts.entry((*port, *protocol)).or_default().insert(host.clone()),
                });
            }
            Some(Detail::Socket { .. }) => {
                let path = &event.resource;
                if POWERFUL_SOCKETS.iter().any(|part| path.contains(part)) {
                    return Err("this socket can act outside the guard");
                } else if !is_text(path) || self.sockets.has_grown() {
                    return Err("Cedar can't spell its name, or there are too many");
                }
                self.sockets.add(&words::path(path, run), Reach::Itself);
            }
            Some(Detail::Name { .. })
                if event.ruling.is_denial() && self.lookups.len() < MOST_WITHHELD =>
            {
                self.lookups
                    .entry(event.resource.clone())
                    .or_insert_with(|| (run.id.clone(), event.seq));
            }
            _ => {}
        }
        Ok(())
    }

    /// A lookup needs a permit to connect, and these names had no connection to learn it from.
    pub(super) fn unused_lookups(&self) -> impl Iterator<Item = Withheld> {
        let unused = self
            .lookups
            .iter()
            .filter(|(host, _)| !self.hosts.values().any(|hosts| hosts.contains(*host)));
        unused.map(|(host, (run, seq))| Withheld {
            action: Action::Resolve.name(),
            resource: host.clone(),
            why: "it was looked up but not connected to",
            run: run.clone(),
            seq: *seq,
        })
    }

    pub(super) fn write(self, draft: &mut Draft) {
        let hosts = self.hosts.iter().flat_map(|(&(port, protocol), hosts)| {
            host_conditions(hosts)
                .into_iter()
                .map(move |hosts| format!("({hosts} && {})", is_service(port, protocol)))
        });
        let endpoints: Vec<String> = hosts.chain(self.addresses).collect();
        let own = Vec::from_iter(self.own_servers.then(|| "context.sameRun".to_owned()));
        draft.permit("learned-hosts", "Where it connects.", &["connect"], &endpoints);
        draft.permit(
            "learned-sockets",
            "The host's Unix sockets that it uses.",
            &["connectUnix"],
            &self.sockets.conditions(),
        );
        draft.permit(
            "learned-listen",
            "Where it listens.",
            &["listen"],
            &Vec::from_iter(self.listeners),
        );
        draft.permit(
            "learned-own-servers",
            "Servers that it started itself.",
            &["connect", "connectUnix"],
            &own,
        );
    }
}

/// Names are kept exact, since a sibling may belong to a stranger, unless they are a numbered series.
fn host_conditions(hosts: &BTreeSet<String>) -> Vec<String> {
    let mut series: BTreeMap<String, Vec<&String>> = BTreeMap::new();
    for host in hosts {
        let (label, domain) = host.split_once('.').unwrap_or((host, ""));
        let stem = label.trim_end_matches(|it: char| it.is_ascii_digit());
        let numbered = stem.len() < label.len() && !stem.is_empty() && domain.contains('.');
        series
            .entry(if numbered { format!("{stem}*.{domain}") } else { host.clone() })
            .or_default()
            .push(host);
    }
    let (many, few): (Vec<_>, Vec<_>) =
        series.into_iter().partition(|(_, hosts)| hosts.len() >= NUMBERED_HOSTS);
    let exact: Vec<String> =
        few.into_iter().flat_map(|(_, hosts)| hosts).map(|host| string(host)).collect();
    let exact = match &exact[..] {
        [] => None,
        [host] => Some(format!("resource.host == {host}")),
        _ => Some(format!("{}.contains(resource.host)", set(exact))),
    };
    exact
        .into_iter()
        .chain(many.iter().map(|(pattern, _)| format!("resource.host like \"{pattern}\"")))
        .collect()
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.segments()[..2] == [0xfd00, 0xec2],
    }
}

fn is_address(ip: IpAddr) -> String {
    format!("resource.ip == ip(\"{}\")", ip.to_canonical())
}

fn is_protocol(protocol: Protocol) -> String {
    format!("resource.protocol == \"{}\"", protocol.name())
}

fn is_service(port: u16, protocol: Protocol) -> String {
    format!("resource.port == {port} && {}", is_protocol(protocol))
}
