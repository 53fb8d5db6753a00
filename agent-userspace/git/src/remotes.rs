//! Where a config has git push and pull when the user names no other place.

use std::collections::BTreeSet;

use crate::config::{Entry, parse};

pub(crate) fn is_url_setting(entry: &Entry) -> bool {
    matches!(&*entry.kind(), "remote.*.url" | "remote.*.pushurl")
}

/// The host and the path in a remote's URL. None for a folder on this machine.
fn split(url: &str) -> Option<(String, &str)> {
    let (authority, path) = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
        None => url.split_once(':').filter(|(start, _)| !start.contains('/'))?,
    };
    // Clients differ on where the host is in such a URL, so it passes for no known one.
    let is_odd = authority.contains(['#', '?', '\\', '%', '[']);
    let host = authority.rsplit('@').next()?.split(':').next().filter(|_| !is_odd);
    let path = path.trim_matches('/').trim_end_matches(".git");
    Some((host.unwrap_or(authority).to_lowercase(), path))
}

pub(crate) fn host_of(url: &str) -> Option<String> {
    split(url).map(|(host, _)| host)
}

/// A config's remotes.
#[derive(Clone, Default)]
pub(crate) struct Remotes {
    /// Each name, with each of its URLs.
    pub(crate) urls: BTreeSet<(String, String)>,
    /// The names or URLs that branches use.
    pub(crate) used: BTreeSet<String>,
}

impl Remotes {
    pub(crate) fn of(config: &[u8]) -> Self {
        let mut remotes = Self::default();
        for entry in parse(config).0 {
            let [name, value] = [&entry.name, &entry.value].map(|it| String::from_utf8_lossy(it));
            if is_url_setting(&entry) {
                let remote = name["remote.".len()..].rsplit_once('.').unwrap_or_default().0;
                remotes.urls.insert((remote.into(), value.into()));
            } else if ["branch.*.remote", "branch.*.pushremote", "remote.pushdefault"]
                .contains(&&*entry.kind())
            {
                remotes.used.insert(value.into());
            }
        }
        remotes
    }

    /// The URLs that are new since `before`, and that its remotes' names or a branch lead to.
    pub(crate) fn redirected<'a>(&'a self, before: &'a Self) -> Vec<&'a str> {
        let names = BTreeSet::from_iter(before.urls.iter().map(|(name, _)| name));
        let in_use =
            self.urls.iter().filter(|(name, _)| names.contains(name) || self.used.contains(name));
        let direct = self.used.difference(&before.used).filter(|it| it.contains([':', '/']));
        let place = |url| split(url).unwrap_or((String::new(), url));
        let known = BTreeSet::from_iter(before.urls.iter().map(|(_, url)| place(url)));
        let urls = in_use.map(|(_, url)| url).chain(direct).map(String::as_str);
        urls.filter(|url| !known.is_empty() && !known.contains(&place(url))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_place_that_is_in_use_counts() {
        let before = Remotes::of(b"[remote \"origin\"]\nurl = https://forge.test/a/b.git");
        for (text, count) in [
            ("[remote \"origin\"]\nurl = git@Forge.test:a/b", 0),
            (
                "[remote \"renamed\"]\nurl = https://forge.test/a/b\n[branch \"x\"]\nremote = renamed",
                0,
            ),
            ("[remote \"other\"]\nurl = https://other.test/a", 0),
            ("[remote \"origin\"]\npushurl = https://forge.test/other/b.git", 1),
            ("[remote \"origin\"]\nurl = https://other.test#@forge.test/a/b.git", 1),
            ("[remote \"other\"]\nurl = other.test:a\n[remote]\npushDefault = other", 1),
            ("[branch \"x\"]\npushRemote = other.test:a", 1),
        ] {
            assert_eq!(Remotes::of(text.as_bytes()).redirected(&before).len(), count, "{text}");
        }
    }
}
