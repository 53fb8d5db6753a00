//! Keeps credentials out of the trace: given values anywhere, and likely ones in arguments and URLs.

use std::ops::Range;

use memchr::memmem::Finder;

use crate::PolicyVersion;
use crate::text::escape_owned;

/// What stands in for a credential.
pub const REDACTED: &str = "[redacted]";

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

fn without_credentials(text: Vec<u8>) -> Vec<u8> {
    let found = super::credentials::find(&text);
    blank(text, found)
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
