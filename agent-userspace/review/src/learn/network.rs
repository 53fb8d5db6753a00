//! Generalises the hosts, ports and sockets that runs used.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use cerco_core::{Action, Protocol};
use cerco_policy::write::{set, string};
use cerco_trace::{Detail, Event, Run};

use super::draft::Draft;
use super::places::{Places, Reach};
use crate::words;

/// These keep the policy within what a table holds.
const MOST_ENDPOINTS: usize = 1000;
const MOST_HOST_BYTES: usize = 32 << 10;
const MOST_SOCKET_BYTES: usize = 8 << 10;
const MOST_SERIES: usize = 8;

/// Ports from here on are handed out by the kernel.
const EPHEMERAL: u16 = 32768;

/// This many names that differ only in a number stand for all such names.
const NUMBERED_HOSTS: usize = 3;

#[derive(Default)]
pub(super) struct Network {
    own_servers: bool,
    hosts: BTreeMap<(u16, Protocol), BTreeSet<String>>,
    /// Conditions on bare addresses.
    addresses: BTreeSet<String>,
    listeners: BTreeSet<String>,
    sockets: Places,
    endpoints: usize,
    host_bytes: usize,
}

impl Network {
    pub(super) fn add(&mut self, event: &Event, run: &Run) {
        match event.detail.as_deref() {
            _ if event.same_run() && event.ruling.action != Action::Listen => {
                self.own_servers = true
            }
            Some(Detail::Socket { .. }) => {
                self.sockets.add(&words::path(&event.resource, run), Reach::Itself);
            }
            Some(&Detail::Endpoint { ref host, ip, port, protocol, .. })
                if self.endpoints < MOST_ENDPOINTS =>
            {
                let is_new = if event.ruling.action == Action::Listen {
                    self.listeners.insert(is_listener(ip, port, protocol))
                } else if host.is_empty() {
                    self.addresses.insert(format!(
                        "({} && {})",
                        is_address(ip),
                        is_service(port, protocol)
                    ))
                } else {
                    self.add_host(host, (port, protocol))
                };
                self.endpoints += usize::from(is_new);
            }
            _ => {}
        }
    }

    fn add_host(&mut self, host: &str, service: (u16, Protocol)) -> bool {
        let is_new = is_host_name(host)
            && self.host_bytes < MOST_HOST_BYTES
            && self.hosts.entry(service).or_default().insert(host.into());
        self.host_bytes += if is_new { host.len() } else { 0 };
        is_new
    }

    pub(super) fn write(&mut self, draft: &mut Draft, runs: &[Run]) {
        self.sockets.drop_to_fit(&mut { MOST_SOCKET_BYTES });
        let mut series_left = MOST_SERIES;
        let hosts = self.hosts.iter().flat_map(|(&(port, protocol), hosts)| {
            host_conditions(hosts, &mut series_left)
                .into_iter()
                .map(move |hosts| format!("({hosts} && {})", is_service(port, protocol)))
        });
        let endpoints: Vec<String> = hosts.chain(self.addresses.iter().cloned()).collect();
        let own = Vec::from_iter(self.own_servers.then(|| "context.sameRun".to_owned()));
        draft.permit("learned-hosts", "Where it connects.", &["connect"], &endpoints);
        draft.permit(
            "learned-sockets",
            "The host's Unix sockets that it uses.",
            &["connectUnix"],
            &self.sockets.conditions(runs),
        );
        draft.permit(
            "learned-listen",
            "Where it listens.",
            &["listen"],
            &Vec::from_iter(self.listeners.iter().cloned()),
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
fn host_conditions(hosts: &BTreeSet<String>, series_left: &mut usize) -> Vec<String> {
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
    let (many, few): (Vec<_>, Vec<_>) = series.into_iter().partition(|(_, hosts)| {
        let is_series = hosts.len() >= NUMBERED_HOSTS && *series_left > 0;
        *series_left -= usize::from(is_series);
        is_series
    });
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

/// Whether a rule can compare `resource.host` with it.
pub(super) fn is_host_name(host: &str) -> bool {
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    host.split('.').all(|label| !label.is_empty() && label.bytes().all(is_plain))
        && host.parse::<IpAddr>().is_err()
}

fn is_listener(ip: IpAddr, port: u16, protocol: Protocol) -> String {
    let address = if ip.is_loopback() { "resource.ip.isLoopback()".into() } else { is_address(ip) };
    let port = match port {
        0 | EPHEMERAL.. => format!("(resource.port == 0 || resource.port >= {EPHEMERAL})"),
        port => format!("resource.port == {port}"),
    };
    format!("({address} && {port} && {})", is_protocol(protocol))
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
