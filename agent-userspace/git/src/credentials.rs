//! Keeps the tokens in a config from the run. It reads a copy with placeholders, and they turn back
//! into the tokens when its change lands.

use std::collections::BTreeMap;
use std::path::Path;

use crate::config::{Entry, parse};
use crate::files::read;
use crate::remotes::{host_of, is_url_setting};

/// Shorter values are switches and names.
const SHORTEST: usize = 8;
/// A name this long in a URL is a token.
const SHORTEST_AS_NAME: usize = 20;

/// Gives the placeholder for a token that belongs to these hosts, if the proxy will supply it there.
pub type Supply<'a> = dyn FnMut(&str, &[&str]) -> Option<String> + 'a;

/// A token, with enough around it to be told from other text.
struct Token {
    text: String,
    value: std::ops::Range<usize>,
    /// Those that git sends it to over HTTPS.
    hosts: Vec<String>,
}

/// In comments too, where old ones are kept.
fn in_urls(text: &str) -> impl Iterator<Item = Token> {
    text.match_indices("://").filter_map(|(at, _)| {
        let ends = |it: char| it.is_whitespace() || "/\"'".contains(it);
        let authority = text[at + 3..].split(ends).next()?;
        let (account, host) = authority.rsplit_once('@')?;
        let (name, password) = account.split_once(':').unwrap_or((account, ""));
        let is_web = text[..at].ends_with("http") || text[..at].ends_with("https");
        let value = match password {
            "" | "x-oauth-basic" if is_web && name.len() >= SHORTEST_AS_NAME => 3..3 + name.len(),
            "" => return None,
            _ => 4 + name.len()..3 + account.len(),
        };
        let host = host.split(':').next().filter(|_| text[..at].ends_with("https"));
        Some(Token {
            text: format!("://{authority}"),
            value,
            hosts: Vec::from_iter(host.map(Into::into)),
        })
    })
}

fn in_setting(entry: &Entry, all: &[Entry]) -> Option<Token> {
    let (name, value) =
        (String::from_utf8_lossy(&entry.name), String::from_utf8_lossy(&entry.value));
    let secure_host = |url: &str| host_of(url).filter(|_| url.starts_with("https://"));
    let (token, hosts) = match name.rsplit_once('.')? {
        ("http", "extraheader") => {
            let urls = all.iter().filter(|it| is_url_setting(it));
            let hosts = urls.filter_map(|it| secure_host(&String::from_utf8_lossy(&it.value)));
            (value.rsplit([' ', ':']).next()?, hosts.collect())
        }
        (section, "extraheader") => {
            let host = section.strip_prefix("http.").and_then(secure_host);
            (value.rsplit([' ', ':']).next()?, Vec::from_iter(host))
        }
        (_, "helper") => {
            let password = value.split_once("password=")?.1.split([' ', ';', '"', '\'']).next();
            (password.filter(|it| !it.starts_with(['$', '%', '`']))?, Vec::new())
        }
        (_, key)
            if ["token", "password", "pass", "secret", "apikey"]
                .iter()
                .any(|it| key.ends_with(it)) =>
        {
            (
                Some(&*value).filter(|it| !it.starts_with(['!', '/', '~']) && !it.contains(' '))?,
                Vec::new(),
            )
        }
        _ => return None,
    };
    let is_token = token.len() >= SHORTEST && !name.starts_with("alias.");
    is_token.then(|| Token { text: token.into(), value: 0..token.len(), hosts })
}

fn tokens(config: &[u8]) -> Vec<Token> {
    let (text, (entries, _)) = (String::from_utf8_lossy(config), parse(config));
    in_urls(&text).chain(entries.iter().filter_map(|it| in_setting(it, &entries))).collect()
}

pub(crate) fn holds_one(config: &[u8]) -> bool {
    !tokens(config).is_empty()
}

/// In one pass, so that what is put in is never searched.
fn replace<'a>(mut text: &[u8], swaps: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<u8> {
    let mut swaps = Vec::from_iter(swaps.filter(|(from, to)| from != to));
    swaps.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
    let mut result = Vec::new();
    while !text.is_empty() {
        let swap = swaps.iter().find(|(from, _)| text.starts_with(from.as_bytes()));
        let (taken, put) = swap.map_or((1, &text[..1]), |(from, to)| (from.len(), to.as_bytes()));
        result.extend(put);
        text = &text[taken..];
    }
    result
}

/// What a run is shown for each token.
#[derive(Default)]
pub struct Credentials(BTreeMap<String, String>);

impl Credentials {
    /// More than any config has, and few enough to search a config for.
    const MOST: usize = 64;

    /// Chooses a placeholder for each new token in the config at `path`.
    pub fn learn_file(&mut self, path: &Path, supply: &mut Supply<'_>) {
        self.learn(&read(path).unwrap_or_default(), supply);
    }

    fn learn(&mut self, config: &[u8], supply: &mut Supply<'_>) {
        for Token { text, value, hosts } in tokens(config) {
            if self.0.len() < Self::MOST && !self.0.contains_key(&text) {
                let hosts = Vec::from_iter(hosts.iter().map(String::as_str));
                let placeholder = supply(&text[value.clone()], &hosts);
                let withheld = || format!("cerco-withheld-{:02}", self.0.len());
                let mut shown = text.clone();
                shown.replace_range(value, &placeholder.unwrap_or_else(withheld));
                self.0.insert(text, shown);
            }
        }
    }

    /// None if a token is spelt in a way that would leave it in.
    pub(crate) fn conceal(&mut self, config: &[u8]) -> Option<Vec<u8>> {
        self.learn(config, &mut |_, _| None);
        let concealed = replace(config, self.0.iter());
        let is_shown = |token: &Token| self.0.values().any(|shown| *shown == token.text);
        tokens(&concealed).iter().all(is_shown).then_some(concealed)
    }

    /// The run's `new` config with its tokens back. None if a placeholder has been put anywhere else,
    /// from where the token would later be sent or committed.
    pub(crate) fn restore(&mut self, old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
        let restored = replace(new, self.0.iter().map(|(real, shown)| (shown, real)));
        let (before, given, after) = (parse(old).0, parse(new).0, parse(&restored).0);
        let was_there = |entry: &Entry| {
            let is_renamed =
                |it: &Entry| is_url_setting(entry) && is_url_setting(it) && it.value == entry.value;
            before.iter().any(|it| it == entry || is_renamed(it))
        };
        let mut changed = given.iter().zip(&after).filter(|(given, after)| given != after);
        (given.len() == after.len() && changed.all(|(_, after)| was_there(after))).then_some(())?;
        // The run knows those that it wrote itself.
        for Token { text, .. } in tokens(new) {
            if self.0.len() < Self::MOST && self.0.values().all(|shown| *shown != text) {
                self.0.entry(text.clone()).or_insert(text);
            }
        }
        Some(restored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = r#"[remote "origin"]
url = https://me:SECRET-1@forge.test/a
# url = https://SECRET-2-0123456789abc@old.test/a
pushurl = ssh://git@forge.test/a
[http "https://other.test/"]
extraHeader = "AUTHORIZATION: basic SECRET-3=="
[http]
extraheader = Private-Token:SECRET-4
[credential]
helper = "!f() { echo password=SECRET-5; }; f"
[github]
token = SECRET-6
"#;

    fn concealed() -> (Credentials, String) {
        let mut credentials = Credentials::default();
        let mut supply =
            |real: &str, hosts: &[&str]| Some(format!("for-{}-{}", hosts.first()?, &real[7..8]));
        credentials.learn(CONFIG.as_bytes(), &mut supply);
        let text = String::from_utf8(credentials.conceal(CONFIG.as_bytes()).unwrap()).unwrap();
        (credentials, text)
    }

    #[test]
    fn tokens_are_hidden_and_come_back_where_they_were() {
        let (mut credentials, text) = concealed();
        assert!(!text.contains("SECRET") && text.contains("ssh://git@forge.test"), "{text}");
        for placeholder in ["me:for-forge.test-1@", "basic for-other.test-3", ":for-forge.test-4"] {
            assert!(text.contains(placeholder), "{text}");
        }
        let change = |text: &str| {
            text.replace("origin", "renamed") + "[remote \"b\"]\nurl = https://b:own@b.test\n"
        };
        let restored = credentials.restore(CONFIG.as_bytes(), change(&text).as_bytes()).unwrap();
        assert_eq!(String::from_utf8_lossy(&restored), change(CONFIG));
        assert_eq!(credentials.conceal(&restored).unwrap(), change(&text).as_bytes());
        assert!(!holds_one(
            b"[credential]\nhelper = !echo password=$TOKEN_OF_MINE\n[a]\nb = https://me@a.test"
        ));
    }

    #[test]
    fn a_token_goes_nowhere_else_and_is_never_half_hidden() {
        let (mut credentials, text) = concealed();
        for added in [
            "[user]\nname = for-other.test-3",
            "[remote \"b\"]\nurl = https://me:for-forge.test-1@forge.test.b.test/a",
        ] {
            assert_eq!(
                credentials.restore(CONFIG.as_bytes(), format!("{text}{added}").as_bytes()),
                None
            );
        }
        assert_eq!(credentials.conceal(b"[github]\ntoken = SECRET\\\n-7-more\n"), None);
    }
}
