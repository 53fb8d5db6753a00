//! Settings that a run may read unless they hold a credential, as `~/.bashrc` often does.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use cerco_catalog::{Catalog, Fact};
use cerco_core::Action::Read;
use cerco_net::{Environment, is_credential};

use crate::folder::read_users;
use crate::layout::{Layout, Rights, Start, relative};
use crate::mixed::{holds_credential, may_be_secret};

/// The one tool whose settings include other files.
pub(crate) const GIT: &str = "git";

/// Stands for the folder directly in the home that holds the workspace.
const TOP: &str = "{top}";

/// Those that hold one now, as the catalog writes them.
pub fn secret_settings(home: &Path) -> Vec<String> {
    let places = Catalog::get().all(Fact::SometimesMixed).iter().map(|item| item.halves().0);
    places.filter(|place| is_secret(&home.join(relative(place)))).map(String::from).collect()
}

pub(crate) fn is_secret(file: &Path) -> bool {
    read_users(file).is_some_and(|text| text.lines().any(has_credential))
}

/// An assignment counts in a comment too, where old keys are kept. Prose doesn't.
pub(crate) fn has_credential(line: &str) -> bool {
    let is_literal = |text: &str| text.starts_with('\'') || !text.contains(['$', '`']);
    let assigns_one = |(name, quoted): (&str, &str)| {
        let value = quoted.trim_matches(['"', '\'', ';']);
        is_literal(quoted) && may_be_secret(value) && holds_credential(name, value)
    };
    let tight = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    tight.split([' ', '\t', '{', '}', ',']).filter_map(|word| word.split_once('=')).any(assigns_one)
        || (!tight.starts_with(['#', ';']) && is_literal(&tight) && is_credential("", line))
}

/// A file that is closed, or includes one that is. The run gets copies with placeholders.
pub(crate) struct Replaced {
    pub(crate) tool: &'static str,
    /// As the catalog would write them.
    pub(crate) files: Vec<String>,
    variable: &'static str,
    value: OsString,
}

impl Replaced {
    pub(crate) fn all(layout: &Layout, rights: &Rights<'_>, start: &Start<'_>) -> Vec<Self> {
        let found = Catalog::get().all(Fact::SometimesMixed).iter().filter_map(|item| {
            let (file, assignment) = item.halves();
            let (variable, place) = assignment.split_once('=')?;
            let value = if place == TOP { top_folder(layout) } else { layout.own(place) };
            let (users, mut value) = (layout.users(&item.tool, file), OsString::from(value));
            match start.variable(variable) {
                Some(others) if variable.ends_with("_DIRS") => value.extend([":".as_ref(), others]),
                // The tool reads another file.
                Some(_) => return None,
                None => {}
            }
            let included = (item.tool == GIT).then(|| cerco_git::includes(&users, &layout.home));
            let included = included.into_iter().flatten().filter_map(|it| place_of(&it, layout));
            let files = Vec::from_iter([file.to_owned()].into_iter().chain(included));
            let is_closed = |path: PathBuf| path.is_file() && !rights.permits(Read, &path);
            let is_due = files.iter().map(|it| layout.users(&item.tool, it)).any(is_closed);
            let replaced = Self { tool: &item.tool, files, variable, value };
            (is_due && rights.permits_own(Read, layout, file)).then_some(replaced)
        });
        found.collect()
    }

    pub(crate) fn set(self, environment: &mut Environment) {
        environment.set(self.variable, self.value);
    }
}

fn top_folder(layout: &Layout) -> PathBuf {
    let mut folders = layout.workspace.ancestors();
    folders.find(|it| it.parent() == Some(&layout.home)).unwrap_or(Path::new("/")).into()
}

fn place_of(path: &Path, layout: &Layout) -> Option<String> {
    let rest = path.strip_prefix(&layout.home).ok()?;
    let is_within = rest.components().all(|part| matches!(part, Component::Normal(_)));
    Some(format!("~/{}", rest.to_str().filter(|_| is_within)?))
}

/// Has a copy of a git config include the other copies.
pub(crate) fn include_copies(text: &str, layout: &Layout) -> String {
    let [home, private] = [&layout.home, &layout.private].map(|it| format!("{}/", it.display()));
    let mut is_include = false;
    let lines = text.lines().map(|line| {
        if let Some(section) = line.trim_start().strip_prefix('[') {
            is_include = section.to_ascii_lowercase().starts_with("include");
        }
        let moved = line.rsplit_once('=').filter(|_| is_include).and_then(|(name, value)| {
            let quote = if value.trim_start().starts_with('"') { "\"" } else { "" };
            let path = &value.trim_start()[quote.len()..];
            let rest = path.strip_prefix("~/").or_else(|| path.strip_prefix(&home))?;
            Some(format!("{name}= {quote}{private}{rest}\n"))
        });
        moved.unwrap_or_else(|| format!("{line}\n"))
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_credential_counts_and_a_way_to_get_one_does_not() {
        for line in [
            "export OPENAI_API_KEY=made-up-value",
            "# export OLD_TOKEN=\"made-up-value\"",
            "A=1 DB_PASSWORD='made$up-value'; export DB_PASSWORD",
            "\ttoken = made-up-value",
            "[url \"https://me:made-up@git.test/\"]",
            "  extraheader = AUTHORIZATION: basic bWFkZS11cA==",
            "alias ask='curl -H \"Authorization: Bearer made-up\" a.test'",
        ] {
            assert!(has_credential(line), "{line}");
        }
        for line in [
            "export GITHUB_TOKEN=$(gh auth token)",
            "export API_KEY=\"`pass show api`\"",
            "export SSH_AUTH_SOCK=/run/user/1000/agent",
            "export KEYTIMEOUT=20 MENU_KEY=q",
            "export PASSWORD_STORE_DIR=passwords-of-mine",
            "# Sends a bearer token",
            "curl -H \"Authorization: Bearer $TOKEN\" a.test",
            "[url \"ssh://git@git.test/\"]",
            "\thelper = cache --timeout=3600",
            "HISTCONTROL=ignoreboth",
        ] {
            assert!(!has_credential(line), "{line}");
        }
    }
}
