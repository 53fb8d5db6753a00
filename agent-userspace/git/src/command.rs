//! What a git process has been asked to do.
//!
//! A process can claim anything here. It only decides whether cerco looks closer at its calls.

use std::path::Path;

use crate::files::as_path;

/// Those that write a work tree from commits, and end by renaming a new index into place.
#[rustfmt::skip]
const CHECKING_OUT: [&str; 14] = [
    "bisect", "checkout", "cherry-pick", "clone", "merge", "pull", "read-tree", "rebase", "reset",
    "restore", "revert", "sparse-checkout", "stash", "switch",
];

/// A git process's subcommand, and what follows it.
pub struct Command {
    name: String,
    arguments: Vec<Vec<u8>>,
}

impl Command {
    /// From `/proc/PID/cmdline`.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut words = line.split(|byte| *byte == 0);
        let program = as_path(words.next()?).file_name()?.as_encoded_bytes();
        let mut name = program.strip_prefix(b"git-");
        while name.is_none() {
            match words.next()? {
                b"-C" | b"-c" | b"--git-dir" | b"--work-tree" | b"--namespace" => _ = words.next(),
                word => name = Some(word).filter(|word| !word.starts_with(b"-")),
            }
        }
        Some(Self {
            name: String::from_utf8_lossy(name?).into(),
            arguments: words.map(Vec::from).collect(),
        })
    }

    /// Whether it writes files as commits have them.
    pub fn checks_out(&self) -> bool {
        CHECKING_OUT.contains(&&*self.name) || self.is_helper()
    }

    /// Whether it is what `git stash` starts to put untracked files back. That writes no index.
    pub fn restores_untracked(&self) -> bool {
        self.name == "checkout-index"
    }

    /// Whether it writes files for the git that started it, which then writes the index.
    pub fn is_helper(&self) -> bool {
        self.restores_untracked() || self.name == "checkout--worker"
    }

    /// Whether it removes files from a work tree.
    pub fn removes(&self) -> bool {
        self.checks_out() || ["clean", "rm", "worktree"].contains(&&*self.name)
    }

    /// Whether it is `git worktree add`.
    pub fn adds_worktree(&self) -> bool {
        self.name == "worktree" && self.arguments.first().is_some_and(|it| it == b"add")
    }

    /// Whether an argument ends in the same name as `path`.
    pub fn names(&self, path: &Path) -> bool {
        self.arguments.iter().any(|word| as_path(word).file_name() == path.file_name())
    }

    pub(crate) fn sets_hooks_path(&self) -> bool {
        self.arguments.iter().any(|word| word.eq_ignore_ascii_case(b"core.hookspath"))
    }
}
