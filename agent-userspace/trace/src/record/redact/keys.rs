//! Finds keys by their own shape, wherever they stand.

use std::ops::Range;

use cerco_core::TOKEN_PREFIXES;
use leakguard::Detector;
use leakguard::detectors::{
    DiscordToken, GitHubToken, GoogleApiKey, SlackToken, StripeKey, TelegramToken,
};
use memchr::memmem;

use super::bytes::{Found, until};
use super::value::looks_random;

/// Its other rules find what is no secret, or take a whole line.
const DETECTORS: [&dyn Detector; 6] =
    [&DiscordToken, &GitHubToken, &GoogleApiKey, &SlackToken, &StripeKey, &TelegramToken];

const SHORTEST: usize = 20;
/// The detectors aren't all linear, and none of their keys is longer.
const LONGEST_DETECTED: usize = 300;

pub(super) fn find(text: &[u8], found: &mut Found) {
    let mut start = 0;
    while start < text.len() {
        let end =
            until(text, start, |byte| !byte.is_ascii_alphanumeric() && !b"_-.:".contains(&byte));
        if end - start >= SHORTEST {
            in_run(text, start..end, found);
        }
        start = end + if matches!(text[end..], [b'\\', b'n' | b't', ..]) { 2 } else { 1 };
    }
    let mut done = 0;
    for at in memmem::find_iter(text, b"PRIVATE KEY") {
        let rest = &text[at..];
        let is_header = rest[11..].starts_with(b"-----") || rest[11..].starts_with(b" BLOCK-----");
        let before = &text[at.saturating_sub(32)..at];
        if at >= done && is_header && memmem::find(before, b"BEGIN ").is_some() {
            let body = private_key(text, until(text, at, |byte| byte == b'-') + 5);
            done = body.end;
            found.extend((!body.is_empty()).then_some(body));
        }
    }
}

fn in_run(text: &[u8], run: Range<usize>, found: &mut Found) {
    let Ok(word) = str::from_utf8(&text[run.clone()]) else { return };
    let mut start = run.start;
    for part in word.split(':') {
        found.extend(has_known_prefix(part).then_some(start..start + part.len()));
        start += part.len() + 1;
    }
    if word.len() <= LONGEST_DETECTED && looks_random(word.as_bytes()) {
        let mut matches = vec![];
        DETECTORS.iter().for_each(|detector| detector.detect(word, &mut matches));
        found.extend(matches.iter().map(|key| run.start + key.start..run.start + key.end));
    }
}

/// The prefixes are those for which a variable is withheld from a run.
fn has_known_prefix(word: &str) -> bool {
    let random = |rest: &str| {
        let longest = rest.split(['-', '_', '.']).map(str::len).max().unwrap_or(0);
        rest.len() >= 16
            && longest >= 10
            && rest.bytes().any(|it| it.is_ascii_digit() || it.is_ascii_uppercase())
    };
    TOKEN_PREFIXES.iter().any(|prefix| word.strip_prefix(prefix).is_some_and(random))
}

/// The lines of Base64 after a header. They end at anything else, which may be a command.
fn private_key(text: &[u8], after_header: usize) -> Range<usize> {
    let next_line = |mut at: usize| loop {
        match text[at..] {
            [b' ' | b'\t' | b'\r' | b'\n', ..] => at += 1,
            [b'\\', b'\\', ..] => at += 1,
            [b'\\', b'n' | b'r', ..] => at += 2,
            _ => return at,
        }
    };
    let mut at = next_line(after_header);
    for field in [&b"Proc-Type: "[..], b"DEK-Info: "] {
        if text[at..].starts_with(field) {
            at = next_line(until(text, at + field.len(), |byte| byte <= b' ' || byte == b'\\'));
        }
    }
    let mut body = at..at;
    loop {
        let digits =
            until(text, at, |byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(&byte));
        let end = until(text, digits, |byte| byte != b'=');
        let next = next_line(end);
        let is_last = text[next..].starts_with(b"-----END");
        if digits == at || !(is_last || text[at..end].iter().any(u8::is_ascii_uppercase)) {
            return body;
        }
        (body.end, at) = (end, next);
    }
}
