//! Which changes to a repository's config can't make git run or obey anything new.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use crate::config::{Entry, parse};
use crate::files::name;

/// Settings whose every value is harmless. Git has too many that name a program to list those.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "author.email", "author.name", "committer.email", "committer.name",
    "branch.*.description", "branch.*.gh-merge-base", "branch.*.merge", "branch.*.rebase",
    "branch.*.vscode-merge-base", "branch.autosetupmerge", "branch.autosetuprebase", "branch.sort",
    "commit.gpgsign", "tag.gpgsign",
    "core.abbrev", "core.autocrlf", "core.bare", "core.commentchar", "core.compression", "core.eol",
    "core.filemode", "core.ignorecase", "core.logallrefupdates", "core.longpaths",
    "core.precomposeunicode", "core.quotepath", "core.repositoryformatversion", "core.safecrlf",
    "core.sparsecheckout", "core.sparsecheckoutcone", "core.symlinks", "core.untrackedcache",
    "core.whitespace",
    "diff.algorithm", "diff.renames",
    "extensions.objectformat", "extensions.refstorage", "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "fetch.prune", "gc.auto", "gc.autodetach", "index.sparse", "init.defaultbranch",
    "lfs.*.access", "lfs.repositoryformatversion", "maintenance.auto",
    "merge.conflictstyle", "merge.ff", "pull.ff", "pull.rebase",
    "push.autosetupremote", "push.default", "push.followtags",
    "rebase.autosquash", "rebase.autostash", "rerere.enabled",
    "remote.*.fetch", "remote.*.gh-resolved", "remote.*.mirror", "remote.*.partialclonefilter",
    "remote.*.promisor", "remote.*.prune", "remote.*.tagopt",
    "submodule.*.active", "submodule.*.branch", "submodule.*.shallow", "submodule.active",
    "submodule.recurse",
    "user.email", "user.name", "user.useconfigonly",
];

/// Settings that hold a remote's name or address.
const REMOTES: &[&str] = &[
    "branch.*.pushremote",
    "branch.*.remote",
    "extensions.partialclone",
    "remote.*.pushurl",
    "remote.*.url",
    "remote.pushdefault",
    "submodule.*.url",
];

/// Whether a file of this name may be a repository's config.
pub fn is_config(name: &[u8]) -> bool {
    matches!(name, b"config" | b"config.worktree")
}

/// Whether `new` may take the place of `old` as the config at `path`.
pub fn is_harmless_change(path: &Path, old: &[u8], new: &[u8]) -> bool {
    let (before, (after, is_whole)) = (parse(old).0, parse(new));
    // A hook manager sets its folder again before it rewrites it. It gives up quietly here, but
    // would fail the whole install there.
    if before == after && after.iter().any(|entry| entry.name == b"core.hookspath") {
        return false;
    }
    let known: HashSet<_> = before.iter().collect();
    is_whole && after.iter().all(|entry| known.contains(entry) || is_harmless(entry, path))
}

pub(crate) fn is_harmless(entry: &Entry, config: &Path) -> bool {
    let (kind, value) = (entry.kind(), String::from_utf8_lossy(&entry.value));
    match &*kind {
        "core.fsmonitor" => value == "false",
        "core.worktree" => {
            stays_in_superproject(Path::new(OsStr::from_bytes(&entry.value)), config)
        }
        "submodule.*.update" => ["checkout", "rebase", "merge", "none"].contains(&&*value),
        // Any other transport is a program.
        _ if REMOTES.contains(&&*kind) => {
            let scheme = value.split_once("://").map_or("file", |(scheme, _)| scheme);
            let is_helper = value.split_once("::").is_some_and(|(start, _)| !start.contains('['));
            ["file", "git", "http", "https", "ssh"].contains(&scheme) && !is_helper
        }
        _ => PLAIN.contains(&&*kind) || kind.starts_with("advice.") || kind.starts_with("color."),
    }
}

/// Git later writes a work tree, so only a submodule may name one, inside the project that holds it.
fn stays_in_superproject(tree: &Path, config: &Path) -> bool {
    let Some(repository) = config.ancestors().find(|folder| name(folder) == ".git") else {
        return false;
    };
    let mut at = config.with_file_name("");
    for part in tree.components() {
        match part {
            Component::ParentDir => _ = at.pop(),
            Component::Normal(part) => at.push(part),
            _ => return false,
        }
    }
    repository.parent().is_some_and(|project| at.starts_with(project))
        && !at.starts_with(repository)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "[core]\n\tbare = false\n\tpager = less\n[alias]\n\tup = !./sync\n";

    fn may_add(path: &str, text: &str) -> bool {
        is_harmless_change(Path::new(path), OLD.as_bytes(), format!("{OLD}{text}").as_bytes())
    }

    #[test]
    fn everyday_settings_pass_beside_the_users_own() {
        for text in [
            "[user]\nname = A; B\nEMAIL=a@b.test\r\n",
            "[remote \"a.b\"]\nurl = git@[::1]:x\nfetch = +refs/*:refs/*\npushurl = ../x",
            "[branch \"x/y\"]\nremote = origin\nmerge = refs/heads/x",
            "[submodule \"s\"]\nurl = https://forge.test/s\nactive\nupdate = checkout",
            "[core]\nfsmonitor = false\n# fsmonitor = ./x",
        ] {
            assert!(may_add("/w/.git/config", text), "{text}");
        }
        assert!(may_add("/w/.git/modules/a/b/config", "[core]\nworktree = ../../../../a/b"));
    }

    #[test]
    fn nothing_passes_that_names_a_program_or_another_place() {
        for text in [
            "[core]\nfsMonitor = ./x",
            "[CORE] hooksPath = h",
            "[user]\nname = a\n[core]sshCommand=x",
            "[core]\npager = less; x\npager = x",
            "[include]\npath = ../x",
            "[includeIf \"gitdir:/\"]\npath = x",
            "[filter \"a\"]\nclean = x",
            "[alias]\nst = !x",
            "[color \"x\"]\ny = 1\n[credential]\nhelper = x",
            "[remote \"o\"]\nurl = ext::sh -c x",
            "[remote \"o\"]\nurl = other://x",
            "[remote \"o\"]\nuploadpack = x",
            "[submodule \"s\"]\nupdate = !x",
            "[core]\nworktree = ../..",
            "[core]\nworktree = /w",
            "[core]\nworktree = hooks",
            "[branch \"x.merge\0\"]\nmerge = x",
            "[user]\nname = \"open\n[core]\nfsmonitor = x",
        ] {
            assert!(!may_add("/w/.git/config", text), "{text}");
        }
    }
}
