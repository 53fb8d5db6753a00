//! The rules that keep a run from making a change that couldn't be undone.
//!
//! They name real paths, and are loaded as they stand.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::selection::Setting;
use crate::write;

pub(super) fn rules(setting: &Setting) -> String {
    const MODIFY: &str = r#"action in Action::"modify""#;
    let originals = setting.copied.iter().flat_map(|copied| &copied.folders);
    let unchanged = Vec::from_iter(setting.unchanged.iter().chain(originals).cloned());
    let mut text = String::new();
    for (id, action, paths, reason) in [
        (
            "unsaved",
            MODIFY,
            &setting.unsaved,
            "This is too large to save, or can't be read, so a change couldn't be undone. \
             --snapshot-limit SIZE saves more, and --no-snapshot lifts the rule.",
        ),
        (
            "dry-run",
            MODIFY,
            &unchanged,
            "This is a dry run, and it has no version of its own of this.",
        ),
        ("dry-run-files", "action", &setting.closed, "cerco uses this name in a dry run."),
    ] {
        if !paths.is_empty() {
            _ = writeln!(
                text,
                "@id(\"builtin:{id}\")\n@reason({})\n@severity(\"low\")\n\
                 forbid (principal, {action}, resource)\nwhen {{ {} }};",
                write::string(reason),
                among(paths)
            );
        }
    }
    text
}

fn among(paths: &[PathBuf]) -> String {
    let (mut plain, mut others) = (Vec::new(), Vec::new());
    for path in paths {
        match path.to_str().filter(|text| !text.contains('*')) {
            Some(text) => plain.push(format!("Path::{}", write::string(text))),
            None => others.push(starting_like(path)),
        }
    }
    others.extend((!plain.is_empty()).then(|| format!("resource in [{}]", plain.join(", "))));
    others.dedup();
    // A long chain of `||` would be nested too deeply.
    Vec::from_iter(others.chunks(32).map(|some| format!("({})", some.join(" || ")))).join(" || ")
}

/// Cedar can't name what isn't UTF-8, so this takes all that starts as the path does.
fn starting_like(path: &Path) -> String {
    let start =
        path.as_os_str().as_encoded_bytes().utf8_chunks().next().map_or("", |it| it.valid());
    format!("resource.path like \"{}*\"", write::pattern(start))
}
