//! Host names, in the form in which policies see them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// `text` in lower case and without a final dot, if it is a host name.
pub(crate) fn normalise(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    let valid = name.len() <= MAX_NAME && name.split('.').all(|label| is_label(label.as_bytes()));
    valid.then(|| name.to_ascii_lowercase())
}

pub(crate) fn is_label(label: &[u8]) -> bool {
    (1..=MAX_LABEL).contains(&label.len())
        && label.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
}

/// The name in the host part of a URL: "" for a bare address.
pub(crate) fn from_url(host: &str) -> Option<String> {
    let bare = host.trim_start_matches('[').trim_end_matches(']');
    if bare.parse::<IpAddr>().is_ok() { Some(String::new()) } else { normalise(host) }
}

pub(crate) fn is_below(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
}

/// The entries of a hosts file.
pub(crate) fn hosts_file(text: &str) -> impl Iterator<Item = (IpAddr, String)> {
    text.lines()
        .filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = words.next()?.parse::<IpAddr>().ok()?;
            Some(words.filter_map(normalise).map(move |name| (address, name)))
        })
        .flatten()
}

/// Whether some programs would read `name` as an address, as they do `10.1` and `0x7f.1`.
pub(crate) fn is_numeric(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_digit()))
}

/// Where a connection to `address` really goes.
pub(crate) fn reached(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

/// Splits `host[:port]`, and takes the brackets off an address. None if the port is bad.
pub(crate) fn with_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port.parse::<NonZeroU16>().ok()?.get()))
        }
        _ => (text, None),
    };
    Some((host.trim_matches(['[', ']']), port))
}

/// A name or an address with a port, as a URL has them.
pub(crate) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
