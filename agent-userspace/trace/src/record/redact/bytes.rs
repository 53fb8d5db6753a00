//! What the parts of redaction share.

use std::ops::Range;

/// The bytes to hide, in any order.
pub(super) type Found = Vec<Range<usize>>;

/// The first place from `from` on whose byte meets `stop`, or else the end.
pub(super) fn until(text: &[u8], from: usize, stop: impl Fn(u8) -> bool) -> usize {
    text[from..].iter().position(|&byte| stop(byte)).map_or(text.len(), |at| from + at)
}

pub(super) fn is_blank(byte: u8) -> bool {
    byte <= b' '
}

/// Whether `word` is one of the words of `list`, in any case.
pub(super) fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|listed| word.eq_ignore_ascii_case(listed.as_bytes()))
}
