//! What `/etc/resolv.conf` says.

use std::net::{SocketAddr, SocketAddrV6};

use serde::{Deserialize, Serialize};

use crate::host;

pub(super) const PORT: u16 = 53;
/// As many as libc uses.
const MAX_SERVERS: usize = 3;
/// As many as Kubernetes writes.
const MAX_DOMAINS: usize = 32;

/// The name servers and the search list. They are read for the resolver, which can open no file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolvConf {
    pub(super) servers: Vec<SocketAddr>,
    search: Vec<String>,
    /// A name with fewer dots is short.
    ndots: usize,
}

impl ResolvConf {
    /// Reads the file's text as libc does.
    pub fn parse(text: &str) -> Self {
        let mut conf = Self { servers: Vec::new(), search: Vec::new(), ndots: 1 };
        for line in text.trim_start_matches('\u{feff}').lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("nameserver") => conf.servers.extend(words.next().and_then(name_server)),
                Some("search" | "domain") => {
                    conf.search = words.filter_map(host::normalise).take(MAX_DOMAINS).collect();
                }
                Some("options") => {
                    let mut ndots = words.filter_map(|it| it.strip_prefix("ndots:")?.parse().ok());
                    conf.ndots = ndots.next_back().unwrap_or(conf.ndots);
                }
                _ => {}
            }
        }
        conf.servers.truncate(MAX_SERVERS);
        conf
    }

    pub(super) fn is_short(&self, name: &str) -> bool {
        name.matches('.').count() < self.ndots
    }

    /// `name` in each search domain.
    pub(crate) fn expansions(&self, name: &str) -> Vec<String> {
        self.search.iter().filter_map(|it| host::normalise(&format!("{name}.{it}"))).collect()
    }

    /// What to ask for, in order, to find `name`.
    pub(super) fn candidates(&self, name: &str) -> Vec<String> {
        let mut names = if self.is_short(name) { self.expansions(name) } else { Vec::new() };
        // A name with a dot is seldom meant for a search domain, so it goes there last.
        names.insert(if name.contains('.') { 0 } else { names.len() }, name.to_owned());
        names
    }

    /// The names of which `name` is an expansion.
    pub(super) fn stems(&self, name: &str) -> Vec<String> {
        let stem = |domain: &String| name.strip_suffix(&**domain)?.strip_suffix('.');
        self.search.iter().filter_map(stem).map(String::from).collect()
    }
}

fn name_server(address: &str) -> Option<SocketAddr> {
    let Some((address, interface)) = address.split_once('%') else {
        return Some(SocketAddr::new(address.parse().ok()?, PORT));
    };
    let scope = interface.parse().ok().or_else(|| {
        let interface = Some(interface).filter(|name| !name.contains('/'))?;
        let index = std::fs::read_to_string(format!("/sys/class/net/{interface}/ifindex"));
        index.ok()?.trim().parse().ok()
    })?;
    Some(SocketAddrV6::new(address.parse().ok()?, PORT, 0, scope).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_resolv_conf_as_libc_does() {
        let text = "# nameserver 192.0.2.9\ndomain old\nnameserver 192.0.2.1 # home\n\
                    nameserver nonsense\nnameserver\tfe80::1%7\r\nnameserver 2001:db8::1\n\
                    nameserver 192.0.2.4\nsearch a.LAN. . lan\noptions edns0 ndots:2\n";
        let conf = ResolvConf::parse(text);
        let servers = Vec::from_iter(conf.servers.iter().map(ToString::to_string));
        assert_eq!(servers, ["192.0.2.1:53", "[fe80::1%7]:53", "[2001:db8::1]:53"]);
        assert_eq!(conf.expansions("db"), ["db.a.lan", "db.lan"]);
        assert_eq!(conf.stems("db.a.lan"), ["db", "db.a"]);
        assert!(conf.is_short("db.a") && !conf.is_short("db.a.lan"));
    }
}
