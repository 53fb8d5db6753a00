//! Finds an agent's API keys, in the user's variables and in its files, for the proxy to supply.

use std::net::IpAddr;

use cerco_catalog::{Catalog, Fact};
use cerco_net::Secrets;

use crate::layout::Start;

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

impl Keys {
    /// `files` are the names and texts of the agent's own.
    pub(crate) fn find(
        agent: &str,
        files: &[(&str, &str)],
        start: &Start<'_>,
        secrets: &mut Secrets,
    ) -> Self {
        let mut keys = Self::default();
        let everywhere = |name: &str| {
            let variable = start.variable(name).and_then(|value| value.to_str());
            let variable = variable.filter(|_| name == name.to_uppercase());
            let in_files = files.iter().flat_map(|(file, text)| {
                values_of(text, name)
                    .into_iter()
                    .map(move |it| (format!("{name} in {file}"), it.to_owned()))
            });
            Vec::from_iter(
                variable.map(|it| (name.to_owned(), it.to_owned())).into_iter().chain(in_files),
            )
        };
        for line in Catalog::get().of(agent, Fact::Keys) {
            let mut lists = line.text().split(' ').map(|list| Vec::from_iter(list.split(',')));
            let [names, usual, settings] = [(); 3].map(|()| lists.next().unwrap_or_default());
            let urls =
                Vec::from_iter(settings.into_iter().flat_map(everywhere).map(|(_, url)| url));
            let hosts = match urls.is_empty() {
                true => usual,
                false => urls.iter().filter_map(|url| secure_host(url)).collect(),
            };
            for name in names {
                for (label, real) in everywhere(name) {
                    let is_variable = label == name;
                    if start.passes(name) && !secrets.is_variable(name.as_ref()) {
                        keys.passed.push(real);
                    } else if keys.passed.contains(&real)
                        || (is_variable && (hosts.is_empty() || start.clear_environment))
                        || (is_variable && secrets.is_variable(name.as_ref()))
                    {
                        // It is withheld or given as any other variable is.
                    } else if let Some(placeholder) = secrets.add(&label, &real, &hosts, None) {
                        if hosts.is_empty() {
                            log::warn!(
                                "withheld {label}, since the proxy supplies a key only to a host name over HTTPS (pass it with --env {name})"
                            );
                        }
                        keys.hidden.push((real, placeholder));
                    }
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

/// What follows `name` and a `:` or `=`, in JSON, TOML, YAML or a list of variables.
pub(crate) fn values_of<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let is_word = |letter: char| letter.is_alphanumeric() || "_-/".contains(letter);
    // A name such as `gemini` is a key's only in `gemini=KEY`.
    let is_plain = name.bytes().all(|it| it.is_ascii_lowercase());
    let signs: &[char] = if is_plain { &['='] } else { &['=', ':'] };
    let values = text.match_indices(name).filter_map(|(at, _)| {
        (!text[..at].ends_with(is_word)).then_some(())?;
        let after = text[at + name.len()..].trim_start_matches(['"', '\'', ' ', '\t']);
        let value = after.strip_prefix(signs)?.trim_start_matches(['"', '\'', ' ', '\t']);
        let value = value.split(|it: char| it.is_whitespace() || "\"',]}".contains(it)).next()?;
        let is_comment = text[..at].rsplit('\n').next()?.trim_start().starts_with('#');
        let is_old_address = is_comment && value.contains("://");
        let is_missing = matches!(value, "" | "null") || value.starts_with('$');
        (!is_missing && !is_old_address).then_some(value)
    });
    values.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_in_each_format() {
        let text = "{\"A_KEY\": \"one\", \"MY_A_KEY\": \"no\", \"A_KEY\":null}\r\nexport A_KEY='two'\r\n\
            A_KEY: three # c\nA_KEY = \"$OTHER\"\n# A_KEY=four\n# A_KEY=https://old.test\nA_KEY_2=no";
        assert_eq!(values_of(text, "A_KEY"), ["one", "two", "three", "four"]);
        assert_eq!(secure_host("https://me@a.test:8443/v1"), Some("a.test"));
        for url in ["http://a.test", "https://127.0.0.1", "https://localhost:1", "https://[::1]"] {
            assert_eq!(secure_host(url), None);
        }
    }
}
