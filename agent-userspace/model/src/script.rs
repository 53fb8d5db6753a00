//! Finds the tools that a model's JavaScript calls. Codex gives newer models their tools this way.

use serde_json::{Map, Value};

const MOST_CALLS: usize = 64;
const MOST_STRINGS: usize = 64;

/// What a script does with `tools`.
#[derive(Default)]
pub(crate) struct Script {
    /// Each tool's name, and the strings up to the next call, under their keys where they have any.
    pub(crate) calls: Vec<(String, Value)>,
    /// Whether it may call others, by names that it works out.
    pub(crate) is_opaque: bool,
}

/// The string whose opening `quote` came before `rest`, and what follows it.
fn string(quote: char, rest: &str) -> (String, &str) {
    let (mut value, mut letters) = (String::new(), rest.chars());
    while let Some(letter) = letters.next().filter(|it| *it != quote) {
        value.push(match letter {
            '\\' => match letters.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                other => other.unwrap_or('\\'),
            },
            _ => letter,
        });
    }
    (value, letters.as_str())
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|it: char| !it.is_alphanumeric() && it != '_' && it != '$').unwrap_or(text.len()),
    )
}

impl Script {
    pub(crate) fn read(source: &str) -> Self {
        let (mut script, mut strings, mut current) = (Self::default(), Map::new(), None);
        let (mut rest, mut key, mut word) = (source, String::new(), String::new());
        while let Some(letter) = rest.chars().next() {
            let (name, after) = split_name(rest);
            rest = match letter {
                '"' | '\'' | '`' => {
                    let after;
                    (word, after) = string(letter, &rest[1..]);
                    if !after.trim_start().starts_with(':') && strings.len() < MOST_STRINGS {
                        let is_free = !key.is_empty() && !strings.contains_key(&key);
                        let key = if is_free { key.clone() } else { strings.len().to_string() };
                        strings.insert(key, word.clone().into());
                    }
                    after
                }
                '/' if rest.starts_with("//") => rest.split_once('\n').map_or("", |it| it.1),
                _ if name == "tools" && !after.starts_with(':') => {
                    let (tool, after) = split_name(after.strip_prefix('.').unwrap_or(after));
                    script.is_opaque |= tool.is_empty();
                    script.calls.extend(
                        current.take().map(|last| (last, std::mem::take(&mut strings).into())),
                    );
                    current = (!tool.is_empty()).then(|| tool.to_owned());
                    after
                }
                _ if !name.is_empty() => {
                    word = name.into();
                    after
                }
                _ => {
                    if !letter.is_whitespace() {
                        key = if letter == ':' { std::mem::take(&mut word) } else { String::new() };
                    }
                    &rest[letter.len_utf8()..]
                }
            };
            if script.calls.len() == MOST_CALLS {
                script.is_opaque = true;
                break;
            }
        }
        script.calls.extend(current.map(|last| (last, strings.into())));
        script
    }
}

/// Every name after `tools.`, even in what looks like a string: a template or a pattern can hide code.
pub(crate) fn every_name(source: &str) -> impl Iterator<Item = &str> {
    let called = source.split("tools.").skip(1).map(split_name);
    called
        .filter(|(name, after)| after.starts_with('(') || name.starts_with("mcp__"))
        .map(|(name, _)| name)
}
