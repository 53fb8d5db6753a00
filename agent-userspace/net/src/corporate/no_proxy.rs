//! The hosts that are reached without the proxy.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::host;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct NoProxy(Vec<(Hosts, Option<u16>)>);

#[derive(Clone, Serialize, Deserialize)]
enum Hosts {
    All,
    /// With the names below it.
    Domain(String),
    /// With the number of bits that count.
    Network(IpAddr, u32),
}

/// Without the spaces and quotes that files of variables leave round a value.
pub(super) fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\'']).trim()
}

impl NoProxy {
    /// An entry that means nothing is reported and left out, as every other tool goes on with it.
    pub(super) fn parse(variable: &str, list: &str) -> Self {
        let words = list.split(|c: char| c.is_whitespace() || ",;|".contains(c)).map(unquoted);
        // Windows writes `<local>` for names without a dot, which are always covered.
        let entries = words.filter(|word| !["", "<local>"].contains(word)).filter_map(|word| {
            entry(word).or_else(|| {
                log::warn!("ignoring {word:?} in {variable}: it is no name, address or network");
                None
            })
        });
        Self(entries.collect())
    }

    /// `name` is "" for a bare address. Without a `port`, it must be covered on every port.
    pub(super) fn covers(&self, name: &str, address: Option<IpAddr>, port: Option<u16>) -> bool {
        let matches = |hosts: &Hosts| match hosts {
            Hosts::All => true,
            Hosts::Domain(domain) => name == domain || host::is_below(name, domain),
            Hosts::Network(network, bits) => address.is_some_and(|it| within(it, *network, *bits)),
        };
        means_another_place_to_a_proxy(name, address)
            || self
                .0
                .iter()
                .any(|(hosts, only)| matches(hosts) && (only.is_none() || *only == port))
    }
}

/// A proxy has its own loopback, link and short names, and reads a numeric name as an address.
fn means_another_place_to_a_proxy(name: &str, address: Option<IpAddr>) -> bool {
    match (name, address.map(host::reached)) {
        ("", Some(IpAddr::V4(address))) => address.is_loopback() || address.is_link_local(),
        ("", Some(IpAddr::V6(address))) => address.is_loopback() || address.is_unicast_link_local(),
        _ => !name.contains('.') || host::is_below(name, "localhost") || host::is_numeric(name),
    }
}

fn entry(word: &str) -> Option<(Hosts, Option<u16>)> {
    let word = word.split_once("://").map_or(word, |(_, rest)| rest).trim_end_matches('/');
    if let Some((address, bits)) = word.split_once('/') {
        let (address, bits) = (address.trim_matches(['[', ']']).parse().ok()?, bits.parse().ok()?);
        return (bits <= width(address)).then_some((Hosts::Network(address, bits), None));
    }
    let (text, port) = host::with_port(word)?;
    let hosts = match text.parse() {
        _ if text == "*" => Hosts::All,
        Ok(address) => Hosts::Network(address, width(address)),
        Err(_) if text.ends_with(".*") => starred_network(text)?,
        Err(_) => Hosts::Domain(host::normalise(text.trim_start_matches(['*', '.']))?),
    };
    Some((hosts, port))
}

/// As in `192.168.*` and `10.*.*.*`.
fn starred_network(text: &str) -> Option<Hosts> {
    let (mut octets, mut bits) = ([0; 4], 0);
    for (index, octet) in text.trim_end_matches(".*").split('.').enumerate() {
        *octets.get_mut(index)? = octet.parse().ok()?;
        bits += 8;
    }
    Some(Hosts::Network(Ipv4Addr::from(octets).into(), bits))
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

fn within(address: IpAddr, network: IpAddr, bits: u32) -> bool {
    let differing = match (address.to_canonical(), network) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    differing >= bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_people_write_it() {
        let list = " A.test, .b.test;*.c.test d.test:8080,,http://e.test/,10.0.0.0/8,192.168.*,\
                    [2001:db8::1]:8080,2001:db8:1::/48,203.0.113.7,<local>,f*g.test,1.2.3.4/33";
        let no_proxy = NoProxy::parse("no_proxy", list);
        assert_eq!(no_proxy.0.len(), 10);
        let covers = |place: &str| {
            let (text, port) = host::with_port(place).unwrap();
            no_proxy.covers(&host::from_url(text).unwrap(), text.parse().ok(), port)
        };
        let covered = "a.test x.a.test b.test x.y.b.test x.c.test d.test:8080 e.test:1 10.9.8.7 \
                       192.168.3.4 [2001:db8::1]:8080 2001:db8:1::9 203.0.113.7 ::ffff:10.0.0.1 \
                       localhost a.localhost wiki 127.0.0.2 ::1 0.0.0.0 169.254.1.1 1.0x7f";
        covered.split(' ').for_each(|place| assert!(covers(place), "{place}"));
        let others = "xa.test d.test d.test:443 11.0.0.1 192.169.0.1 [2001:db8::1]:443 1.2.3.4";
        others.split(' ').for_each(|place| assert!(!covers(place), "{place}"));
        assert!(no_proxy.covers("named.test", "10.0.0.1".parse().ok(), None));
        assert!(NoProxy::parse("no_proxy", "a.test, *").covers("any.test", None, None));
    }
}
