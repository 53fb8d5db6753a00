//! The files that the user's shell pulls in as it starts.

use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};

use crate::folder::read_users;
use crate::layout::{Layout, Start};

const MOST_FILES: usize = 64;
/// A file with one of these in its name was meant to keep something apart.
const SECRET_WORDS: [&str; 7] = ["secret", "token", "key", "cred", "pass", "private", "auth"];

/// Leaves out those that `is_open`, and doesn't read any that a run could have written.
pub(crate) fn files(
    layout: &Layout,
    start: &Start<'_>,
    is_open: &dyn Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    let usual = Catalog::get().of("shells", Fact::SometimesMixed).iter();
    let mut pending = Vec::from_iter(usual.map(|item| layout.users(&item.tool, item.text())));
    let mut found = Vec::new();
    while let Some(file) = pending.pop().filter(|_| found.len() < MOST_FILES) {
        let Some(text) = read_users(&file).filter(|_| !layout.workspaces.hold(&file)) else {
            continue;
        };
        for path in text
            .lines()
            .flat_map(named)
            .filter_map(|it| layout.expand(&it, start))
            .flat_map(matching)
        {
            if !found.contains(&path) && !is_open(&path) {
                found.push(path.clone());
                pending.push(path);
            }
        }
    }
    found
}

pub(crate) fn is_named_as_secret(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// What a line gives to `source` or `.`, or loops over.
fn named(line: &str) -> Vec<String> {
    let code = line.split(" #").next().unwrap_or(line).trim_start();
    let is_due = !code.starts_with(['#'])
        && !code.starts_with("alias ")
        && (code.contains("source") || code.contains(". ") || code.starts_with("for "));
    let words =
        is_due.then(|| shlex::split(&code.replace(';', " ; "))).flatten().unwrap_or_default();
    let is_sourced = |pair: &&[String]| match pair[0].as_str() {
        "in" => pair[1].contains(".d/*"),
        before => before == "source" || before == ".",
    };
    words.windows(2).filter(is_sourced).map(|pair| pair[1].clone()).collect()
}

/// For `FOLDER.d/*`, the files in it and then the folder, which the shell must list. That opens all in
/// it, so it is left out unless each of those can be checked.
fn matching(path: PathBuf) -> Vec<PathBuf> {
    let Some(folder) = path.parent().filter(|_| path.to_string_lossy().contains(".d/*")) else {
        return Vec::from_iter(path.is_file().then_some(path));
    };
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_FILES);
    let files = Vec::from_iter(entries.map(|it| it.path()));
    let is_plain =
        files.len() < MOST_FILES && files.iter().all(|it| it.is_file() && !is_named_as_secret(it));
    files.into_iter().chain(is_plain.then(|| folder.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_source_a_file_is_seen() {
        for (line, expected) in [
            (r#"[ -f ~/.a ] && . ~/.a # . ~/.b"#, "~/.a"),
            (r#"if true; then source "$HOME/a b"; fi"#, "$HOME/a b"),
            (r#"[ -s "$A/b" ] && \. "$A/b""#, "$A/b"),
            ("for rc in ~/.bashrc.d/*; do", "~/.bashrc.d/*"),
            ("for file in ~/Documents/*; do", ""),
            ("  # source ~/.a", ""),
        ] {
            assert_eq!(named(line).join(" "), expected, "{line}");
        }
    }
}
