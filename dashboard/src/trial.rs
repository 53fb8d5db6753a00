//! Trying an edited copy of a run's policy.

use std::time::{Duration, Instant};

use cerco_policy::{Error, Location, Policy};
use cerco_review::{Replay, setting_of};
use cerco_trace::Run;
use serde::Deserialize;

use crate::app::Visit;
use crate::failure::Result;
use crate::view::cedar::{self, Kind};

/// After this a replay gives what it has.
pub(crate) const REPLAY_TIME: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Draft {
    policy: String,
}

impl Draft {
    /// A copy of the run's policy is compiled without looking at any file, as the run's may be gone or
    /// on another host. A policy file, which has no built-in rules, is loaded as `cerco replay` would.
    pub(crate) fn compile(&self, run: &Run) -> Result<Policy, Error> {
        // Browsers send line breaks as CRLF.
        let text = self.policy.replace("\r\n", "\n");
        match first_relative_path(&text) {
            None => Policy::from_bound(&text, &run.agent, &run.user),
            Some(_) if !text.contains("@id(\"builtin:") => {
                Policy::from_text(&text, &setting_of(run))
            }
            Some(location) => Err(Error {
                message: "paths in this copy are absolute".into(),
                hint: Some(format!("write {} for `.` and {} for `~`", run.workspace, run.home)),
                location: Some(Box::new(location)),
            }),
        }
    }
}

/// Nothing binds such a path here, so its rule would silently never match.
fn first_relative_path(text: &str) -> Option<Location> {
    let mut before = ["", ""];
    let mut offset = 0;
    for (kind, token) in cedar::tokens(text) {
        let is_path = matches!(before, ["Path", "::"] | ["path", "like" | "=="]);
        if kind == Kind::String && is_path && token[1..].starts_with(['.', '~', '$']) {
            let (line, head) = text[..offset].split('\n').enumerate().last()?;
            return Some(Location {
                file: "policy".into(),
                line: line + 1,
                column: head.chars().count() + 1,
                length: token.lines().next()?.chars().count(),
                source_line: text.lines().nth(line)?.into(),
            });
        }
        if kind != Kind::Comment && !token.trim().is_empty() {
            before = [before[1], token.trim()];
        }
        offset += token.len();
    }
    None
}

pub(crate) fn replay(Visit { trace, run, .. }: &Visit<'_>, policy: &Policy) -> Result<Replay> {
    let began = Instant::now();
    Ok(cerco_review::replay(trace, run, Some(policy), &mut |_| began.elapsed() < REPLAY_TIME)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_found_but_not_a_name_or_a_comment() {
        let fine = "// Path::\".\"\nwhen { resource.name == \".env\" && resource in Path::\"/a\" }";
        assert_eq!(first_relative_path(fine), None);
        let found = first_relative_path("x\n  resource.path like \"~/.ssh/*\"").unwrap();
        assert_eq!((found.line, found.column, found.length), (2, 22, 10));
        assert!(first_relative_path("[Path::\"/a\", Path::\"./b\"]").is_some());
    }
}
