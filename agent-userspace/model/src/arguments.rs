//! What is kept of a call's arguments: enough to know the call and its work, and no file's contents.

use std::collections::BTreeMap;

use cerco_core::story::{Clues, command_print};
use serde_json::Value;

use crate::json::start;

/// A step must fit in one record of 8 KiB.
const TEXT_BYTES: usize = 3 << 10;
const PLACE_BYTES: usize = 2 << 10;
const MOST_ARGUMENTS: usize = 16;
const MOST_COMMANDS: usize = 64;
const LONGEST_KEY: usize = 40;
/// A longer value is taken for contents, unless its name says otherwise.
const LONGEST_VALUE: usize = 300;

/// Parts of the names of arguments that hold what is in a file, or is typed into a program.
const CONTENTS: [&str; 16] = [
    "content", "string", "text", "patch", "edit", "source", "body", "data", "diff", "code",
    "lines", "input", "chars", "script", "old", "new",
];
const COMMANDS: [&str; 3] = ["command", "commands", "cmd"];
/// What the model says in its own words.
const PROSE: [&str; 4] = ["description", "prompt", "query", "message"];
/// How a patch of Codex's names a file.
const PATCHED: [&str; 4] =
    ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

#[derive(Default)]
pub(crate) struct Kept {
    pub(crate) shown: BTreeMap<String, String>,
    pub(crate) clues: Clues,
    shown_bytes: usize,
    place_bytes: usize,
}

impl Kept {
    pub(crate) fn of(arguments: &Value) -> Self {
        let mut kept = Self::default();
        match arguments {
            Value::Object(members) => members.iter().for_each(|(key, value)| kept.add(key, value)),
            Value::Null => {}
            whole => kept.add("input", whole),
        }
        kept
    }

    fn add(&mut self, key: &str, value: &Value) {
        let lower = key.to_ascii_lowercase();
        let name = lower.as_str();
        let words = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let words = Vec::from_iter(words.iter().filter_map(Value::as_str));
        let is_command = COMMANDS.contains(&name);
        // A script's string with no key may be anything.
        let is_unnamed = name.bytes().all(|it| it.is_ascii_digit());
        let is_path = ["path", "file"].iter().any(|it| name.trim_end_matches('s').ends_with(it));
        if is_command && words.len() > 1 {
            self.add_command(&words.join(" "));
        }
        for word in &words {
            if is_command || is_unnamed || name == "pattern" {
                self.add_command(word);
            }
            self.add_places(word, is_path);
        }
        let whole = if words.len() == value.as_array().map_or(1, Vec::len) {
            words.join(" ")
        } else {
            value.to_string()
        };
        let has_contents =
            CONTENTS.iter().any(|part| name.contains(part)) || is_unnamed || value.is_object();
        let shown = match value {
            _ if is_command => without_input(&whole),
            _ if is_path || PROSE.contains(&name) => &whole,
            Value::Bool(_) | Value::Number(_) => &whole,
            _ if has_contents || whole.len() > LONGEST_VALUE || whole.contains(['\n', '{']) => {
                &format!("[{} bytes]", whole.len())
            }
            _ => &whole,
        };
        let shown = start(shown, TEXT_BYTES - self.shown_bytes);
        if self.shown.len() < MOST_ARGUMENTS {
            self.shown_bytes += shown.len();
            self.shown.insert(start(key, LONGEST_KEY).into(), shown.into());
        }
    }

    fn add_command(&mut self, command: &str) {
        // Claude Code drops a change to the folder that it is in already.
        let after_move =
            command.strip_prefix("cd ").and_then(|rest| Some(rest.split_once(" && ")?.1));
        let forms = [command].into_iter().chain(after_move).filter(|it| !it.trim().is_empty());
        self.clues.commands.extend(forms.map(|form| command_print([form])));
        self.clues.commands.truncate(MOST_COMMANDS);
    }

    fn add_places(&mut self, text: &str, is_path: bool) {
        let patched =
            text.lines().filter_map(|line| PATCHED.iter().find_map(|it| line.strip_prefix(it)));
        let paths = is_path.then_some(text).into_iter().chain(patched.map(str::trim));
        let host = ["https://", "http://"].iter().find_map(|scheme| text.strip_prefix(scheme));
        let host = host.and_then(|rest| {
            rest.split(['/', '?', '#']).next()?.rsplit('@').next()?.split(':').next()
        });
        for (place, is_host) in paths.map(|path| (path, false)).chain(host.map(|host| (host, true)))
        {
            self.place_bytes += place.len() + 2;
            match is_host {
                _ if self.place_bytes > PLACE_BYTES => break,
                true => self.clues.hosts.push(place.to_ascii_lowercase()),
                false => self.clues.paths.push(place.into()),
            }
        }
    }
}

/// A command without its here-document, which is how a shell is given a file's contents.
fn without_input(command: &str) -> &str {
    let end = command.find("<<").and_then(|at| Some(at + command[at..].find('\n')?));
    &command[..end.unwrap_or(command.len())]
}
