//! Words as the arguments of a system call.
//!
//! | Word | Argument |
//! |---|---|
//! | `12`, `-1`, `0x1f`, `0o644`, `O_RDWR\|O_CREAT` | that number |
//! | `[a,b,c]` | a pointer to these arguments, 64 bits each |
//! | `zeros:N` | a pointer to that many zero bytes |
//! | `unix:PATH`, `inet:IP:PORT` | a pointer to that socket address |
//! | `''`, any other word | a pointer to that string |

use crate::{names, raw, sockets};

pub(crate) fn all(words: &[Vec<u8>]) -> [i64; 6] {
    assert!(words.len() <= 6, "a system call takes six arguments at most");
    std::array::from_fn(|index| words.get(index).map_or(0, |word| one(word)))
}

pub(crate) fn one(word: &[u8]) -> i64 {
    if let Some(number) = number(word) {
        number
    } else if let Some(list) = word.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]")) {
        let fields = list.split(|&byte| byte == b',');
        raw::keep(&fields.flat_map(|field| one(field).to_ne_bytes()).collect::<Vec<_>>())
    } else if let Some(size) = word.strip_prefix(b"zeros:") {
        raw::keep(&vec![0; one(size) as usize])
    } else if word.starts_with(b"unix:") || word.starts_with(b"inet:") {
        raw::keep(&sockets::address(&word[5..]).1)
    } else {
        raw::keep(if word == b"''" { b"" } else { word })
    }
}

fn number(word: &[u8]) -> Option<i64> {
    str::from_utf8(word).ok()?.split('|').try_fold(0, |sum, part| {
        let value = match part.split_at_checked(2) {
            Some(("0x", digits)) => i64::from_str_radix(digits, 16).ok(),
            Some(("0o", digits)) => i64::from_str_radix(digits, 8).ok(),
            _ => part.parse().ok().or_else(|| names::constant(part)),
        };
        Some(sum | value?)
    })
}
