//! Just enough of Cedar's lexical syntax to find the parts of a rule, and to stop text that the
//! parser would choke on or explain badly.

use std::ops::Range;

use cedar_policy_core::parser::unescape::to_unescaped_string;

use super::source::Source;
use crate::{Error, limits};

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

fn string_length(text: &str) -> Option<usize> {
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

/// Refuses stray characters, and text that is too long or too deep to parse safely. `count` is
/// the number of tokens in the whole set so far.
pub(super) fn screen(source: &Source, count: &mut usize) -> Result<(), Error> {
    // Binding adds a few brackets and tokens, and what it wrote must load again.
    let slack = if source.origin.is_handwritten() { 1 } else { 2 };
    let (mut nesting, mut choices) = (0_usize, 0);
    for token in tokens(&source.text, 0..source.text.len()) {
        let word = &source.text[token.clone()];
        match word {
            "(" | "[" | "{" => nesting += 1,
            ")" | "]" | "}" => nesting = nesting.saturating_sub(1),
            "if" => choices += 1,
            ";" => (nesting, choices) = (0, 0),
            _ => {}
        }
        *count += 1;
        let past = |what: &str, limit: usize, hint: &str| {
            Error::new(format!("{what}: the limit is {limit}")).hint(hint)
        };
        let error = if let Some((error, offset)) = stray(word) {
            return Err(source.locate(error, token.start + offset..token.start + offset + 1));
        } else if nesting > limits::NESTING * slack {
            past("brackets are nested too deeply", limits::NESTING, "split the rule")
        } else if choices > limits::DEPTH {
            past("this rule has too many `if`s", limits::DEPTH, "split the rule")
        } else if word.len() > limits::LITERAL_BYTES * slack {
            past("this literal has too many bytes", limits::LITERAL_BYTES, "shorten it")
        } else if *count > limits::TOKENS * slack {
            past("the policy has too many words and signs", limits::TOKENS, "use patterns")
        } else {
            continue;
        };
        return Err(source.locate(error, token));
    }
    Ok(())
}

/// What is wrong with the token `word`, and where in it.
fn stray(word: &str) -> Option<(Error, usize)> {
    const SMART_QUOTES: [char; 8] = ['“', '”', '„', '‘', '’', '‚', '«', '»'];
    let smart = || Error::new("this is a smart quote").hint("type a straight one: \"");
    let first = word.chars().next()?;
    let error = match first {
        '"' if string_length(word).is_some() && !word.contains('\n') => return None,
        '"' => {
            let line = word.lines().next()?;
            return match line.find(SMART_QUOTES) {
                Some(at) => Some((smart(), at)),
                None if string_length(word).is_some() => None,
                None => Some((Error::new("this string never ends").hint("close it with \""), 0)),
            };
        }
        '\'' => Error::new("Cedar has no single quotes").hint("put strings in double quotes"),
        '#' => Error::new("Cedar has no `#` comments").hint("start a comment with //"),
        _ if SMART_QUOTES.contains(&first) => smart(),
        _ if first.is_ascii_graphic() => return None,
        _ => Error::new(format!("the character U+{:04X} is outside any string", u32::from(first)))
            .hint("delete it; it may be invisible, or only look like an ASCII sign"),
    };
    Some((error, 0))
}
