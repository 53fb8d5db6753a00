//! Cedar text, in colour.

use askama::Template;

use super::Markup;

const KEYWORDS: [&str; 11] =
    ["permit", "forbid", "when", "unless", "in", "like", "is", "has", "if", "then", "else"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    Keyword,
    Annotation,
    String,
    Comment,
}

/// Splits any text, valid or not, into pieces that add up to it.
pub(crate) fn tokens(mut text: &str) -> impl Iterator<Item = (Kind, &str)> {
    std::iter::from_fn(move || {
        let (kind, length) = first_token(text)?;
        let (token, rest) = text.split_at(length);
        text = rest;
        Some((if KEYWORDS.contains(&token) { Kind::Keyword } else { kind }, token))
    })
}

fn first_token(text: &str) -> Option<(Kind, usize)> {
    let first = text.chars().next()?;
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let until = |ends: &mut dyn FnMut(char) -> bool| {
        let found = text.char_indices().skip(1).find(|&(_, character)| ends(character));
        found.map_or(text.len(), |(at, _)| at)
    };
    Some(match first {
        '/' if text.starts_with("//") => (Kind::Comment, until(&mut |it| it == '\n')),
        '"' => {
            let mut escaped = false;
            let close = until(&mut |it| {
                !std::mem::replace(&mut escaped, false) && {
                    escaped = it == '\\';
                    it == '"'
                }
            });
            (Kind::String, text.len().min(close + 1))
        }
        '@' => (Kind::Annotation, until(&mut |it| !is_word(it))),
        _ if is_word(first) => (Kind::Plain, until(&mut |it| !is_word(it))),
        _ => (Kind::Plain, until(&mut |it| it != first)),
    })
}

#[derive(Template)]
#[template(path = "cedar.html")]
struct Coloured<'a> {
    tokens: Vec<(Kind, &'a str)>,
}

pub(crate) fn coloured(text: &str) -> askama::Result<Markup> {
    Ok(Markup(Coloured { tokens: tokens(text.trim_end()).collect() }.render()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_whole_and_escaped() {
        let text = r#"@id("a\"<img>\\") permit // ñ "x"#;
        assert_eq!(tokens(text).map(|(_, token)| token).collect::<String>(), text);
        assert!(tokens(text).any(|token| token == (Kind::String, r#""a\"<img>\\""#)));
        assert_eq!(tokens("\"open").collect::<Vec<_>>(), [(Kind::String, "\"open")]);
        assert!(!coloured(text).unwrap().to_string().contains("<img>"));
    }
}
