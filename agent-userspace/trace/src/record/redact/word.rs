//! Finds the credentials in one word.

use memchr::memmem;

use super::bytes::{Found, is_among, is_blank, until};
use super::command::{Reading, Role, SCHEMES};
use super::names::{self, Place, Values, is_name};
use super::shell::{Word, is_special};
use super::value::{first_word, hide, looks_random};

/// Returns where the part of the word begins that is to be split further, if there is one.
pub(super) fn find(word: &Word<'_>, reading: Reading, found: &mut Found) -> Option<usize> {
    let (text, Reading { role, from, script }) = (&word.text[..], reading);
    let end = if script { from + first_word(&text[from..]) } else { text.len() };
    match role {
        Role::Value(values) if !is_pair_of_numbers(&text[from..]) => {
            hide(word, from..end, values, found);
        }
        Role::Field(values) => hide(word, 0..field_end(word, 0).min(end), values, found),
        Role::Login => login(word, from, end, found),
        _ => {}
    }
    if !text.iter().copied().any(is_special) {
        find_pairs(word, true, found);
        whole_line(word, from, role == Role::Header, found);
        return None;
    }
    if script {
        return Some(from);
    }
    // With blanks in it, `TOKEN=a b` may be a variable and a command.
    let is_literal = role == Role::Assignment || !text.iter().copied().any(is_blank);
    find_pairs(word, is_literal, found);
    let name = until(text, from, |byte| !is_name(byte));
    let assigns =
        text.get(name) == Some(&b'=') && (role == Role::Assignment || !word.is_quoted(name));
    let from = if assigns { name + 1 } else { from };
    whole_line(word, from, role == Role::Header, found);
    Some(from)
}

/// Finds `name=value`, `name:value` and URLs. Unless the word is literal, what was quoted in it is
/// left for when it has been split.
pub(super) fn find_pairs(word: &Word<'_>, is_literal: bool, found: &mut Found) {
    let (text, mut start) = (&word.text[..], 0);
    while start < text.len() {
        let end = until(text, start, |byte| !is_name(byte));
        start = match text[end..] {
            _ if end == start => end + 1,
            _ if !is_literal && word.is_quoted(end) => end,
            [b':', b'/', b'/', ..] => url(word, start, end + 3, found),
            [b'=', b'=', ..] | [b':', b':', ..] => end,
            [b'=', ..] => assignment(word, start, end, found),
            [b':', ..] => field(word, start, end, found),
            _ => end,
        };
    }
}

/// Each of these three returns where to go on from.
fn assignment(word: &Word<'_>, start: usize, sign: usize, found: &mut Found) -> usize {
    let (text, from) = (&word.text[..], sign + 1);
    let (name, before) = (&text[start..sign], text[..start].last().copied());
    let in_query = matches!(before.unwrap_or(word.before), b'?' | b'&');
    let place = if in_query { Place::Query } else { Place::Setting };
    let Some(values) = names::credentials(name, place) else { return from };
    let is_own = |at: usize| word.is_quoted(at) == word.is_quoted(sign);
    if matches!(text[from..], [b'"' | b'\'', ..]) && is_own(from) {
        return from;
    }
    let leads = matches!(before, None | Some(b'='));
    // A variable's value is all the rest. A form or a connection string goes on to its next field.
    let is_variable = leads && (name.starts_with(b"-") || !name.iter().any(u8::is_ascii_lowercase));
    let ends = |at: usize| match text[at..] {
        _ if !is_own(at) => false,
        [b'&' | b'#', ..] if in_query => true,
        [b'\\', b'n'] => true,
        [b'\\', b'n', ref rest @ ..] => starts_with_field(rest),
        [b'&' | b';' | b',', ref rest @ ..] => !is_variable && starts_with_field(rest),
        [byte, ..] => !leads && (is_blank(byte) || b"\"'".contains(&byte)),
        [] => true,
    };
    let end = (from..text.len()).find(|&at| ends(at)).unwrap_or(text.len());
    hide(word, from..end, values, found);
    end
}

fn field(word: &Word<'_>, start: usize, sign: usize, found: &mut Found) -> usize {
    let (text, from) = (&word.text[..], sign + 1);
    if !matches!(text[..start], [] | [.., b'{' | b'[' | b',']) {
        return from;
    }
    let name = &text[start..sign];
    let is_data = !word.is_quoted(sign) && (word.is_quoted(start) || word.is_quoted(from));
    let Some(values) = names::credentials(name, Place::Setting) else { return from };
    let end = field_end(word, from);
    // As in `npm run token:refresh`, `secret:1.2`, `-v secret:/run` and `${TOKEN:0:4}`.
    let is_tag = |value: &[u8]| {
        value.iter().all(|byte| byte.is_ascii_lowercase() || b"-:".contains(byte))
            || value.iter().all(|byte| byte.is_ascii_digit() || b".:".contains(byte))
            || matches!(value, [b'/' | b'?' | b'+', ..])
    };
    let is_password = name.windows(4).any(|part| is_among(part, &["pass"]));
    if is_data || is_password || !is_tag(&text[from..end]) {
        hide(word, from..end, values, found);
    }
    end
}

/// The password in a URL, and a token in place of its user.
fn url(word: &Word<'_>, start: usize, from: usize, found: &mut Found) -> usize {
    let text = &word.text[..];
    let rest = &text[from..];
    let rest = &rest[..memmem::find(rest, b"://").unwrap_or(rest.len())];
    let rest = &rest[..until(rest, 0, |byte| is_blank(byte) || byte == b'"')];
    let has_paths = ["http", "ws", "ssh", "git", "docker", "oci", "ftp"]
        .iter()
        .any(|scheme| memmem::find(&text[start..from], scheme.as_bytes()).is_some());
    let authority = until(rest, 0, |byte| b"/?#[".contains(&byte));
    let last_at = |end: usize| memchr::memrchr(b'@', &rest[..end]);
    let colon = memchr::memchr(b':', &rest[..authority]);
    let is_port = |colon: usize| {
        let digits = &rest[colon + 1..authority];
        (1..=5).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit)
    };
    // People leave a slash in a password unescaped, and a path may have an `@` of its own.
    let at = match (colon, last_at(authority)) {
        (Some(colon), _) if !(has_paths || is_port(colon) && rest[..colon].contains(&b'@')) => {
            last_at(until(rest, until(rest, 0, |byte| byte == b'@'), |byte| byte == b'?'))
        }
        (Some(colon), None) if !is_port(colon) => {
            last_at(until(rest, until(rest, 0, |byte| byte == b'@'), |byte| byte == b'/'))
        }
        (_, at) => at,
    };
    let Some(at) = at else { return from + colon.map_or(0, |_| authority) };
    let user = colon.unwrap_or(at).min(at);
    if user >= 16 && looks_random(&rest[..user]) {
        hide(word, from..from + user, Values::All, found);
    }
    if user < at {
        hide(word, from + user + 1..from + at, Values::All, found);
    }
    from + at
}

fn login(word: &Word<'_>, from: usize, end: usize, found: &mut Found) {
    let pair = &word.text[from..end];
    let Some(colon) = memchr::memchr(b':', pair).filter(|_| !is_pair_of_numbers(pair)) else {
        return;
    };
    // Some services take a key as the user, with no password.
    if colon + 1 == pair.len() {
        hide(word, from..from + colon, Values::Random, found);
    }
    hide(word, from + colon + 1..end, Values::All, found);
}

/// `Name: value` or `name = value`, where that is all there is from `from` on.
fn whole_line(word: &Word<'_>, from: usize, is_header: bool, found: &mut Found) {
    let text = word.text.trim_ascii_end();
    let skip_blanks = |from: usize| until(text, from.min(text.len()), |byte| !is_blank(byte));
    let start = skip_blanks(from);
    let end = until(text, start, |byte| !is_name(byte));
    let (place, mut from) = match text[end..] {
        [b':', b' ', ..] => (Place::Label, skip_blanks(end + 1)),
        [b':', ..] if is_header => (Place::Label, end + 1),
        [b' ', b'=', b' ', ..] => (Place::Setting, skip_blanks(end + 2)),
        _ => return,
    };
    let Some(values) = names::credentials(&text[start..end], place) else { return };
    let first = until(text, from, is_blank);
    if is_among(&text[from..first], &SCHEMES) {
        from = skip_blanks(first);
    }
    let is_all = is_header
        || is_among(&text[start..end], &["cookie"])
        || !text[from..].iter().copied().any(is_blank);
    if is_all && !matches!(text[from..], [b'"' | b'\'' | b'{' | b'[' | b'|' | b'>', ..]) {
        hide(word, from..text.len(), values, found);
    }
}

/// The end of a value that has a list's punctuation after it. A nested list is no value.
fn field_end(word: &Word<'_>, from: usize) -> usize {
    let text = &word.text[..];
    let sign_is_quoted = from > 0 && word.is_quoted(from - 1);
    if word.is_quoted(from) && !sign_is_quoted {
        return text.len();
    }
    match text[from..] {
        [b'{' | b'[', ..] => from,
        [b'$', b'{', ..] => text.len().min(until(text, from, |byte| byte == b'}') + 1),
        _ if from == 0 => {
            text.iter().rposition(|byte| !b",}]".contains(byte)).map_or(0, |at| at + 1)
        }
        _ => until(text, from, |byte| is_blank(byte) || b",}]\"'".contains(&byte)),
    }
}

/// Whether it starts with `name=`.
fn starts_with_field(text: &[u8]) -> bool {
    let end = until(text, 0, |byte| !is_name(byte));
    text.first().is_some_and(u8::is_ascii_alphabetic) && text.get(end) == Some(&b'=')
}

/// A user and a group, or two ports.
fn is_pair_of_numbers(text: &[u8]) -> bool {
    text.contains(&b':') && text.iter().all(|&byte| byte.is_ascii_digit() || byte == b':')
}
