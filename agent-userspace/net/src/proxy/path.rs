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
    use crate::fuzz;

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

    const WORDS: [&str; 24] = [
        "/", "/", "/", ".", "..", "%", "%2", "%25", "%2e", "%2E", "%2f", "%5c", "%3B", "%00",
        "%61", "2", "e", "F", "a", "b", ";", "\\", " ", "é",
    ];

    fn decoded(text: &str) -> Vec<u8> {
        percent_encoding::percent_decode_str(text).collect()
    }

    /// The names that a server walks through, if it splits the path and then decodes each once.
    fn walk(path: &str) -> Vec<Vec<u8>> {
        let mut names = Vec::new();
        for name in path.split('/').map(decoded) {
            match &name[..] {
                b"" | b"." => {}
                b".." => drop(names.pop()),
                _ => names.push(name),
            }
        }
        names
    }

    #[test]
    fn fuzz_the_normal_form_is_stable_and_means_the_same() {
        fuzz::rounds(3000, |random| {
            let path = fuzz::text(random, &WORDS, 12);
            let (normal, query) = normalise_target(&path, &path);
            assert_eq!(normalise_target(&normal, &query), (normal.clone(), query.clone()));
            assert_eq!((walk(&normal), decoded(&query)), (walk(&path), decoded(&path)), "{path}");
            assert!(normal.starts_with('/') && normal.bytes().all(|byte| byte.is_ascii_graphic()));
            let names = normal.split_terminator('/').skip(1).map(decoded);
            assert_eq!(names.collect::<Vec<_>>(), walk(&path), "{path}");
        });
    }

    #[test]
    fn fuzz_the_lenient_reading_finds_a_path_under_any_disguise() {
        fuzz::rounds(2000, |random| {
            let mut path = String::new();
            for name in ["api", "admin"] {
                let detour = fuzz::text(random, &["/.", "/", "/x/..", "\\x;y\\..;z", "/;a"], 2);
                let slash = fuzz::pick(random, &["/", "\\"]);
                path += &format!("{detour}{slash}{name}{}", fuzz::text(random, &[";v=1"], 1));
            }
            path += &fuzz::text(random, &["\0/../.png"], 1);
            // Each byte at least once, so that no part is resolved before another is decoded.
            path = path.bytes().map(|byte| format!("%{byte:02x}")).collect();
            for _ in 1..random.usize(1..=DECODINGS) {
                let again = |it: char| match it == '%' && random.bool() {
                    true => "%25".to_owned(),
                    false => it.into(),
                };
                path = path.chars().map(again).collect();
            }
            assert_eq!(lenient(&normalise(&path)), "/api/admin", "{path}");
        });
    }
}
