//! Spots likely credentials in command lines and URLs.

use std::ops::Range;

use cerco_core::TOKEN_PREFIXES;
use memchr::memmem;

/// `text` is arguments joined by zero bytes, and each may be a shell script.
pub(super) fn find(text: &[u8]) -> Vec<Range<usize>> {
    let mut scan = Scan { text, password_flag: false };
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
    found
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
        && TOKEN_PREFIXES.iter().any(|prefix| word.strip_prefix(prefix).is_some_and(random))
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
