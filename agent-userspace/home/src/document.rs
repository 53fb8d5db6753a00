//! Files of settings as trees, so that both sides' changes can be kept.

use std::ffi::OsStr;
use std::path::Path;

use serde_json::{Map, Value};

/// None unless it is JSON or TOML.
pub(crate) fn parse(name: &OsStr, text: &str) -> Option<Value> {
    match Path::new(name).extension()?.to_str()? {
        "json" | "jsonc" => {
            serde_json::from_str(text).or_else(|_| serde_json::from_str(&strict_json(text))).ok()
        }
        "toml" => basic_toml::from_str(text).ok(),
        _ => None,
    }
}

/// Without the comments and final commas that Gemini CLI and OpenCode allow.
fn strict_json(text: &str) -> String {
    let (mut strict, mut rest) = (String::new(), text);
    while let Some(letter) = rest.chars().next() {
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let end_of = |end: &str| rest[2..].find(end).map_or(rest.len(), |at| at + 2 + end.len());
        let (length, is_kept) = match letter {
            '"' if let Some(Ok(_)) = strings.next() => (strings.byte_offset(), true),
            '"' => break,
            '/' if rest.starts_with("//") => (end_of("\n"), false),
            '/' if rest.starts_with("/*") => (end_of("*/"), false),
            _ => (letter.len_utf8(), true),
        };
        if matches!(letter, '}' | ']')
            && let Some(before) = strict.trim_end().strip_suffix(',')
        {
            strict.truncate(before.len());
        }
        strict += if is_kept { &rest[..length] } else { "" };
        rest = &rest[length..];
    }
    strict
}

pub(crate) fn print(name: &OsStr, value: &Value) -> Option<String> {
    if Path::new(name).extension()? != "toml" {
        return serde_json::to_string_pretty(value).ok();
    }
    let mut text = String::new();
    print_table(&mut text, "", value.as_object()?);
    Some(text)
}

/// Tables get a heading, and whatever is in an array stays on its line.
fn print_table(text: &mut String, heading: &str, table: &Map<String, Value>) {
    for (key, value) in table.iter().filter(|(_, value)| !value.is_object()) {
        *text += &format!("{} = {}\n", toml_key(key), inline(value));
    }
    for (key, inner) in table.iter().filter_map(|(key, value)| Some((key, value.as_object()?))) {
        let heading = format!("{heading}{}", toml_key(key));
        *text += &format!("\n[{heading}]\n");
        print_table(text, &format!("{heading}."), inner);
    }
}

fn toml_key(key: &str) -> String {
    let is_bare =
        !key.is_empty() && key.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
    if is_bare { key.into() } else { Value::from(key).to_string() }
}

/// JSON's strings, numbers and booleans are TOML's too.
fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(table) => {
            let pairs = table.iter().map(|(key, it)| format!("{} = {}", toml_key(key), inline(it)));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        }
        other => other.to_string(),
    }
}

/// `users` and `own` were both `base` once. Where both changed the same thing, the user's holds.
pub(crate) fn merge(name: &OsStr, base: &str, own: &str, users: &str) -> String {
    let trees = parse(name, own).zip(parse(name, users));
    let merged = trees.and_then(|(own, users)| {
        print(name, &merge_values(parse(name, base).as_ref(), Some(own), Some(users))?)
    });
    merged.unwrap_or_else(|| match own.strip_prefix(base).filter(|added| !users.ends_with(added)) {
        Some(added) if parse(name, users).is_none() => format!("{}\n{added}", users.trim_end()),
        _ => users.into(),
    })
}

fn merge_values(base: Option<&Value>, own: Option<Value>, users: Option<Value>) -> Option<Value> {
    if users.as_ref() == base {
        return own;
    }
    match (own, users) {
        (own, users) if own.as_ref() == base => users,
        // The user has removed what was in the table, but not what a run has added.
        (own @ Some(Value::Object(_)), None) => merge_values(base, own, Some(Map::new().into())),
        (Some(Value::Object(mut own)), Some(Value::Object(mut users))) => {
            let added = own.keys().filter(|key| !users.contains_key(*key));
            let keys = Vec::from_iter(users.keys().chain(added).cloned());
            let merged = keys.into_iter().filter_map(|key| {
                let base = base.and_then(|base| base.get(&key));
                merge_values(base, own.remove(&key), users.remove(&key)).map(|it| (key, it))
            });
            Some(Value::Object(merged.collect()))
        }
        (Some(Value::Array(own)), Some(Value::Array(mut users))) => {
            let known = base.and_then(Value::as_array).into_iter().flatten().chain(&users);
            let known = std::collections::HashSet::<_>::from_iter(known.map(Value::to_string));
            users.extend(own.into_iter().filter(|item| !known.contains(&item.to_string())));
            Some(Value::Array(users))
        }
        (_, users) => users,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_side_keeps_its_changes_and_the_user_wins_a_clash() {
        let texts = [
            json!({"model": "a", "theme": "a", "gone": 1, "p": {"allow": ["x", "y"]}}),
            json!({"model": "b", "theme": "b", "gone": 1, "p": {"allow": ["x", "y", "own"]}}),
            json!({"model": "a", "theme": "c", "p": {"allow": ["x"], "/a b": {"k": [{"n": "\""}]}}}),
        ];
        let expected = json!({"model": "b", "theme": "c", "p": {"allow": ["x", "own"], "/a b": {"k": [{"n": "\""}]}}});
        for name in ["a.json", "a.toml"].map(OsStr::new) {
            let [base, own, users] = texts.each_ref().map(|it| print(name, it).unwrap());
            assert_eq!(parse(name, &merge(name, &base, &own, &users)).unwrap(), expected);
            assert_eq!(merge(name, &base, "{ broken", &users), users);
        }
        assert_eq!(merge("a.rules".as_ref(), "a\n", "a\nown\n", "b\r\n"), "b\nown\n");
    }
}
