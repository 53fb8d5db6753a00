//! Finds a setting's values in a file, whatever its format.

/// What follows `name` and a `:` or `=`, in JSON, TOML, YAML or a list of variables.
pub(crate) fn values_of<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    // A name such as `gemini` is a key's only in `gemini=KEY`.
    let is_plain = name.bytes().all(|it| it.is_ascii_lowercase());
    let signs: &[char] = if is_plain { &['='] } else { &['=', ':'] };
    let values = text.match_indices(name).filter_map(|(at, _)| {
        (!text[..at].ends_with(is_word)).then_some(())?;
        let after = text[at + name.len()..].trim_start_matches(['"', '\'', ' ', '\t']);
        let value = after.strip_prefix(signs)?.trim_start_matches(['"', '\'', ' ', '\t']);
        let value = value.split(|it: char| it.is_whitespace() || "\"',]}".contains(it)).next()?;
        let is_comment = text[..at].rsplit('\n').next()?.trim_start().starts_with('#');
        let is_old_address = is_comment && value.contains("://");
        let is_missing = matches!(value, "" | "null") || value.starts_with('$');
        (!is_missing && !is_old_address).then_some(value)
    });
    values.collect()
}

/// The values of a setting, outside comments, in those formats and in XML.
/// Case doesn't matter, nor whether `-` or `_` is used.
pub(crate) fn in_force(text: &str, name: &str) -> Vec<String> {
    let fold = |text: &str| text.to_ascii_lowercase().replace('_', "-");
    let mut pieces = text.split("<!--");
    let first = pieces.next().into_iter();
    let pieces = first.chain(pieces.filter_map(|piece| Some(piece.split_once("-->")?.1)));
    let lines = pieces.flat_map(str::lines).filter(|it| !it.trim_start().starts_with(['#', ';']));
    let name = fold(name);
    let value = |line: &str| {
        let at = fold(line).find(&name)?;
        let after = line[at + name.len()..].trim_start_matches(['"', '\'', ' ', '\t']);
        let value =
            after.strip_prefix(['=', ':', '>']).filter(|_| !line[..at].ends_with(is_word))?.trim();
        let quoted = value.strip_prefix(['"', '\'']).and_then(|it| it.split(['"', '\'']).next());
        let plain = || {
            [" #", " ;", "<"]
                .iter()
                .fold(value, |it, end| it.split(end).next().unwrap_or(it))
                .trim()
        };
        Some(quoted.unwrap_or_else(plain).to_owned()).filter(|it| !it.is_empty())
    };
    lines.filter_map(value).collect()
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_-/".contains(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_in_each_format() {
        let text = "{\"A_KEY\": \"one\", \"MY_A_KEY\": \"no\", \"A_KEY\":null}\r\nexport A_KEY='two'\r\n\
            A_KEY: three # c\nA_KEY = \"$OTHER\"\n# A_KEY=four\n# A_KEY=https://old.test\nA_KEY_2=no";
        assert_eq!(values_of(text, "A_KEY"), ["one", "two", "three", "four"]);
    }

    #[test]
    fn only_what_is_in_force_is_followed() {
        let text = "store-dir=/a b ; mine\r\n; store-dir=/old\n\tStore_Dir = \"~/c d\" # e\nmy-store-dir=/no\n\
            <!-- <store-dir>/old</store-dir>\n--><store-dir>${user.home}/f</store-dir>\nstore-dir:\n";
        assert_eq!(in_force(text, "store-dir"), ["/a b", "~/c d", "${user.home}/f"]);
    }
}
