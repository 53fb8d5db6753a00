//! Stops text that Cedar's parser or validator would choke on, or explain badly.

use std::mem::{replace, take};

use cedar_policy_core::parser::unescape::to_unescaped_string;

use super::source::Source;
use super::tokens::{string_length, tokens};
use crate::{Error, limits};

/// Cedar explains a few well, but copies the whole string for each.
const MOST_BAD_ESCAPES: usize = 16;

/// What one rule has used so far.
#[derive(Default)]
struct Tally {
    /// With those that Cedar repeats.
    tokens: usize,
    repeated: usize,
    choices: usize,
    presence_tests: usize,
    operand: Operand,
    /// For each open bracket, the one that closes it, and the operand that it is part of.
    outer: Vec<(&'static str, Operand)>,
    /// Whether a string here would be a pattern.
    after_like: bool,
}

/// The text since the last sign that binds more loosely than `is`.
#[derive(Default)]
struct Operand {
    /// The number of tokens before it.
    start: usize,
    /// The number of its tokens before an `is`.
    before_is: usize,
}

impl Tally {
    /// Returns how many tokens `word` counts as.
    fn add(&mut self, word: &str) -> usize {
        let (mut repeated, next) = (0, Operand { start: self.tokens + 1, before_is: 0 });
        self.choices += usize::from(word == "if");
        match word {
            "(" => self.outer.push((")", replace(&mut self.operand, next))),
            "[" => self.outer.push(("]", replace(&mut self.operand, next))),
            "{" => self.outer.push(("}", replace(&mut self.operand, next))),
            // Cedar's parser skips a bracket that doesn't match, and stays as deep as it was.
            ")" | "]" | "}" => {
                if let Some((_, operand)) = self.outer.pop_if(|(closing, _)| *closing == word) {
                    self.operand = operand;
                }
            }
            "&" | "|" | "," | "if" | "then" | "else" => self.operand = next,
            "has" | "hasTag" => self.presence_tests += 1,
            "is" => self.operand.before_is = self.tokens - self.operand.start,
            // Cedar reads `a is T in b` as `a is T && a in b`, so nesting in `a` doubles the work.
            "in" => repeated = take(&mut self.operand.before_is),
            _ => {}
        }
        self.repeated += repeated;
        self.tokens += 1 + repeated;
        self.after_like = word == "like" || (self.after_like && word == "(");
        // The parser reads on after a mistake, and goes through its whole stack for each.
        1 + repeated + (self.outer.len() + self.choices) / limits::LEVELS_PER_TOKEN
    }
}

/// Refuses stray characters, and text that is too long or too deep to parse safely. `count` is
/// the number of tokens in the whole set so far.
pub(super) fn screen(source: &Source, count: &mut usize) -> Result<(), Error> {
    // Binding adds a few brackets and tokens, and what it wrote must load again.
    let slack = if source.origin.is_handwritten() { 1 } else { 2 };
    let mut rule = Tally::default();
    for token in tokens(&source.text, 0..source.text.len()) {
        let word = &source.text[token.clone()];
        let bad_escapes = bad_escapes(word, rule.after_like);
        *count += rule.add(word);
        if word == ";" {
            rule = Tally::default();
        }
        let past = |what: &str, limit: usize, hint: &str| {
            Error::new(format!("{what}: the limit is {limit}")).hint(hint)
        };
        let error = if let Some((error, offset)) = stray(word) {
            return Err(source.locate(error, token.start + offset..token.start + offset + 1));
        } else if rule.outer.len() > limits::NESTING * slack {
            past("brackets are nested too deeply", limits::NESTING, "split the rule")
        } else if rule.choices > limits::DEPTH * slack {
            past("this rule has too many `if`s", limits::DEPTH, "split the rule")
        } else if rule.presence_tests > limits::DEPTH * slack {
            past("this rule has too many `has` tests", limits::DEPTH, "split the rule")
        } else if rule.repeated > limits::REPEATED_TOKENS * slack {
            let what = "`is … in` repeats its left side, and here that is too many words and signs";
            past(what, limits::REPEATED_TOKENS, "leave out `is Path`; `in` implies it")
        } else if word.len() > limits::LITERAL_BYTES * slack {
            past("this literal has too many bytes", limits::LITERAL_BYTES, "shorten it")
        } else if bad_escapes > MOST_BAD_ESCAPES {
            Error::new("this string has many invalid escapes").hint("write `\\\\` for a backslash")
        } else if *count > limits::TOKENS * slack {
            past("the policy has too many words and signs", limits::TOKENS, "use patterns")
        } else {
            continue;
        };
        return Err(source.locate(error, token));
    }
    Ok(())
}

/// The real cause of a syntax `error`, if an earlier string runs on into the next one.
pub(super) fn unclosed_quote(source: &Source, error: Error) -> Error {
    let text = &source.text;
    let ends_well = |rest: &str| rest.starts_with([')', ']', '}', ',', ';', ' ', '\n']);
    let runs_on = |token: &std::ops::Range<usize>| {
        let word = &text[token.clone()];
        word.starts_with('"') && word.contains('\n') && !ends_well(&text[token.end..])
    };
    let Some(token) = tokens(text, 0..text.len()).find(runs_on) else { return error };
    let cause = Error::new("a string on this line never ends").hint("close it with \"");
    let cause = source.locate(cause, token);
    let line = |error: &Error| error.location.as_ref().map(|place| place.line);
    if line(&cause) < line(&error) { cause } else { error }
}

fn bad_escapes(word: &str, is_pattern: bool) -> usize {
    let inside = word.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default();
    let escapes = inside.split("\\\\").flat_map(|part| part.split('\\').skip(1));
    let is_bad = |rest: &&str| match rest.starts_with('*') {
        true => !is_pattern,
        false => to_unescaped_string(&format!("\\{rest}")).is_err(),
    };
    escapes.filter(is_bad).take(MOST_BAD_ESCAPES + 1).count()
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
