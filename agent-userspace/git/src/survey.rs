//! Finds the repositories in a workspace, and the files and places that their settings point to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};
use serde::{Deserialize, Serialize};

use crate::credentials;
use crate::dotenv::{self, MOST_OPEN, is_dotenv};
use crate::files::{is_repository, list, name, read, target};
use crate::remotes::Remotes;
use crate::repository::Repository;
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

/// What a run is given because of what was there at its start. All are real paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Folders and committed files with a name like `.env`.
    pub open_dotenv: BTreeSet<PathBuf>,
    /// One that is about to join them. Nothing may be put there meanwhile.
    pub opening_dotenv: Option<PathBuf>,
    /// Those that were open until somebody else changed them. Nothing may be put there either, since
    /// they may be open still to that other run.
    pub closed_dotenv: BTreeSet<PathBuf>,
    /// What the user's settings send git to read or run.
    pub places: BTreeSet<PathBuf>,
    pub configs_with_tokens: BTreeSet<PathBuf>,
    /// Those that the workspace's runs have made beside it.
    pub worktrees: BTreeSet<PathBuf>,
    /// Whether a survey is to add nothing to `open_dotenv`.
    pub has_all_dotenv: bool,
    /// The same for all of it. Once a run has begun, it could have arranged what a survey finds.
    pub is_complete: bool,
}

/// What a path alone doesn't show to be git's. None of it need exist yet.
#[derive(Clone, Default)]
pub struct Survey {
    /// Programs, and folders of them.
    pub hooks: BTreeSet<PathBuf>,
    pub configs: BTreeSet<PathBuf>,
    pub found: Found,
    /// Each `.git`, with what it holds if it is a file.
    pub(crate) entries: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// By each repository's common folder.
    pub(crate) remotes: BTreeMap<PathBuf, Remotes>,
    /// The folders that git copies a new repository's hooks from.
    pub(crate) templates: BTreeSet<PathBuf>,
}

/// What a walk has met.
#[derive(Default)]
struct Met {
    /// Each repository's own folder, and the one that its hooks run in.
    repositories: Vec<(PathBuf, PathBuf)>,
    dotenv: Vec<(PathBuf, bool)>,
}

impl Survey {
    /// Looks above, in and beneath each of `roots`, but not among installed packages and build output.
    pub fn take(
        (roots, own): (&[PathBuf], &Repository),
        (home, variables): (&Path, &Variables),
        found: Found,
    ) -> Self {
        let mut survey = Self { found, ..Self::default() };
        survey.templates.extend(user::variable(variables, "GIT_TEMPLATE_DIR").map(Path::to_owned));
        let shared = Settings::of(&user::configs(home, variables), home);
        // A repository that the run makes at the top gets the user's settings too.
        for root in roots {
            survey.add_named(&shared, root, home);
        }
        let met = survey.walk(roots);
        let worktrees =
            survey.found.worktrees.clone().into_iter().map(|it| (own.folder.clone(), it));
        for (folder, tree) in met.repositories.iter().cloned().chain(worktrees) {
            survey.add_repository((&folder, &tree), shared.clone(), home);
        }
        if !survey.found.has_all_dotenv {
            survey.find_dotenv(&met, (roots, own));
        }
        if !survey.found.is_complete {
            survey.follow_settings((roots, own), (home, variables));
        }
        let found = &mut survey.found;
        (found.has_all_dotenv, found.is_complete) = (true, true);
        // Cedar can't name the others.
        for paths in [&mut found.open_dotenv, &mut found.places, &mut found.configs_with_tokens] {
            paths.retain(|path| path.to_str().is_some());
        }
        survey
    }

    fn walk(&mut self, roots: &[PathBuf]) -> Met {
        let kinds = [Fact::Packages, Fact::Generated, Fact::Outputs];
        let skipped: BTreeSet<_> =
            kinds.iter().flat_map(|kind| Catalog::get().all(*kind)).map(|it| it.text()).collect();
        let above = roots.iter().flat_map(|root| root.ancestors()).map(|it| it.join(".git"));
        let mut entries: BTreeSet<_> = above.filter(|entry| entry.exists()).collect();
        let (mut met, mut pending) = (Met::default(), roots.to_vec());
        while let Some(folder) = pending.pop() {
            let inside = list(&folder).unwrap_or_default();
            if is_repository(&inside) {
                met.repositories.push((folder.clone(), folder));
                continue;
            }
            for (path, kind) in inside {
                match name(&path) {
                    ".git" => _ = entries.insert(path),
                    name if is_dotenv(name.as_bytes()) => {
                        // A virtual environment holds only packages.
                        let is_searched = kind.is_dir() && !path.join("pyvenv.cfg").exists();
                        pending.extend(is_searched.then(|| path.clone()));
                        met.dotenv.push((path, kind.is_dir()));
                    }
                    name if kind.is_dir() && !skipped.contains(name) => pending.push(path),
                    _ => {}
                }
            }
        }
        for entry in entries {
            let folder = target(&entry, "gitdir:").or_else(|| entry.canonicalize().ok());
            met.repositories.extend(folder.zip(entry.parent().map(Path::to_owned)));
            self.entries.insert(entry.clone(), read(&entry));
        }
        met
    }

    fn add_repository(&mut self, (folder, tree): (&Path, &Path), mut named: Settings, home: &Path) {
        let common = target(&folder.join("commondir"), "").unwrap_or_else(|| folder.into());
        let is_evident = common.iter().any(|part| part == ".git");
        for config in [common.join("config"), folder.join("config.worktree")] {
            named.add(&config, home, 0);
            self.configs.extend((!is_evident || config.is_symlink()).then_some(config));
        }
        let hooks = common.join("hooks");
        self.hooks.extend((!is_evident || hooks.is_symlink()).then_some(hooks));
        self.add_named(&named, tree, home);
        let remotes = Remotes::of(&read(&common.join("config")).unwrap_or_default());
        self.remotes.insert(common, remotes);
    }

    fn add_named(&mut self, named: &Settings, tree: &Path, home: &Path) {
        self.configs.extend(named.includes.iter().cloned());
        for entry in named.entries.iter().filter(|entry| !entry.value.is_empty()) {
            let place = || tree.join(user::place(entry, home));
            match &entry.name[..] {
                b"core.hookspath" | b"init.templatedir" => {
                    self.templates.extend(entry.name.starts_with(b"init").then(place));
                    if place().canonicalize().is_ok_and(|real| tree.starts_with(real)) {
                        self.hooks.extend(HOOKS.map(|hook| place().join(hook)));
                    } else {
                        // The hooks in husky's folder run the scripts beside it.
                        let husky = place()
                            .parent()
                            .map(Path::to_owned)
                            .filter(|it| it.ends_with(".husky"));
                        self.hooks.insert(husky.unwrap_or_else(place));
                    }
                }
                b"core.fsmonitor" if entry.value.contains(&b'/') => _ = self.hooks.insert(place()),
                _ => {}
            }
        }
    }

    fn find_dotenv(&mut self, met: &Met, (roots, own): (&[PathBuf], &Repository)) {
        let is_walked = |tree: &Path| roots.iter().any(|root| tree.starts_with(root));
        let has_file = |tree: &Path| {
            met.dotenv.iter().any(|(it, is_folder)| !is_folder && it.starts_with(tree))
        };
        // Reading an index takes time, and most have none.
        let nested =
            met.repositories.iter().filter(|(_, tree)| *tree != own.top && is_walked(tree));
        let nested = nested.map(|(folder, tree)| (folder, tree));
        let trees = nested
            .chain([(&own.own_folder, &own.top)])
            .filter(|(_, tree)| !is_walked(tree) || has_file(tree));
        let committed = trees.flat_map(|(folder, tree)| dotenv::committed(folder, tree));
        let folders =
            met.dotenv.iter().filter(|(_, is_folder)| *is_folder).map(|(it, _)| it.clone());
        let is_closed = |path: &PathBuf| !dotenv::EXAMPLES.contains(&name(path));
        self.found.open_dotenv.extend(committed.chain(folders).filter(is_closed).take(MOST_OPEN));
    }

    fn follow_settings(
        &mut self,
        (roots, own): (&[PathBuf], &Repository),
        (home, variables): (&Path, &Variables),
    ) {
        let [mut configs, places] = user::named_places((&own.folder, roots), home, variables);
        // The private home has copies of these where it must.
        if user::variable(variables, "GIT_CONFIG_GLOBAL").is_none() {
            let usual = [home.join(".gitconfig"), home.join(".config/git/config")];
            let included =
                Settings::of(&usual, home).includes.into_iter().filter(|it| it.starts_with(home));
            let copied = Vec::from_iter(
                usual.into_iter().chain(included).filter_map(|it| it.canonicalize().ok()),
            );
            configs.retain(|config| !copied.contains(config));
        }
        let is_system = |path: &PathBuf| path.starts_with("/etc") || path.starts_with("/usr");
        self.found.places.extend(configs.iter().cloned().chain(places).filter(|it| !is_system(it)));

        let mut pending = Vec::from_iter(self.remotes.keys().cloned());
        while let Some(folder) = pending.pop() {
            let is_module = folder.join("HEAD").exists();
            let inside = list(&if is_module { folder.join("modules") } else { folder.clone() });
            pending.extend(
                inside.into_iter().flatten().filter(|(_, kind)| kind.is_dir()).map(|it| it.0),
            );
            configs.extend(["config", "config.worktree"].map(|name| folder.join(name)));
        }
        let in_roots =
            self.configs.iter().filter(|it| roots.iter().any(|root| it.starts_with(root)));
        let real = configs.iter().chain(in_roots).filter_map(|config| config.canonicalize().ok());
        let with_tokens = real.filter(|it| read(it).is_some_and(|it| credentials::holds_one(&it)));
        self.found.configs_with_tokens = with_tokens.collect();
    }
}
