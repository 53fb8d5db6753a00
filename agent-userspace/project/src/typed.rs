//! Hosts, ports, addresses and paths, in any spelling that has one meaning.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use cerco_core::{IPC, KEYRING};

const SCHEMES: [(&str, u16); 11] = [
    ("git", 9418),
    ("http", 80),
    ("https", 443),
    ("mongodb", 27017),
    ("mysql", 3306),
    ("postgres", 5432),
    ("postgresql", 5432),
    ("redis", 6379),
    ("ssh", 22),
    ("ws", 80),
    ("wss", 443),
];

/// The words of a list that has commas or spaces between them. With none, it is the text itself.
pub fn list(text: &str) -> Vec<&str> {
    let mut words = Vec::from_iter(text.split(|it: char| it == ',' || it.is_whitespace()));
    words.retain(|word| !word.is_empty());
    if words.is_empty() { vec![text] } else { words }
}

/// Each host in a list, as `HOST[:PORT]`. What can't be read stays as it is, for the policy to refuse.
pub fn hosts(text: &str) -> Vec<String> {
    list(text).into_iter().map(|word| host(word).0).collect()
}

/// Whether any host in a list comes with a path, which a permit for the host doesn't keep to.
pub fn names_a_page(text: &str) -> bool {
    list(text).into_iter().any(|word| host(word).1)
}

fn host(word: &str) -> (String, bool) {
    let word = word.to_lowercase();
    let (scheme, rest) = word.split_once("://").unwrap_or(("", &word));
    let (authority, page) = rest.split_once(['/', '?', '#']).unwrap_or((rest, ""));
    if scheme.is_empty()
        && !page.is_empty()
        && authority.trim_start_matches('[').parse::<IpAddr>().is_ok()
    {
        return (word, false);
    }
    let (user, place) = authority.rsplit_once('@').unwrap_or(("", authority));
    let after_name = place.rsplit_once(':').filter(|_| !place.ends_with(']'));
    let usual = SCHEMES.iter().find(|(name, _)| scheme.rsplit('+').next() == Some(name));
    let host = match (after_name, usual) {
        // As git writes an SSH remote.
        (Some((name, port)), _)
            if scheme.is_empty() && !user.is_empty() && port.parse::<u16>().is_err() =>
        {
            return (format!("{name}:22"), true);
        }
        (None, Some((_, port))) => format!("{place}:{port}"),
        (None, None) if !scheme.is_empty() => format!("{scheme}://{place}"),
        _ => place.to_owned(),
    };
    (host, !page.is_empty())
}

/// `VAR=HOST[,HOST]`. A secret goes to any port of its hosts, so only HTTPS's own may be written.
pub fn secret(text: &str) -> String {
    let Some((variable, places)) = text.split_once('=') else { return text.into() };
    let name = |word| match host(word) {
        (host, false) => host.strip_suffix(":443").unwrap_or(&host).to_owned(),
        _ => word.to_owned(),
    };
    format!("{}={}", variable.trim(), Vec::from_iter(list(places).into_iter().map(name)).join(","))
}

/// A TCP port.
pub fn port(text: &str) -> Result<u16, String> {
    let number = text.trim().trim_start_matches(':').trim_end_matches("/tcp");
    let port = number.parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| "write a port from 1 to 65535, such as 3000".into())
}

/// An address and a port. One of them may be left out, for this machine or the `usual` port.
pub fn address(text: &str, usual: u16) -> Result<SocketAddr, String> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let text = text.replacen("localhost", "127.0.0.1", 1);
    let alone = || Some((text.trim_matches(['[', ']']).parse::<IpAddr>().ok()?, usual).into());
    let local = || Some((Ipv4Addr::LOCALHOST, text.trim_start_matches(':').parse().ok()?).into());
    (text.parse().ok().or_else(alone).or_else(local))
        .ok_or_else(|| format!("write an address and a port, such as 127.0.0.1:{usual}"))
}

/// An absolute path, for one that starts at `folder` or with `~`. A shell leaves the `~` of
/// `--read=~/data` alone.
pub fn place(path: &Path, folder: &Path, home: &Path) -> PathBuf {
    match path.strip_prefix("~") {
        _ if [KEYRING, IPC].map(Path::new).contains(&path) => path.into(),
        Ok(rest) => home.join(rest).components().collect(),
        Err(_) => folder.join(path).components().collect(),
    }
}

/// [`place`], for what may be a list. A name can hold a comma, so it is one only if each part exists.
pub fn places(path: &Path, folder: &Path, home: &Path) -> Vec<PathBuf> {
    let whole = place(path, folder, home);
    let parts = path.to_str().unwrap_or_default().split(',').map(str::trim);
    let parts = parts.filter(|it| !it.is_empty()).map(|it| place(it.as_ref(), folder, home));
    let parts = Vec::from_iter(parts);
    let is_list = parts.len() > 1 && !whole.exists() && parts.iter().all(|part| part.exists());
    if is_list { parts } else { vec![whole] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_read_from_whatever_names_only_that() {
        for (text, meant) in [
            ("https://Docs.Example.com/", "docs.example.com:443"),
            ("http://a.test:8080/x?y", "a.test:8080"),
            ("a.test,b.test:22, *.c.test d.test/,", "a.test b.test:22 *.c.test d.test"),
            ("postgres://me:pass@db/app git+ssh://git@a.test/x", "db:5432 a.test:22"),
            ("git@a.test:team/app.git me@a.test:2222", "a.test:22 a.test:2222"),
            (
                "10.0.0.0/8 [fd00::/8]:80 ::1 https://[::1]/",
                "10.0.0.0/8 [fd00::/8]:80 ::1 [::1]:443",
            ),
            ("odd://me:pass@a.test/", "odd://a.test"),
            ("https://a.test@b.test/", "b.test:443"),
        ] {
            assert_eq!(hosts(text).join(" "), meant);
        }
        assert!(
            names_a_page("a.test,https://b.test/x") && !names_a_page("https://b.test/ 10.0.0.0/8")
        );
    }

    #[test]
    fn a_secret_never_goes_further_than_was_written() {
        assert_eq!(secret("KEY=https://a.test/, b.test:443"), "KEY=a.test,b.test");
        assert_eq!(
            secret("KEY=https://a.test/v1,b.test:8443"),
            "KEY=https://a.test/v1,b.test:8443"
        );
    }

    #[test]
    fn half_an_address_is_filled_in() {
        for (text, meant) in [
            ("192.0.2.1", "192.0.2.1:53"),
            ("::1", "[::1]:53"),
            ("8080", "127.0.0.1:8080"),
            ("http://localhost:80/", "127.0.0.1:80"),
        ] {
            assert_eq!(address(text, 53).unwrap().to_string(), meant);
        }
        assert!(address("a.test:53", 53).is_err());
    }
}
