//! Decides how much of a credential's value is hidden.

use std::ops::Range;

use memchr::memmem;

use super::bytes::{Found, is_among, is_blank};
use super::names::{self, Place, Values};
use super::shell::{Word, ends_word};

const SWITCHES: [&str; 10] =
    ["true", "false", "yes", "no", "on", "off", "null", "none", "nil", "%s"];

#[rustfmt::skip]
const FOLDERS: [&str; 13] = [
    "./", "../", "~/", "/home/", "/root/", "/etc/", "/run/", "/tmp/", "/var/", "/usr/", "/opt/",
    "/dev/", "/mnt/",
];

/// Hides the value at `range`. Of one that could be a command line, only the first word goes.
pub(super) fn hide(word: &Word<'_>, range: Range<usize>, values: Values, found: &mut Found) {
    let value = &word.text[range.clone()];
    let length = if reads_as_code(value) { first_word(value) } else { value.len() };
    let (mut value, next) = (&value[..length], word.text.get(range.start + length));
    if *next.unwrap_or(&word.after) == b'(' {
        let is_function = |byte: &u8| byte.is_ascii_alphabetic() || b"_.".contains(byte);
        match value {
            [rest @ .., b'$'] => value = rest,
            _ if value.iter().all(is_function) => return,
            _ => {}
        }
    }
    let is_credential = match values {
        Values::All => true,
        Values::AllButNumbers => !value.iter().all(u8::is_ascii_digit),
        Values::Random => looks_random(value) && !value.contains(&b'.'),
    };
    if is_credential && !is_harmless(value, word.is_quoted(range.start)) {
        found.push(range.start..range.start + value.len());
    }
}

/// The length of a text up to where a shell would split it.
pub(super) fn first_word(text: &[u8]) -> usize {
    text.iter().position(|&byte| ends_word(byte)).unwrap_or(text.len())
}

/// Whether it has a long run of letters and digits, with both in it.
pub(super) fn looks_random(text: &[u8]) -> bool {
    let is_mixed = |run: &[u8]| {
        run.len() >= 12
            && run.iter().any(u8::is_ascii_digit)
            && run.iter().any(u8::is_ascii_alphabetic)
    };
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(is_mixed)
}

/// Quoting can be undone by `eval`, or misread, so this goes by the text alone.
fn reads_as_code(value: &[u8]) -> bool {
    let after = |sign: &[u8]| memmem::find(value, sign).map(|at| &value[at + sign.len()..]);
    let substitutes = after(b"$(").is_some_and(|rest| rest.contains(&b')'))
        || after(b"`").is_some_and(|rest| rest.contains(&b'`'))
        || after(b"IFS").is_some() && value.contains(&b'$');
    let calls = [&b"(\""[..], b"('"].iter().any(|sign| after(sign).is_some())
        && value.contains(&b')')
        || value.ends_with(b"()");
    let has_operand = value.windows(3).any(|three| match *three {
        [blank, b'-', next] => is_blank(blank) && !is_blank(next),
        [blank, b'/', next] | [blank, b'.' | b'~', next @ b'/'] => {
            is_blank(blank) && !is_blank(next)
        }
        _ => false,
    });
    let mut commands = value.split(|byte| b";&|".contains(byte)).skip(1);
    let goes_on = commands.any(|command| command.trim_ascii().iter().copied().any(is_blank));
    value.contains(&b'\n') || substitutes || calls || has_operand || goes_on
}

/// Whether it is a switch, or only says where the credential is.
fn is_harmless(value: &[u8], is_quoted: bool) -> bool {
    let is_variable = |name: &[u8]| {
        !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    match value {
        [] | [b'0'..=b'9' | b'-'] => true,
        [b'$', b'{', b'{', ..] => true,
        [b'$', b'{', name @ .., b'}'] => is_variable(name),
        [b'$', name @ ..] => {
            is_variable(name)
                && (!is_quoted
                    || !name.iter().any(u8::is_ascii_lowercase)
                    || names::credentials(name, Place::Setting).is_some())
        }
        // Base64 may start with a slash too, but has no dots.
        [b'/', ..] if cerco_core::last_part(value).contains(&b'.') => true,
        _ => {
            is_among(value, &SWITCHES)
                || value.starts_with(b"-----BEGIN")
                || FOLDERS.iter().any(|folder| value.starts_with(folder.as_bytes()))
        }
    }
}
