//! Keeps credentials out of the trace: given values anywhere, and likely ones in arguments and URLs.

use std::ops::Range;

use memchr::memmem::{self, Finder};

use crate::PolicyVersion;
use crate::text::escape_owned;

/// What stands in for a credential.
pub const REDACTED: &str = "[redacted]";

/// How the keys of well-known services begin.
const KEY_PREFIXES: [&str; 22] = [
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xoxa-",
    "xapp-",
    "npm_",
    "pypi-",
    "hf_",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
];

pub(super) struct Redactor {
    /// Longest first, in case one holds another.
    secrets: Vec<Finder<'static>>,
}

impl Redactor {
    pub(super) fn new(mut secrets: Vec<Vec<u8>>) -> Self {
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets: secrets.iter().map(|secret| Finder::new(secret).into_owned()).collect() }
    }

    /// A path or a name as stored text.
    pub(super) fn text(&self, bytes: Vec<u8>) -> String {
        escape_owned(self.without_secrets(bytes))
    }

    /// Part of a URL, or a sentence, as stored text.
    pub(super) fn phrase(&self, bytes: Vec<u8>) -> String {
        escape_owned(without_credentials(self.without_secrets(bytes)))
    }

    /// A command line as stored text. A flag in one word can mark the next as a credential.
    pub(super) fn words(&self, words: Vec<Vec<u8>>) -> Vec<String> {
        if words.is_empty() {
            return vec![];
        }
        let line = without_credentials(self.without_secrets(words.join(&0)));
        line.split(|&byte| byte == 0).map(|word| escape_owned(word.to_vec())).collect()
    }

    pub(super) fn policy(&self, mut policy: PolicyVersion) -> PolicyVersion {
        let clean = |text: &mut String| {
            let bytes = self.without_secrets(std::mem::take(text).into_bytes());
            *text = String::from_utf8_lossy(&bytes).into_owned();
        };
        clean(&mut policy.text);
        for rule in &mut policy.rules {
            rule.id = escape_owned(std::mem::take(&mut rule.id).into_bytes());
            clean(&mut rule.text);
            rule.reason.iter_mut().for_each(clean);
        }
        policy.author = self.text(policy.author.into_bytes());
        policy.change = self.text(policy.change.into_bytes());
        policy
    }

    fn without_secrets(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for secret in &self.secrets {
            let found = secret.find_iter(&bytes).map(|at| at..at + secret.needle().len()).collect();
            bytes = blank(bytes, found);
        }
        bytes
    }
}

/// Replaces `ranges`, which are in order and apart.
fn blank(bytes: Vec<u8>, ranges: Vec<Range<usize>>) -> Vec<u8> {
    if ranges.is_empty() {
        return bytes;
    }
    let (mut result, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for range in ranges {
        result.extend_from_slice(&bytes[done..range.start]);
        result.extend_from_slice(REDACTED.as_bytes());
        done = range.end;
    }
    result.extend_from_slice(&bytes[done..]);
    result
}

/// `text` is arguments joined by zero bytes, and each may be a shell script.
fn without_credentials(text: Vec<u8>) -> Vec<u8> {
    let mut scan = Scan { text: &text, password_flag: false };
    let (mut found, mut at) = (vec![], 0);
    while at < text.len() {
        let end = scan.until(at, |byte| !is_word(byte));
        match (end > at).then(|| scan.credential(at..end)).flatten().filter(|it| !it.is_empty()) {
            Some(range) => {
                at = range.end;
                found.push(range);
            }
            None => at = end.max(at + 1),
        }
    }
    blank(text, found)
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

fn ends_value(byte: u8) -> bool {
    byte <= b' ' || matches!(byte, b'"' | b'\'' | b'&' | b';' | b'|')
}

struct Scan<'a> {
    text: &'a [u8],
    /// Whether a command has gone by whose `-p` takes a password.
    password_flag: bool,
}

impl Scan<'_> {
    fn until(&self, from: usize, stop: impl Fn(u8) -> bool) -> usize {
        self.text[from..]
            .iter()
            .position(|&byte| stop(byte))
            .map_or(self.text.len(), |at| from + at)
    }

    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    /// The credential that the word at `range` is, or announces.
    fn credential(&mut self, range: Range<usize>) -> Option<Range<usize>> {
        let (start, end) = (range.start, range.end);
        let (word, rest) = (str::from_utf8(&self.text[range.clone()]).ok()?, &self.text[end..]);
        if is_key(word) {
            return Some(range);
        }
        if rest.starts_with(b"://") {
            return self.user_info(end + 3);
        }
        let separated = matches!(rest.first(), Some(b' ' | 0));
        match word {
            "mysql" | "mysqldump" | "mariadb" | "sshpass" | "login" => self.password_flag = true,
            "-p" if self.password_flag && separated => {
                self.password_flag = false;
                return self.next_word(end);
            }
            _ if self.password_flag && word.starts_with("-p") && word.len() > 2 => {
                return self.value(start + 2);
            }
            "-u" | "--user" | "--proxy-user" if separated || rest.starts_with(b"=") => {
                let pair = self.next_word(end)?;
                let colon = pair.start + memchr::memchr(b':', &self.text[pair.clone()])?;
                let numeric = self.text[colon + 1..pair.end].iter().all(u8::is_ascii_digit)
                    && self.text[pair.start..colon].iter().all(u8::is_ascii_digit);
                return (!numeric).then_some(colon + 1..pair.end);
            }
            "Bearer" | "bearer" if rest.starts_with(b" ") => return self.value(end + 1),
            "-----BEGIN" if memmem::find(&rest[..rest.len().min(40)], b"PRIVATE KEY").is_some() => {
                let body = &self.text[end..self.until(end, |byte| byte == 0)];
                return Some(end..end + memmem::find(body, b"-----END").unwrap_or(body.len()));
            }
            _ => {}
        }
        let flag = word.starts_with('-');
        let assigns = matches!(rest, [b'=' | b':', ..] | [b'"' | b'\'', b':', ..]);
        let in_query = start > 0 && matches!(self.text[start - 1], b'?' | b'&');
        ((assigns || (flag && separated)) && names_credential(word, in_query))
            .then(|| self.named_value(start..end, flag))?
    }

    /// What follows the name of a credential.
    fn named_value(&self, name: Range<usize>, flag: bool) -> Option<Range<usize>> {
        let end = name.end;
        let begins_argument = name.start == 0 || self.text[name.start - 1] == 0;
        match self.text[end..] {
            [b'=', b'=', ..] | [b':', b':', ..] => None,
            [b'=', ..] if flag && begins_argument => {
                Some(end + 1..self.until(end, |byte| byte == 0))
            }
            [b'=', ..] => self.value(end + 1),
            [b'"' | b'\'', ..] => self.value(self.until(end + 2, |byte| byte != b' ')),
            [b':', ..] => {
                // A header's value runs to the end of its argument, quotation or line.
                let from = self.until(end + 1, |byte| byte != b' ');
                let to = self.until(from, |byte| matches!(byte, 0 | b'\n' | b'"' | b'\''));
                if to == from { self.value(from) } else { Some(from..to) }
            }
            _ => self.next_word(end),
        }
    }

    /// The argument, or the word of a script, after the separator at `at`.
    fn next_word(&self, at: usize) -> Option<Range<usize>> {
        match (self.byte(at), self.byte(at + 1)) {
            (_, 0 | b'-') => None,
            (0, _) => Some(at + 1..self.until(at + 1, |byte| byte == 0)),
            _ => self.value(at + 1),
        }
    }

    /// A bare or quoted value, unless it only names a variable.
    fn value(&self, at: usize) -> Option<Range<usize>> {
        let range = match *self.text.get(at)? {
            quote @ (b'"' | b'\'') => at + 1..self.until(at + 1, |byte| byte == quote || byte == 0),
            _ => at..self.until(at, ends_value),
        };
        let variable = self.byte(range.start) == b'$'
            && matches!(self.byte(range.start + 1), b'A'..=b'Z' | b'{' | b'(');
        (!variable).then_some(range)
    }

    /// The password, or a token in place of the user, in a URL's authority.
    fn user_info(&self, from: usize) -> Option<Range<usize>> {
        let end = self.until(from, |byte| byte <= b' ' || matches!(byte, b'/' | b'"' | b'\''));
        let at = from + memchr::memrchr(b'@', &self.text[from..end])?;
        let colon = memchr::memchr(b':', &self.text[from..at]);
        match colon.unwrap_or(at - from) {
            16.. => Some(from..at),
            user => colon.map(|_| from + user + 1..at),
        }
    }
}

fn is_key(word: &str) -> bool {
    let random = |rest: &str| {
        let longest = rest.split(['-', '_', '.']).map(str::len).max().unwrap_or(0);
        rest.len() >= 16
            && longest >= 10
            && rest.bytes().any(|it| it.is_ascii_digit() || it.is_ascii_uppercase())
    };
    word.len() >= 20
        && KEY_PREFIXES.iter().any(|prefix| word.strip_prefix(prefix).is_some_and(random))
}

fn names_credential(name: &str, in_query: bool) -> bool {
    const ENDINGS: [&str; 10] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "apikey",
        "credential",
        "credentials",
        "authorization",
        "cookie",
    ];
    let name = name.to_ascii_lowercase();
    let mut parts = name.rsplit(['-', '_', '.']).filter(|part| !part.is_empty());
    match (parts.next().unwrap_or_default(), parts.next()) {
        (_, Some("no")) => false,
        (
            "key",
            Some("api" | "secret" | "access" | "private" | "auth" | "license" | "subscription"),
        )
        | ("auth" | "pass" | "pat" | "pwd", Some(_)) => true,
        ("key" | "sig" | "signature" | "auth" | "pass" | "pwd" | "code", _) => in_query,
        (last, _) => ENDINGS.iter().any(|ending| last.ends_with(ending)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `¦` separates arguments.
    fn redact(line: &str) -> String {
        let words = line.split('¦').map(|word| word.as_bytes().to_vec()).collect();
        Redactor::new(vec![b"given-value".to_vec()]).words(words).join("¦").replace(REDACTED, "#")
    }

    #[test]
    fn credentials_go() {
        for (line, expected) in [
            ("x¦a given-value b", "x¦a # b"),
            (
                "curl¦https://me:p@ss@h.test/a?page=2&access_token=abc&x=1",
                "curl¦https://me:#@h.test/a?page=2&access_token=#&x=1",
            ),
            ("curl¦-H¦Authorization: Basic dXNlcg==¦h.test", "curl¦-H¦Authorization: #¦h.test"),
            (
                "sh¦-c¦curl -H 'X-Api-Key: k' -u me:pw h.test; ls",
                "sh¦-c¦curl -H 'X-Api-Key: #' -u me:# h.test; ls",
            ),
            (
                "sh¦-c¦DB_PASSWORD='a b' make && TOKEN=x rm y",
                "sh¦-c¦DB_PASSWORD='#' make && TOKEN=# rm y",
            ),
            ("tool¦--password¦two words¦--token=a b¦file", "tool¦--password¦#¦--token=#¦file"),
            ("mysql¦-uroot¦-phunter2¦db", "mysql¦-uroot¦-p#¦db"),
            ("docker¦login¦-p¦hunter2", "docker¦login¦-p¦#"),
            (
                r#"curl¦-d¦{"password": "a b", "user": "me"}"#,
                r##"curl¦-d¦{"password": "#", "user": "me"}"##,
            ),
            ("echo¦ghp_madeUp0123456789madeUp0123456789", "echo¦#"),
            ("npm¦--//r.test/:_authToken=abc", "npm¦--//r.test/:_authToken=#"),
        ] {
            assert_eq!(redact(line), expected);
        }
    }

    #[test]
    fn ordinary_arguments_stay() {
        for line in [
            "mkdir¦-p¦src/token¦¦",
            "git¦clone¦ssh://git@h.test/a.git¦--token-file¦t.txt",
            "docker¦run¦-u¦1000:1000¦--password-stdin",
            "sh¦-c¦PWD=/a KEY=b TOKEN=$GITHUB_TOKEN cargo test token::parse",
            "ls¦sk-learn-notes-for-2024-spring.txt¦--max-tokens=5",
        ] {
            assert_eq!(redact(line), line);
        }
    }

    #[test]
    fn any_line_keeps_its_number_of_arguments() {
        let pieces = [
            "¦",
            "¦",
            " ",
            "=",
            ":",
            "'",
            "\"",
            "@",
            "://",
            "--token",
            "token",
            "-u",
            "-p",
            "login",
            "x",
            "$",
            "Bearer",
            "-----BEGIN PRIVATE KEY",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let line: String =
                (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            assert_eq!(redact(&line).matches('¦').count(), line.matches('¦').count(), "{line}");
        }
    }
}
