//! The forms of a URL's path and query that `http` rules judge.

use std::fmt::Write;

use crate::is_unreserved;

/// Servers in a chain may each decode once.
const DECODINGS: usize = 3;

/// A URL's path and query as `http` rules see them.
pub fn normalise_target(path: &str, query: &str) -> (String, String) {
    (normalise(path), normalise_escapes(query))
}

/// Escapes in one form, and no `.`, `..` or empty segments. The server is sent this path.
pub(super) fn normalise(path: &str) -> String {
    if path == "*" { path.to_owned() } else { resolve(normalise_escapes(path).split('/')) }
}

/// Decodes what needs no escape, and escapes in capitals what does.
pub(super) fn normalise_escapes(text: &str) -> String {
    let mut normal = String::with_capacity(text.len());
    for (byte, escaped) in unescape(text.as_bytes()) {
        if is_unreserved(byte) || !escaped && byte != b'%' && byte.is_ascii_graphic() {
            normal.push(byte.into());
        } else {
            let _ = write!(normal, "%{byte:02X}");
        }
    }
    normal
}

/// What the most lenient server makes of a normal path: it decodes everything, stops at a NUL,
/// takes `\` for `/` and drops `;parameters`.
pub(super) fn lenient(path: &str) -> String {
    let mut text = path.to_owned();
    for _ in 0..DECODINGS {
        let delimiters_decoded = ["/", "\\", ";", ":", "@", "\0", "%"]
            .iter()
            .fold(text, |t, plain| t.replace(&format!("%{:02X}", plain.as_bytes()[0]), plain));
        text = normalise_escapes(delimiters_decoded.split('\0').next().unwrap_or_default());
    }
    if text == "*" {
        return text;
    }
    resolve(text.split(['/', '\\']).map(|segment| segment.split(';').next().unwrap_or_default()))
}

fn resolve<'a>(segments: impl Iterator<Item = &'a str>) -> String {
    let (mut kept, mut folder) = (Vec::new(), true);
    for segment in segments {
        folder = matches!(segment, "" | "." | "..");
        if segment == ".." {
            kept.pop();
        } else if !folder {
            kept.push(segment);
        }
    }
    let end = if folder && !kept.is_empty() { "/" } else { "" };
    format!("/{}{end}", kept.join("/"))
}

/// Each byte that `text` stands for, and whether it was escaped.
fn unescape(mut text: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    std::iter::from_fn(move || {
        if let [b'%', high, low, rest @ ..] = text
            && let (Some(high), Some(low)) = (digit(high), digit(low))
        {
            text = rest;
            return Some(((high * 16 + low) as u8, true));
        }
        text.split_off_first().map(|&byte| (byte, false))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_path_have_one_normal_form() {
        for (path, normal) in [
            ("", "/"),
            ("/a/./b/../c", "/a/c"),
            ("//a///b//", "/a/b/"),
            ("/../../a", "/a"),
            ("/a/b/..", "/a/"),
            ("/a/%2e%2E/%61dmin", "/admin"),
            ("/@scope%2fname", "/@scope%2Fname"),
            ("/%%32e/100%", "/%252e/100%25"),
            ("/é", "/%C3%A9"),
        ] {
            assert_eq!(normalise(path), normal);
        }
    }

    #[test]
    fn the_lenient_reading_sees_through_disguises() {
        for path in
            ["/a%2F..%2Fadmin", "/a/..;/admin", "/a\\..\\admin", "/%2561dmin", "/admin%00.png"]
        {
            assert_eq!(lenient(&normalise(path)), "/admin", "{path}");
        }
        assert_eq!(lenient("/a%20b/100%25"), "/a%20b/100%25");
    }

    #[test]
    fn normalising_twice_changes_nothing() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let path: String =
                (0..12).filter_map(|_| random.choice(b"//..%%25eEf;a".map(char::from))).collect();
            let normal = normalise(&path);
            assert_eq!(normalise(&normal), normal, "{path}");
        }
    }
}
