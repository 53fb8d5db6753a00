//! Just enough of Cedar's lexical syntax to find the parts of a rule.

use std::ops::Range;

use cedar_policy_core::parser::unescape::to_unescaped_string;

/// The spans of the words, strings and signs within `span` of `text`.
pub(super) fn tokens(text: &str, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut rest = &text[span.clone()];
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        while rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after.trim_start());
        }
        let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
        let length = match rest.chars().next()? {
            '"' => string_length(rest).unwrap_or(rest.len()),
            '!' if rest.starts_with("!=") => 2,
            first if is_word(first) => rest.find(|each| !is_word(each)).unwrap_or(rest.len()),
            first => first.len_utf8(),
        };
        let start = span.end - rest.len();
        rest = &rest[length..];
        Some(start..start + length)
    })
}

pub(super) fn string_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (at, b'"') => return Some(at + 1),
            (_, b'\\') => _ = bytes.next(),
            _ => {}
        }
    }
}

/// The id in each `Agent::"…"`.
pub(crate) fn agents_named(text: &str) -> Vec<String> {
    let words: Vec<_> = tokens(text, 0..text.len()).map(|token| &text[token]).collect();
    let ids = words.windows(4).filter(|it| it[..3] == ["Agent", ":", ":"]).map(|it| it[3]);
    let unquoted = ids.filter_map(|id| id.strip_prefix('"')?.strip_suffix('"'));
    unquoted.filter_map(|id| Some(to_unescaped_string(id).ok()?.to_string())).collect()
}

/// Where the parts of one well-formed rule are.
#[derive(Default)]
pub(super) struct Anatomy {
    /// `permit` or `forbid`, which follows the annotations.
    pub(super) effect: Range<usize>,
    /// What the scope says of the principal, the action and the resource.
    pub(super) scope: Vec<Range<usize>>,
    /// From after the scope's bracket to before the semicolon.
    pub(super) clauses: Range<usize>,
}

impl Anatomy {
    pub(super) fn of(text: &str, rule: Range<usize>) -> Self {
        let mut anatomy = Self::default();
        let (mut depth, mut previous, mut starts_part) = (0, "", true);
        for token in tokens(text, rule.clone()) {
            let word = &text[token.clone()];
            if anatomy.effect.is_empty() {
                if matches!(word, "permit" | "forbid") && previous != "@" {
                    anatomy.effect = token;
                }
                previous = word;
                continue;
            }
            match (word, depth, anatomy.scope.last_mut()) {
                ("(", 0, _) => {}
                (")", 1, _) => {
                    anatomy.clauses = token.end..rule.end - 1;
                    break;
                }
                (",", 1, _) => starts_part = true,
                (.., Some(part)) if !starts_part => part.end = token.end,
                _ => {
                    anatomy.scope.push(token);
                    starts_part = false;
                }
            }
            depth += i32::from(matches!(word, "(" | "[")) - i32::from(matches!(word, ")" | "]"));
        }
        anatomy
    }
}

/// The text of each rule, with the comments before it.
pub(super) fn rules(text: &str) -> impl Iterator<Item = &str> {
    let ends = tokens(text, 0..text.len()).filter(|token| &text[token.clone()] == ";");
    ends.scan(0, |start, token| Some(&text[std::mem::replace(start, token.end)..token.end]))
}
