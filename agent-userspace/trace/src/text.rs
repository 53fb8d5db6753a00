//! Untrusted bytes as harmless text.

use std::borrow::Cow;
use std::fmt::Write;

use data_encoding::HEXLOWER_PERMISSIVE as HEX;

/// Text for a terminal: control characters, invisible ones and invalid UTF-8 become `\xNN`.
///
/// Applying it twice changes nothing, and it leaves the result of [`escape`] alone.
pub fn printable(bytes: &[u8]) -> Cow<'_, str> {
    convert(bytes, false)
}

/// The form in which a trace holds bytes: [`printable`], but reversible by [`unescape`].
///
/// To that end, a backslash that would read as the start of `\xNN` becomes `\x5c`.
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    convert(bytes, true)
}

/// The bytes that [`escape`] made `text` from.
pub fn unescape(text: &str) -> Cow<'_, [u8]> {
    let mut rest = text.as_bytes();
    if !rest.contains(&b'\\') {
        return Cow::Borrowed(rest);
    }
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some(&first) = rest.first() {
        let (byte, length) = escaped_byte(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    Cow::Owned(bytes)
}

/// Arguments as one line, quoted where a shell would need it.
pub fn shell_words(words: &[String]) -> String {
    let bare = |c: char| c.is_alphanumeric() || "_-+=/.,:@%".contains(c);
    let quote = |word: &String| match printable(word.as_bytes()) {
        word if !word.is_empty() && word.chars().all(bare) => word.into_owned(),
        word => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// [`escape`], without a copy in the usual case.
pub(crate) fn escape_owned(bytes: Vec<u8>) -> String {
    if is_plain(&bytes) {
        String::from_utf8(bytes).unwrap_or_default()
    } else {
        escape(&bytes).into_owned()
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    HEX.encode(bytes)
}

pub(crate) fn from_hex<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    HEX.decode(text).ok()?.try_into().ok()
}

fn escaped_byte(text: &[u8]) -> Option<u8> {
    from_hex(text.strip_prefix(br"\x")?.get(..2)?).map(|[byte]| byte)
}

fn is_plain(bytes: &[u8]) -> bool {
    // No early exit, so that it vectorises.
    bytes.iter().fold(true, |plain, &byte| plain & (byte.wrapping_sub(b' ') < 95) & (byte != b'\\'))
}

/// Whether a character can steer a terminal, reorder text or hide in it.
fn is_hazard(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}'
            | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

fn convert(bytes: &[u8], reversible: bool) -> Cow<'_, str> {
    if is_plain(bytes) {
        return Cow::Borrowed(str::from_utf8(bytes).unwrap_or_default());
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    let spell = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid();
        for (at, character) in valid.char_indices() {
            let rest = &valid.as_bytes()[at..];
            if is_hazard(character) || (reversible && escaped_byte(rest).is_some()) {
                spell(&mut text, &rest[..character.len_utf8()]);
            } else {
                text.push(character);
            }
        }
        spell(&mut text, chunk.invalid());
    }
    Cow::Owned(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hazards_are_spelled_out_and_the_rest_is_left() {
        assert_eq!(escape(b"a\x1b[2J\n\xff"), r"a\x1b[2J\x0a\xff");
        assert_eq!(escape("\u{202e}ñ\\n".as_bytes()), r"\xe2\x80\xaeñ\n");
        assert_eq!(escape(br"\x41"), r"\x5cx41");
    }

    #[test]
    fn escaping_loses_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"\\\\xx41aF\n\x1b\xff\xc2\x9b\xc3\xb1/";
        for _ in 0..20_000 {
            let bytes: Vec<u8> =
                (0..random.usize(..10)).map(|_| *random.choice(alphabet).unwrap()).collect();
            let text = escape(&bytes);
            assert_eq!(unescape(&text), bytes, "{text}");
            assert_eq!(printable(text.as_bytes()), text);
            assert!(!text.chars().any(char::is_control));
        }
    }
}
