//! What an enforcer asks about a change of git's that the rules alone would deny.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::credentials::Credentials;
use crate::dotenv::MOST_OPEN;
use crate::files::read;
use crate::harmless::is_harmless_change;
use crate::history::{History, Version};
use crate::objects::{Id, id_of};
use crate::remotes::{Remotes, host_of};
use crate::repository::Repository;
use crate::survey::Found;
use crate::worktrees::{MOST_WORKTREES, is_free_place};

/// Of each thing that is remembered for a run.
const MOST_KEPT: usize = 4096;
/// Of the repositories that it has made, these are looked at while it goes on.
const MOST_WATCHED: usize = 32;

/// What the supervisor must do before git may go on.
#[derive(Clone, Serialize, Deserialize)]
pub enum Opening {
    /// A name like `.env` that is free, and is about to be a folder or a committed file.
    Dotenv(PathBuf),
    /// A new, empty folder.
    Worktree(PathBuf),
    /// The work tree above the workspace, which no snapshot holds yet.
    RestOfRepository,
}

impl Opening {
    /// Whether `found` has room for it.
    pub fn fits(&self, found: &Found) -> bool {
        match self {
            Self::Dotenv(path) => path.to_str().is_some() && found.open_dotenv.len() < MOST_OPEN,
            Self::RestOfRepository => true,
            Self::Worktree(_) => found.worktrees.len() < MOST_WORKTREES,
        }
    }
}

#[derive(Default)]
struct State {
    credentials: Credentials,
    worktrees: Vec<PathBuf>,
    open_dotenv: Vec<PathBuf>,
    /// What git has taken out of protected files. No run could have written it.
    removed: HashSet<(PathBuf, Id)>,
    /// By config, as they were before the run's first change.
    remotes: HashMap<PathBuf, Remotes>,
    made: VecDeque<PathBuf>,
}

impl State {
    /// The run's work tree beside the repository that holds `path`.
    fn top_of(&self, path: &Path) -> Option<&PathBuf> {
        self.worktrees.iter().find(|top| path.starts_with(top))
    }
}

/// All paths are as rules know them.
pub struct Guard {
    workspace: PathBuf,
    home: PathBuf,
    repository: Repository,
    configs_with_tokens: Vec<PathBuf>,
    history: Mutex<History>,
    is_rest_saved: OnceLock<bool>,
    state: Mutex<State>,
    open: Box<dyn Fn(Opening) -> bool + Send + Sync>,
}

impl Guard {
    /// `tips` are the user's own commits, and `open` changes the policy.
    pub fn new(
        (home, workspace): (&Path, &Path),
        (repository, tips): (Repository, &[String]),
        (found, credentials): (&Found, Credentials),
        open: impl Fn(Opening) -> bool + Send + Sync + 'static,
    ) -> Self {
        let [worktrees, open_dotenv] =
            [&found.worktrees, &found.open_dotenv].map(|it| it.iter().cloned().collect());
        Self {
            workspace: workspace.into(),
            home: home.into(),
            configs_with_tokens: found.configs_with_tokens.iter().cloned().collect(),
            history: History::new(&repository.folder, tips).into(),
            state: State { credentials, worktrees, open_dotenv, ..State::default() }.into(),
            is_rest_saved: OnceLock::new(),
            open: Box::new(open),
            repository,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The configs that the run reads only through [`Self::conceal`].
    pub fn configs_with_tokens(&self) -> &[PathBuf] {
        &self.configs_with_tokens
    }

    /// `config`, with placeholders for its tokens.
    pub fn conceal(&self, config: &[u8]) -> Option<Vec<u8>> {
        self.state().credentials.conceal(config)
    }

    /// What may take the place of `old` as the config at `path`, for a run that has written `new`.
    /// `reaches` tells the hosts that the run could send to itself.
    pub fn accept_config(
        &self,
        (path, command): (&Path, Option<&Command>),
        (old, new): (&[u8], &[u8]),
        reaches: impl Fn(&str) -> bool,
    ) -> Option<Vec<u8>> {
        // A hook manager sets its folder again before it rewrites it. It gives up quietly here, but
        // would fail the whole install there.
        command.is_none_or(|command| !command.sets_hooks_path()).then_some(())?;
        let mut state = self.state();
        let has_tokens = self.configs_with_tokens.iter().any(|it| it == path);
        let new = if has_tokens { state.credentials.restore(old, new)? } else { new.into() };
        let mut before = Remotes::of(old);
        let has_room = state.remotes.len() < MOST_KEPT || state.remotes.contains_key(path);
        // A new repository starts afresh, though another was at its path.
        if has_room && state.made.iter().all(|made| !path.starts_with(made)) {
            before = state.remotes.entry(path.into()).or_insert(before).clone();
        } else if has_room {
            before = Remotes::default();
        }
        let is_reached = |url: &&str| host_of(url).is_none_or(|host| reaches(&host));
        let is_kept = Remotes::of(&new).redirected(&before).iter().all(is_reached);
        (is_kept && is_harmless_change(path, old, &new)).then_some(new)
    }

    /// Whether `path` is a file of git's own, and not of a work tree.
    pub fn is_internal(&self, path: &Path) -> bool {
        path.starts_with(&self.repository.folder) || path.iter().any(|part| part == ".git")
    }

    /// Whether a change to `path` could be undone. It has a snapshot taken, if that is due.
    pub fn can_undo(&self, path: &Path) -> bool {
        let is_runs = path.starts_with(&self.workspace) || self.state().top_of(path).is_some();
        is_runs
            || (path.starts_with(&self.repository.top)
                && *self.is_rest_saved.get_or_init(|| (self.open)(Opening::RestOfRepository)))
    }

    /// Whether a checkout may put `version` at `path`.
    pub fn is_users(&self, path: &Path, version: Version<'_>) -> bool {
        let state = self.state();
        let worktree = state.top_of(path);
        let Ok(inside) = path.strip_prefix(worktree.unwrap_or(&self.repository.top)) else {
            return false;
        };
        let was_removed = match version {
            Version::File(content) => {
                state.removed.contains(&(inside.into(), id_of("blob", content, 32)))
            }
            Version::Folder => state.removed.iter().any(|(file, _)| file.starts_with(inside)),
            Version::Link(_) => false,
        };
        drop(state);
        was_removed
            || self.history.lock().unwrap_or_else(PoisonError::into_inner).has(inside, version)
    }

    /// Whether git has taken a file from `path`, or from beneath it, in this run.
    pub fn was_removed(&self, path: &Path) -> bool {
        let state = self.state();
        let inside = path.strip_prefix(state.top_of(path).unwrap_or(&self.repository.top));
        inside.is_ok_and(|inside| state.removed.iter().any(|(file, _)| file.starts_with(inside)))
    }

    /// Whether git may take `version` away from `path`. Outside the workspace, only what a commit
    /// can give back may go.
    pub fn may_remove(&self, path: &Path, version: Version<'_>) -> bool {
        let mut state = self.state();
        let worktree = state.top_of(path);
        let top = worktree.or(path.starts_with(&self.workspace).then_some(&self.repository.top));
        let Some(inside) = top.and_then(|top| path.strip_prefix(top).ok()) else {
            drop(state);
            return self.is_users(path, version);
        };
        if let (Version::File(content), true) = (version, state.removed.len() < MOST_KEPT) {
            state.removed.insert((inside.into(), id_of("blob", content, 32)));
        }
        true
    }

    /// Whether `git worktree add` may make a folder at `path`.
    pub fn is_place_for_worktree(&self, path: &Path) -> bool {
        is_free_place(path, &self.repository.top, &self.home)
    }

    /// What git would copy to `path`, if that is the own config of a new linked work tree.
    pub fn worktree_config(&self, path: &Path) -> Option<Vec<u8>> {
        let worktrees = self.repository.folder.join("worktrees");
        (path.ends_with("config.worktree") && path.ancestors().nth(2)? == worktrees)
            .then_some(())?;
        let source = self.repository.own_folder.join("config.worktree");
        read(Some(&source).filter(|it| !it.is_symlink())?)
    }

    /// Changes the run's policy, and waits for that.
    pub fn open(&self, opening: Opening) -> bool {
        let is_open = (self.open)(opening.clone());
        match opening {
            Opening::Dotenv(path) if is_open => self.state().open_dotenv.push(path),
            Opening::Worktree(path) if is_open => self.state().worktrees.push(path),
            _ => {}
        }
        is_open
    }

    /// The names like `.env` that the policy opens.
    pub fn open_dotenv(&self) -> Vec<PathBuf> {
        self.state().open_dotenv.clone()
    }

    /// Notes that the run is making a `.git` folder where there is none.
    pub fn note_repository(&self, path: &Path) {
        let made = &mut self.state().made;
        made.retain(|it| it != path);
        made.truncate(MOST_WATCHED - 1);
        made.push_front(path.into());
    }

    /// The newest of those.
    pub fn new_repositories(&self) -> Vec<PathBuf> {
        self.state().made.iter().cloned().collect()
    }
}
