//! Host names, in the form in which policies see them.

use std::net::IpAddr;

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
