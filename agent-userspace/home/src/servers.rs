//! Takes the tokens out of what an agent's settings give to its servers and commands.

use std::ffi::OsStr;

use serde_json::Value;

use crate::keys::secure_host;
use crate::{document, mixed};

/// The tables of variables, and of a request's headers.
const VARIABLES: [&str; 2] = ["env", "environment"];
const HEADERS: [&str; 2] = ["headers", "http_headers"];

/// Gives what stands for a named value, which is meant for a host if that is known.
pub(crate) type Replace<'a> = dyn FnMut(&str, &str, Option<&str>) -> String + 'a;

pub(crate) fn conceal(name: &OsStr, text: String, replace: &mut Replace<'_>) -> Option<String> {
    let Some(mut tree) = document::parse(name, &text) else {
        let has_servers =
            text.contains("\"mcpServers\"") && !name.to_string_lossy().ends_with(".md");
        return Some(if has_servers { mixed::conceal(&text, &mut |_, _, _| None) } else { text });
    };
    let before = tree.clone();
    visit(&mut tree, replace);
    if tree == before { Some(text) } else { document::print(name, &tree) }
}

fn visit(tree: &mut Value, replace: &mut Replace<'_>) {
    let Value::Object(table) = tree else { return };
    let url = ["url", "httpUrl"].iter().find_map(|key| table.get(*key)?.as_str());
    let host = url.and_then(secure_host).map(String::from);
    for (key, value) in table {
        match value {
            Value::Object(named)
                if VARIABLES.contains(&key.as_str()) || HEADERS.contains(&key.as_str()) =>
            {
                let host = host.as_deref().filter(|_| HEADERS.contains(&key.as_str()));
                named.iter_mut().for_each(|(name, value)| hide(name, value, host, replace));
            }
            Value::Array(words) if key == "args" || key == "command" => {
                let mut option = String::new();
                for word in words {
                    let text = word.as_str().unwrap_or_default().to_owned();
                    let name = text.split_once('=').map_or(&*option, |(name, _)| name);
                    hide(name.trim_start_matches('-'), word, None, replace);
                    option = if text.starts_with('-') && !text.contains('=') {
                        text
                    } else {
                        String::new()
                    };
                }
            }
            _ => visit(value, replace),
        }
    }
}

/// Leaves what stands before the token, such as `Bearer ` or `--token=`.
fn hide(name: &str, value: &mut Value, host: Option<&str>, replace: &mut Replace<'_>) {
    let Value::String(text) = value else { return };
    let assigned = text.find(&format!("{name}=")).map(|at| at + name.len() + 1);
    let scheme =
        ["Bearer ", "Basic ", "token "].iter().find_map(|it| Some(text.find(it)? + it.len()));
    let start = scheme.or(assigned).unwrap_or(0);
    let real = &text[start..];
    if mixed::may_be_secret(real)
        && !real.starts_with(['$', '-', '{'])
        && mixed::holds_credential(name, text)
    {
        *text = format!("{}{}", &text[..start], replace(name, real, host));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tokens_go_and_the_servers_stay() {
        let settings = |[one, two, three, four]: [&str; 4]| {
            json!({"env": {"MAX_TOKEN": "32000", "A_TOKEN": "${A_TOKEN}", "B_TOKEN": one},
                "firstTokenDate": "2026-01-01",
                "projects": {"/a": {"mcpServers": {
                    "far": {"url": "https://m.test/mcp", "headers": {"Authorization": format!("Bearer {two}")}},
                    "near": {"args": ["--api-key", three, format!("--token={four}"), "some-package"]}}}}})
        };
        let text = settings(["made-up-1", "made-up-2", "made-up-3", "made-up-4"]).to_string();
        let text = conceal("a.json".as_ref(), text, &mut |name, real, host| {
            format!("{name} {} {}", &real[8..], host.unwrap_or("-"))
        });
        let expected = ["B_TOKEN 1 -", "Authorization 2 m.test", "api-key 3 -", "token 4 -"];
        assert_eq!(serde_json::from_str::<Value>(&text.unwrap()).unwrap(), settings(expected));

        let broken =
            "Mine\n{\"mcpServers\": {\"a\": {\"env\": {\n\"B_TOKEN\": \"made-up-1\"\n}}}}\n";
        let text = conceal("a.json".as_ref(), broken.into(), &mut |_, _, _| String::new());
        assert_eq!(text.unwrap(), broken.replace("made-up-1", mixed::WITHHELD));

        let commented =
            "// Mine\n{\"env\": {\"A\": \"//a\", /* b */ \"B_TOKEN\": \"made-up-1\",\n},}";
        let text = conceal("a.jsonc".as_ref(), commented.into(), &mut |_, _, _| "x".into());
        let expected = json!({"env": {"A": "//a", "B_TOKEN": "x"}});
        assert_eq!(serde_json::from_str::<Value>(&text.unwrap()).unwrap(), expected);
    }
}
