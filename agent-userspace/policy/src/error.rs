//! Why a policy was refused, and where.

use std::fmt;
use std::ops::Range;

use cedar_policy_core::fuzzy_match::fuzzy_search_limited;
use serde::Serialize;

/// The characters shown on either side of the start of a span in a long line.
const WINDOW: usize = 100;

/// The longest name of an attribute, and so the longest that is worth suggesting.
pub(crate) const NAME_BYTES: usize = 64;

/// A refusal. It displays with the line that caused it, underlined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    pub location: Option<Box<Location>>,
}

/// A span within one line. Lines and columns count from 1, in characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub length: usize,
    pub source_line: String,
}

impl Error {
    /// With no hint and no place yet.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, location: None }
    }

    /// Says what to do about it.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Suggests the nearest of `known` to `unknown` if one is near, and otherwise says `otherwise`.
    pub fn suggest(self, unknown: &str, known: &[&str], otherwise: &str) -> Self {
        let near = Some((unknown.len() / 3).clamp(1, 4));
        // A comparison costs the product of the two lengths.
        let is_short = |name: &&str| name.len() <= NAME_BYTES;
        let known: Vec<_> = known.iter().copied().filter(is_short).collect();
        match Some(unknown).filter(is_short).and_then(|it| fuzzy_search_limited(it, &known, near)) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None => self.hint(otherwise),
        }
    }

    /// Points at bytes `span` of `text`, unless the error has a place already.
    pub fn at(mut self, file: &str, text: &str, span: Range<usize>) -> Self {
        self.location.get_or_insert_with(|| Box::new(Location::new(file, text, span)));
        self
    }
}

impl Location {
    fn new(file: &str, text: &str, span: Range<usize>) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let head = before.rsplit('\n').next().unwrap_or_default();
        let tail = after.split('\n').next().unwrap_or_default();
        Self {
            file: file.into(),
            line: before.matches('\n').count() + 1,
            column: head.chars().count() + 1,
            length: tail[..tail.floor_char_boundary(span.len())].chars().count().max(1),
            source_line: format!("{head}{tail}"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", printable(self.message.chars()))?;
        if let Some(location) = &self.location {
            let Location { file, line, column, length, source_line } = &**location;
            let skipped = column.saturating_sub(WINDOW);
            let shown = printable(source_line.chars().skip(skipped).take(2 * WINDOW));
            let margin = " ".repeat(line.to_string().len());
            let indent = " ".repeat(column.saturating_sub(1 + skipped));
            let underline = "^".repeat(WINDOW.min(*length));
            write!(out, "\n{margin}--> {}:{line}:{column}", printable(file.chars()))?;
            write!(out, "\n{line} | {shown}\n{margin} | {indent}{underline}")?;
        }
        self.hint.iter().try_for_each(|hint| write!(out, "\nhint: {}", printable(hint.chars())))
    }
}

impl std::error::Error for Error {}

/// One harmless character for each given, so that an underline stays in place.
fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|character| match character {
        '\t' | '\n' => ' ',
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    })
    .collect()
}
