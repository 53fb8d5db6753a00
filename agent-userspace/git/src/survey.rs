//! Finds the repositories in a workspace, and the hooks and configs that their settings point to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};

use crate::files::{list, name, read, target};
use crate::user::{self, Settings, Variables};

/// The names of the hooks that git runs.
#[rustfmt::skip]
pub const HOOKS: [&str; 28] = [
    "applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-changelist", "p4-post-changelist",
    "p4-pre-submit", "p4-prepare-changelist", "post-applypatch", "post-checkout", "post-commit",
    "post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update",
    "pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase",
    "pre-receive", "prepare-commit-msg", "proc-receive", "push-to-checkout", "reference-transaction",
    "sendemail-validate", "update",
];

/// What a path alone doesn't show to be git's. None of it need exist yet.
#[derive(Clone, Default)]
pub struct Survey {
    /// Programs, and folders of them.
    pub hooks: BTreeSet<PathBuf>,
    pub configs: BTreeSet<PathBuf>,
    /// Each `.git`, with what it holds if it is a file.
    pub(crate) entries: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

/// A repository's own folder, and the one that its hooks run in.
struct Repository {
    folder: PathBuf,
    tree: PathBuf,
}

impl Survey {
    /// Looks above, in and beneath each of `roots`, but not among installed packages and build output.
    pub fn take(roots: &[PathBuf], home: &Path, variables: &Variables) -> Self {
        let mut survey = Self::default();
        let shared = Settings::of(&user::configs(home, variables), home);
        // A repository that the run makes at the top gets the user's settings too.
        for root in roots {
            survey.add_named(&shared, root, home);
        }
        for repository in survey.find(roots) {
            survey.add_repository(&repository, shared.clone(), home);
        }
        survey
    }

    fn find(&mut self, roots: &[PathBuf]) -> Vec<Repository> {
        let kinds = [Fact::Packages, Fact::Generated, Fact::Outputs];
        let skipped: BTreeSet<_> =
            kinds.iter().flat_map(|kind| Catalog::get().all(*kind)).map(|it| it.text()).collect();
        let above = roots.iter().flat_map(|root| root.ancestors()).map(|it| it.join(".git"));
        let mut entries: BTreeSet<_> = above.filter(|entry| entry.exists()).collect();
        let (mut found, mut pending) = (Vec::new(), roots.to_vec());
        while let Some(folder) = pending.pop() {
            let inside = list(&folder).unwrap_or_default();
            let has = |wanted: &&str| inside.iter().any(|(path, _)| name(path) == *wanted);
            if ["HEAD", "objects", "refs"].iter().all(has) {
                found.push(Repository { tree: folder.clone(), folder });
                continue;
            }
            for (path, kind) in inside {
                match name(&path) {
                    ".git" => _ = entries.insert(path),
                    name if kind.is_dir() && !skipped.contains(name) => pending.push(path),
                    _ => {}
                }
            }
        }
        for entry in entries {
            let folder = target(&entry, "gitdir:").or_else(|| entry.canonicalize().ok());
            found
                .extend(folder.map(|folder| Repository { folder, tree: entry.with_file_name("") }));
            self.entries.insert(entry.clone(), read(&entry));
        }
        found
    }

    fn add_repository(&mut self, repository: &Repository, mut named: Settings, home: &Path) {
        let Repository { folder, tree } = repository;
        let common = target(&folder.join("commondir"), "").unwrap_or_else(|| folder.clone());
        let is_evident = common.iter().any(|part| part == ".git");
        for config in [common.join("config"), folder.join("config.worktree")] {
            named.add(&config, home, 0);
            self.configs.extend((!is_evident || config.is_symlink()).then_some(config));
        }
        let hooks = common.join("hooks");
        self.hooks.extend((!is_evident || hooks.is_symlink()).then_some(hooks));
        self.add_named(&named, tree, home);
    }

    fn add_named(&mut self, named: &Settings, tree: &Path, home: &Path) {
        self.configs.extend(named.includes.iter().cloned());
        for (entry, _) in named.entries.iter().filter(|(entry, _)| !entry.value.is_empty()) {
            let place = || tree.join(user::place(entry, home));
            match &entry.name[..] {
                b"core.hookspath" | b"init.templatedir" => {
                    if place().canonicalize().is_ok_and(|real| tree.starts_with(real)) {
                        self.hooks.extend(HOOKS.map(|hook| place().join(hook)));
                    } else {
                        self.hooks.insert(place());
                    }
                }
                b"core.fsmonitor" if entry.value.contains(&b'/') => _ = self.hooks.insert(place()),
                _ => {}
            }
        }
    }
}
