//! Adds one value to a `cerco.toml`, and leaves every other byte as it is.

use std::fmt::Write;

use anyhow::Result;
use cerco_trace::printable;
use toml::de::{DeTable, DeValue};

use crate::parse::body;

/// A TOML string, in which whatever could hide or reorder text is spelled out.
pub(crate) fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        let plain = character.to_string();
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if printable(plain.as_bytes()) == plain => quoted.push(character),
            _ => _ = write!(quoted, "\\U{:08X}", u32::from(character)),
        }
    }
    quoted + "\""
}

/// `text` with `value`, which is TOML, at the end of the list `key`.
pub(crate) fn insert(text: &str, key: &str, value: &str) -> Result<String> {
    let (mark, text) = text.split_at(text.len() - body(text).len());
    let table = DeTable::parse(text)?.into_inner();
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let line_start = |at: usize| text[..at].rfind('\n').map_or(0, |end| end + 1);
    // From the last place to the first.
    let additions = match table.get(key).map(|list| (list.span(), list.get_ref())) {
        Some((list, DeValue::Array(values))) => {
            let (close, last) = (list.end - 1, values.last().map(|last| last.span()));
            let end = last.as_ref().map_or(list.start + 1, |last| last.end);
            if line_start(close) > end {
                let code =
                    text[end..close].lines().map(|line| line.split('#').next().unwrap_or(""));
                let has_comma = last.is_none() || String::from_iter(code).contains(',');
                let before = last.map(|last| &text[line_start(last.start)..last.start]);
                let indent = before.filter(|it| it.trim().is_empty()).unwrap_or("  ");
                let comma = if has_comma { "" } else { "," };
                vec![(line_start(close), format!("{indent}{value},{newline}")), (end, comma.into())]
            } else {
                vec![(end, format!("{}{value}", if last.is_some() { ", " } else { "" }))]
            }
        }
        Some((single, _)) => vec![(single.end, format!(", {value}]")), (single.start, "[".into())],
        None => {
            let lists = table.values().filter(|it| !it.get_ref().is_table());
            let heading = table.keys().map(|key| line_start(key.span().start)).min();
            let line_end = |at: usize| text[at..].find('\n').map_or(text.len(), |end| at + end + 1);
            let at =
                lists.map(|it| line_end(it.span().end)).max().or(heading).unwrap_or(text.len());
            let before = if at == 0 || text[..at].ends_with('\n') { "" } else { newline };
            vec![(at, format!("{before}{key} = [{value}]{newline}"))]
        }
    };
    let mut text = text.to_owned();
    additions.iter().for_each(|(at, addition)| text.insert_str(*at, addition));
    Ok(format!("{mark}{text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_joins_its_list_in_the_files_own_style() {
        for (before, after) in [
            ("", "k = [9]\n"),
            ("# k = [1]", "# k = [1]\nk = [9]\n"),
            ("\u{feff}k = []\r\n", "\u{feff}k = [9]\r\n"),
            ("k = [1,] # a", "k = [1, 9,] # a"),
            ("k = 1 # a\n", "k = [1, 9] # a\n"),
            ("k = [\r\n\t1 # a, b\r\n]", "k = [\r\n\t1, # a, b\r\n\t9,\r\n]"),
            ("k = [1,\n]\n", "k = [1,\n  9,\n]\n"),
            ("k = [\n # a\n]", "k = [\n # a\n  9,\n]"),
            ("a = [\n1] # b\n\n[t]\nk = 1\n", "a = [\n1] # b\nk = [9]\n\n[t]\nk = 1\n"),
            ("# a\n[t]\nk = 1", "# a\nk = [9]\n[t]\nk = 1"),
        ] {
            assert_eq!(insert(before, "k", "9").unwrap(), after);
        }
    }

    #[test]
    fn any_text_stays_one_string() {
        let text = "a\"]\nwrite = [\"/\\\u{1b}\u{7f}\u{202e}é";
        let written = insert("", "k", &string(text)).unwrap();
        assert_eq!(printable(written.trim_end().as_bytes()), written.trim_end());
        let table = DeTable::parse(&written).unwrap().into_inner();
        let value = table["k"].get_ref().get(0).unwrap();
        assert_eq!((table.len(), value.get_ref().as_str()), (1, Some(text)));
    }
}
