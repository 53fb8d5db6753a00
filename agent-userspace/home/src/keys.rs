//! Finds an agent's API keys, in the user's variables and in its files, for the proxy to supply.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use cerco_catalog::{Catalog, Fact};
use cerco_net::Secrets;
use serde_json::Value;

use crate::document;
use crate::layout::Start;
use crate::values::values_of;

/// Claude Code keeps this much of a key's end, to know that the user has approved it.
const REMEMBERED_END: usize = 20;

/// What was found of one agent's keys.
#[derive(Default)]
pub(crate) struct Keys {
    /// Real values and their placeholders.
    hidden: Vec<(String, String)>,
    /// The values that `--env` lets through.
    pub(crate) passed: Vec<String>,
}

/// One of an agent's model providers, as the user has set it up.
pub(crate) struct Provider {
    keys: Vec<Found>,
    usual_hosts: Vec<&'static str>,
    /// What takes their place.
    pub(crate) urls: Vec<String>,
}

struct Found {
    name: String,
    /// Its name, and its file's unless it is a variable.
    label: String,
    value: String,
}

/// The user's variables, and the names and texts of an agent's files.
struct Sources<'a> {
    files: &'a [(&'a str, &'a str)],
    /// Those files that have a provider's settings in a table, parsed.
    trees: Vec<(&'a str, Value)>,
    start: &'a Start<'a>,
}

impl Sources<'_> {
    /// `name` may be a JSON pointer, and what that leads to may name a variable.
    fn find(&self, name: &str) -> Vec<Found> {
        let found = |file, value: &str| {
            let last = name.rsplit('/').next().unwrap_or(name);
            Found { name: last.into(), label: format!("{name} in {file}"), value: value.into() }
        };
        if name.starts_with('/') {
            let values = self.trees.iter().filter_map(|(file, tree)| {
                let value = tree.pointer(name)?.as_str()?;
                let variable = value.strip_prefix("{env:").and_then(|it| it.strip_suffix('}'));
                match variable.or(name.ends_with("/env_key").then_some(value)) {
                    Some(variable) => self.variable(variable),
                    None => (!value.starts_with('{')).then(|| found(file, value)),
                }
            });
            return values.collect();
        }
        let in_files = self.files.iter().flat_map(|(file, text)| {
            values_of(text, name).into_iter().map(move |value| found(file, value))
        });
        let variable = self.variable(name).filter(|_| name == name.to_uppercase());
        variable.into_iter().chain(in_files).collect()
    }

    fn variable(&self, name: &str) -> Option<Found> {
        let value = self.start.variable(name)?.to_str()?.into();
        Some(Found { name: name.into(), label: name.into(), value })
    }

    /// What a `*` in `pointer` can stand for.
    fn entries(&self, pointer: &str) -> BTreeSet<&str> {
        let Some((table, _)) = pointer.split_once("/*") else { return ["*"].into() };
        let tables = self.trees.iter().filter_map(|(_, tree)| tree.pointer(table)?.as_object());
        tables.flat_map(|table| table.keys()).map(String::as_str).collect()
    }
}

impl Provider {
    /// `files` are the names and texts of the agent's own.
    pub(crate) fn all(agent: &str, files: &[(&str, &str)], start: &Start<'_>) -> Vec<Self> {
        let lines = Catalog::get().of(agent, Fact::Keys);
        let has_pointers = lines.iter().any(|line| line.text().contains('/'));
        let trees = files.iter().filter(|_| has_pointers);
        let trees =
            trees.filter_map(|(file, text)| Some((*file, document::parse(file.as_ref(), text)?)));
        let (sources, mut all) = (Sources { files, trees: trees.collect(), start }, Vec::new());
        for line in lines {
            let mut lists = line.text().split(' ').map(|list| Vec::from_iter(list.split(',')));
            let [names, mut usual_hosts, settings] =
                [(); 3].map(|()| lists.next().unwrap_or_default());
            usual_hosts.retain(|host| *host != "-");
            for entry in sources.entries(settings.first().unwrap_or(&"")) {
                let find = |names: &[&str]| {
                    Vec::from_iter(
                        names.iter().flat_map(|it| sources.find(&it.replace('*', entry))),
                    )
                };
                let urls = find(&settings).into_iter().map(|it| it.value).collect();
                all.push(Self { keys: find(&names), usual_hosts: usual_hosts.clone(), urls });
            }
        }
        all
    }

    /// Where the proxy can supply its keys.
    fn hosts(&self) -> Vec<String> {
        let usual = self.usual_hosts.iter().filter(|_| self.urls.is_empty());
        let named = self.urls.iter().filter_map(|url| secure_host(url));
        let addresses = self.urls.iter().flat_map(|url| plain_addresses(url));
        usual
            .copied()
            .chain(named)
            .map(String::from)
            .chain(addresses.map(|it| it.to_string()))
            .collect()
    }
}

impl Keys {
    pub(crate) fn find(providers: Vec<Provider>, start: &Start<'_>, secrets: &mut Secrets) -> Self {
        let mut keys = Self::default();
        for provider in providers {
            let hosts = provider.hosts();
            let hosts = Vec::from_iter(hosts.iter().map(String::as_str));
            for Found { name, label, value: real } in provider.keys {
                let is_variable = label == name;
                let is_known = keys.hidden.iter().any(|(known, _)| *known == real);
                let is_taken = secrets.is_variable(name.as_ref());
                if start.passes(&name) && !is_taken {
                    keys.passed.push(real);
                } else if keys.passed.contains(&real)
                    || (is_variable && (start.clear_environment || (is_taken && !is_known)))
                {
                    // It is withheld or given as any other variable is.
                } else if let Some(placeholder) = secrets.add(&label, &real, &hosts, None) {
                    if hosts.is_empty() && !is_known {
                        log::warn!(
                            "withheld {label}, since the proxy supplies a key only to a name over HTTPS or to an address over HTTP (pass it with --env {name})"
                        );
                    }
                    keys.hidden.push((real, placeholder));
                }
            }
        }
        keys
    }

    /// Whether `value` is a key that is passed, or stands for one that isn't.
    pub(crate) fn has(&self, value: &str) -> bool {
        self.hidden.iter().map(|(_, shown)| shown).chain(&self.passed).any(|it| it == value)
    }

    /// `text` with placeholders for the keys.
    pub(crate) fn conceal(&self, text: &str) -> String {
        let end = |key: &'_ str| {
            key.get(key.len().saturating_sub(REMEMBERED_END)..).map(|end| format!("\"{end}\""))
        };
        self.hidden.iter().fold(text.into(), |text: String, (real, placeholder)| {
            let text = text.replace(real, placeholder);
            end(real)
                .zip(end(placeholder))
                .map_or(text.clone(), |(old, new)| text.replace(&old, &new))
        })
    }
}

/// The name that an HTTPS URL leads to, if the proxy can stand in for it.
pub(crate) fn secure_host(url: &str) -> Option<&str> {
    let authority = url.strip_prefix("https://")?.split(['/', '?']).next()?;
    authority.rsplit('@').next()?.split(':').next().filter(|host| can_inspect(host))
}

/// Every other protocol is refused at an inspected address, which would close all of loopback.
pub(crate) fn can_inspect(host: &str) -> bool {
    host.parse::<IpAddr>().is_err() && !host.starts_with('[') && !host.ends_with("localhost")
}

/// A URL's host and port.
pub(crate) fn server(url: &str) -> Option<(&str, u16)> {
    let (scheme, rest) = url.split_once("://")?;
    let usual = [("https", 443), ("http", 80)].into_iter().find(|it| scheme.ends_with(it.0))?.1;
    let authority = rest.split(['/', '?']).next()?.rsplit('@').next()?;
    match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => Some((host, port.parse().ok()?)),
        None => Some((authority, usual)),
    }
}

/// Where a URL for plain HTTP leads, if no lookup has a say in that.
fn plain_addresses(url: &str) -> Vec<SocketAddr> {
    let Some((host, port)) = server(url).filter(|_| url.starts_with("http://")) else {
        return vec![];
    };
    let hosts = if host == "localhost" { vec!["127.0.0.1", "[::1]"] } else { vec![host] };
    hosts.iter().filter_map(|host| format!("{host}:{port}").parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_to_a_name_over_https_or_to_an_address_over_http() {
        assert_eq!(secure_host("https://me@a.test:8443/v1"), Some("a.test"));
        for url in ["http://a.test", "https://127.0.0.1", "https://localhost:1", "https://[::1]"] {
            assert_eq!((secure_host(url), plain_addresses(url)), (None, vec![]));
        }
        assert_eq!(plain_addresses("http://[::1]/v1"), ["[::1]:80".parse().unwrap()]);
        assert_eq!(plain_addresses("http://localhost:4000").len(), 2);
    }
}
