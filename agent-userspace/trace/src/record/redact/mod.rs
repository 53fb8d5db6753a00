//! Keeps credentials out of the trace: given values anywhere, and likely ones in arguments and URLs.
//!
//! An argument may be a script, whose quoted words may be scripts in turn. Each level is split into
//! words once, so the work is linear, and what is hidden never reaches past the end of a word.

mod bytes;
mod command;
mod given;
mod keys;
mod names;
mod shell;
#[cfg(test)]
mod tests;
mod value;
mod word;

use std::mem;

use self::bytes::Found;
use self::command::{Command, Reading};
pub use self::given::Fingerprints;
use self::shell::{Token, Tokens, Word};
use crate::PolicyVersion;
use crate::text::escape_owned;

/// What stands in for a credential.
pub const REDACTED: &str = "[redacted]";

const LONGEST_PROSE: usize = 2000;

/// How many levels of quoting are taken off.
const DEPTH: usize = 8;

/// Whether `text` has a private key, or a token with a well-known shape.
pub fn holds_key(text: &[u8]) -> bool {
    let mut found = vec![];
    keys::find(text, &mut found);
    !found.is_empty()
}

pub(super) struct Redactor(pub(super) Fingerprints);

impl Redactor {
    /// A path or a name as stored text.
    pub(super) fn text(&self, bytes: Vec<u8>) -> String {
        escape_owned(self.without_secrets(bytes))
    }

    /// Part of a URL, or a sentence, as stored text.
    pub(super) fn phrase(&self, bytes: Vec<u8>) -> String {
        let (bytes, mut found) = (self.without_secrets(bytes), vec![]);
        keys::find(&bytes, &mut found);
        word::find_pairs(&Word::whole(&bytes, 0..bytes.len()), true, &mut found);
        escape_owned(blank(bytes, found))
    }

    /// A command line as stored text. One of over `longest` bytes loses its middle.
    pub(super) fn words(&self, words: Vec<Vec<u8>>, longest: usize) -> Vec<String> {
        if words.is_empty() {
            return vec![];
        }
        let line = self.without_secrets(words.join(&0));
        let found = in_arguments(&line);
        let line = shorten(blank(line, found), longest);
        line.split(|&byte| byte == 0).map(|word| escape_owned(word.to_vec())).collect()
    }

    /// A prompt, or the value of a tool's argument `name`, as stored text. It may be a script, a URL
    /// or plain words, so it is read as each.
    pub(super) fn prose(&self, name: &str, text: String) -> String {
        let bytes = self.without_secrets(text.into_bytes());
        let mut found = in_script(&bytes, 0);
        keys::find(&bytes, &mut found);
        // An apostrophe would make one word of the rest.
        for line in bytes.split(|&byte| byte == b'\'' || byte == b'\n') {
            let start = line.as_ptr().addr() - bytes.as_ptr().addr();
            found.extend(in_script(line, 1).into_iter().map(|it| start + it.start..start + it.end));
        }
        let assignment = [b"_\0", name.as_bytes(), b"=", &bytes].concat();
        let start = assignment.len() - bytes.len();
        let named = in_arguments(&assignment).into_iter().filter(|it| it.start == start);
        found.extend(named.map(|it| 0..it.end - start));
        let mut bytes = blank(bytes, found);
        if bytes.len() > LONGEST_PROSE {
            bytes.truncate(String::from_utf8_lossy(&bytes).floor_char_boundary(LONGEST_PROSE));
            bytes.extend("…".bytes());
        }
        escape_owned(bytes)
    }

    pub(super) fn policy(&self, mut policy: PolicyVersion) -> PolicyVersion {
        let clean = |text: &mut String| {
            let bytes = self.without_secrets(mem::take(text).into_bytes());
            *text = String::from_utf8_lossy(&bytes).into_owned();
        };
        clean(&mut policy.text);
        for rule in &mut policy.rules {
            rule.id = escape_owned(mem::take(&mut rule.id).into_bytes());
            clean(&mut rule.text);
            rule.reason.iter_mut().for_each(clean);
        }
        policy.author = self.text(policy.author.into_bytes());
        policy.change = self.text(policy.change.into_bytes());
        policy
    }

    fn without_secrets(&self, bytes: Vec<u8>) -> Vec<u8> {
        let found = self.0.find(&bytes);
        blank(bytes, found)
    }
}

/// `line` is arguments joined by zero bytes.
fn in_arguments(line: &[u8]) -> Found {
    let (mut found, mut command, mut start) = (vec![], Command::default(), 0);
    keys::find(line, &mut found);
    for end in memchr::memchr_iter(0, line).chain([line.len()]) {
        let word = Word::whole(line, start..end);
        in_word(&word, command.read(&word), 0, &mut found);
        // The caller chooses the 0th argument freely, so it marks nothing as a credential.
        if start == 0 {
            command.expect_nothing();
        }
        start = end + 1;
    }
    found
}

fn in_script(script: &[u8], depth: usize) -> Found {
    let (mut found, mut command, mut outer) = (vec![], Command::default(), vec![]);
    // Whether a command so far would run a here-document.
    let mut runs_input = false;
    for token in Tokens::new(script) {
        match token {
            Token::Word(word) => in_word(&word, command.read(&word), depth, &mut found),
            Token::Redirection(target) => {
                command.expect_nothing();
                in_word(&target, Reading::default(), depth, &mut found);
            }
            Token::Input(line) => in_word(&line, Reading::script(runs_input), depth, &mut found),
            Token::Comment(text) => in_word(&text, Reading::script(true), depth, &mut found),
            Token::Open => outer.push(mem::take(&mut command)),
            Token::Close => {
                command = outer.pop().unwrap_or_default();
                command.expect_nothing();
            }
            Token::End => command = Command::default(),
        }
        runs_input |= command.runs_code();
    }
    found
}

fn in_word(word: &Word<'_>, reading: Reading, depth: usize, found: &mut Found) {
    let mut inside = vec![];
    if let Some(from) = word::find(word, reading, &mut inside) {
        if depth < DEPTH {
            let nested = in_script(&word.text[from..], depth + 1).into_iter();
            inside.extend(nested.map(|range| from + range.start..from + range.end));
        } else {
            word::find_pairs(word, true, &mut inside);
        }
    }
    inside.into_iter().for_each(|range| word.locate(range, found));
}

fn blank(bytes: Vec<u8>, mut ranges: Found) -> Vec<u8> {
    if ranges.is_empty() {
        return bytes;
    }
    ranges.sort_by_key(|range| range.start);
    let (mut result, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for range in ranges {
        if range.start > done || result.is_empty() {
            result.extend_from_slice(&bytes[done..range.start]);
            result.extend_from_slice(REDACTED.as_bytes());
        }
        done = done.max(range.end);
    }
    result.extend_from_slice(&bytes[done..]);
    result
}

/// The mark holds [`REDACTED`], by which readers know text that isn't what was judged.
fn shorten(mut line: Vec<u8>, longest: usize) -> Vec<u8> {
    if line.len() > longest {
        let middle = longest / 2..line.len() - longest / 2;
        let mark = format!("{REDACTED}({} bytes, for length)", middle.len());
        line.splice(middle, mark.into_bytes());
    }
    line
}
