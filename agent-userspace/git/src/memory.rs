//! What cerco remembers of a repository between runs, in `~/.cerco/git`, which no run reaches.
//!
//! A run can move any ref. So a ref vouches for its commits only if it got its value while no run
//! was in the repository.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::name;
use crate::objects::{id_of, to_hex};
use crate::refs::{self, Tips};
use crate::repository::Repository;
use crate::survey::Found;
use crate::{dotenv, worktrees};

#[derive(Default, Serialize, Deserialize)]
struct OfRepository {
    /// The last value that the user gave to each ref.
    users: Tips,
    /// The present values that runs may have given.
    runs: Tips,
    /// Whether a run is there, was killed there, or left refs that couldn't all be read.
    is_in_use: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct OfWorkspace {
    worktrees: BTreeSet<PathBuf>,
    /// What is open to the runs in progress. They all get the same, or one could move a secret to a
    /// name that another may read.
    open_dotenv: BTreeSet<PathBuf>,
    /// Those of them that one of these runs has seen somebody else change.
    closed_dotenv: BTreeSet<PathBuf>,
    /// Committed files that a run has edited, as it left them.
    edited_dotenv: BTreeMap<PathBuf, String>,
}

/// A folder with a file of JSON. Each run that uses it holds a shared lock on `runs`.
struct Record {
    folder: PathBuf,
    runs: File,
}

/// Runs look at a record one at a time.
struct Turn(File);

impl Drop for Turn {
    /// A forked process may have the file open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Record {
    fn open(home: &Path, kind: &str, place: &Path) -> io::Result<Self> {
        let id = id_of(kind, place.as_os_str().as_encoded_bytes(), 32);
        let folder = home.join(".cerco/git").join(to_hex(&id[..12]));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        Ok(Self { runs: File::create(folder.join("runs"))?, folder })
    }

    /// Also gives what it holds, and whether no other run uses it.
    fn take_turn<T: Default + DeserializeOwned>(&self) -> io::Result<(Turn, T, bool)> {
        let turn = Turn(File::open(&self.folder)?);
        turn.0.lock()?;
        let is_alone = self.runs.try_lock().is_ok();
        self.runs.lock_shared()?;
        let text = fs::read(self.folder.join("state.json")).unwrap_or_default();
        Ok((turn, serde_json::from_slice(&text).unwrap_or_default(), is_alone))
    }

    fn save(&self, _: &Turn, state: &impl Serialize) -> io::Result<()> {
        let draft = self.folder.join("draft");
        fs::write(&draft, serde_json::to_vec(state)?)?;
        fs::rename(draft, self.folder.join("state.json"))
    }
}

impl OfRepository {
    fn update(&mut self, now: Tips) {
        let known = BTreeSet::from_iter(self.users.values().cloned());
        // A run that has deleted a branch may want it back.
        if !self.is_in_use {
            self.users.retain(|name, _| now.contains_key(name));
        }
        let is_runs = |(name, id): &(String, String)| {
            !known.contains(id) && (self.is_in_use || self.runs.get(name) == Some(id))
        };
        let (runs, users): (Tips, Tips) = now.into_iter().partition(is_runs);
        self.users.extend(users);
        self.runs = runs;
    }
}

/// One run's hold on the records of its repository and its workspace. Dropping it saves them.
pub struct Memory {
    repository: Repository,
    of_repository: Record,
    /// None for a dry run, whose files are its own.
    of_workspace: Option<Record>,
    /// The ids of the commits that the user's own refs point to.
    pub tips: Vec<String>,
    /// Held by a workspace's only run, until others can be told what is open.
    first: Option<(Turn, OfWorkspace)>,
}

impl Memory {
    /// Notes that a run starts, and adds to `found` what earlier ones have left to it.
    pub fn open(
        (home, workspace): (&Path, &Path),
        (repository, is_dry): (&Repository, bool),
        found: &mut Found,
    ) -> io::Result<Self> {
        let of_repository = Record::open(home, "repository", &repository.folder)?;
        let (turn, mut refs, _) = of_repository.take_turn::<OfRepository>()?;
        refs.update(refs::tips(&repository.folder).0);
        refs.is_in_use = true;
        of_repository.save(&turn, &refs)?;
        drop(turn);
        let (stores, tips): (Vec<_>, _) =
            refs.users.into_values().partition(|it| it.starts_with('/'));
        found.places.extend(stores.into_iter().map(PathBuf::from));

        let of_workspace = Record::open(home, "workspace", workspace)?;
        let (turn, mut state, is_alone) = of_workspace.take_turn::<OfWorkspace>()?;
        let is_linked = |tree: &PathBuf| worktrees::is_linked(tree, &repository.folder);
        found.worktrees.extend(state.worktrees.iter().filter(|it| is_linked(it)).cloned());
        state.edited_dotenv.retain(|path, left| dotenv::fingerprint(path).as_ref() == Some(left));
        if is_alone || is_dry {
            state.open_dotenv = state.edited_dotenv.keys().cloned().collect();
            state.closed_dotenv.clear();
        }
        found.open_dotenv = &state.open_dotenv - &state.closed_dotenv;
        (found.closed_dotenv, found.has_all_dotenv) =
            (state.closed_dotenv.clone(), !is_alone && !is_dry);
        let repository = repository.clone();
        if is_dry {
            of_workspace.runs.unlock()?;
            return Ok(Self { repository, of_repository, of_workspace: None, tips, first: None });
        }
        of_workspace.save(&turn, &state)?;
        let first = is_alone.then_some((turn, state));
        Ok(Self { repository, of_repository, of_workspace: Some(of_workspace), tips, first })
    }

    /// Saves what the run's first policy opens.
    pub fn share(&mut self, found: &Found) -> io::Result<()> {
        let (Some((turn, mut state)), Some(record)) = (self.first.take(), &self.of_workspace)
        else {
            return Ok(());
        };
        state.open_dotenv.clone_from(&found.open_dotenv);
        record.save(&turn, &state)
    }

    /// `change` is also told whether no other run has the workspace's files.
    fn change<T>(&self, change: impl FnOnce(&mut OfWorkspace, bool) -> T) -> io::Result<T> {
        let Some(record) = &self.of_workspace else {
            return Ok(change(&mut OfWorkspace::default(), true));
        };
        let (turn, mut state, is_alone) = record.take_turn()?;
        let result = change(&mut state, is_alone);
        record.save(&turn, &state).map(|()| result)
    }

    /// Whether no other run has the workspace's files.
    pub fn is_alone(&self) -> bool {
        self.change(|_, is_alone| is_alone).unwrap_or(false)
    }

    /// Notes a name like `.env` as open, if nothing is there and no other run could put anything there.
    pub fn add_dotenv(&self, path: &Path) -> io::Result<bool> {
        self.change(|state, is_alone| {
            let is_free =
                path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
            state.open_dotenv.extend((is_alone && is_free).then(|| path.into()));
            is_alone && is_free
        })
    }

    /// Notes that an open file has something new in it, which this run didn't put there. False if
    /// that is what git's index has.
    pub fn close_dotenv(&self, path: &Path) -> bool {
        let Repository { own_folder, top, .. } = &self.repository;
        let may_be_secret = !dotenv::committed(own_folder, top).iter().any(|it| it == path);
        if may_be_secret {
            let _ = self.change(|state, _| state.closed_dotenv.insert(path.into()));
        }
        may_be_secret
    }

    /// Notes a work tree that the run is making, for later runs to have too.
    pub fn add_worktree(&self, path: &Path) -> io::Result<()> {
        self.change(|state, _| _ = state.worktrees.insert(path.into()))
    }

    fn close(&mut self) -> io::Result<()> {
        self.first = None;
        let (turn, mut refs, is_alone) = self.of_repository.take_turn::<OfRepository>()?;
        let (tips, is_whole) = refs::tips(&self.repository.folder);
        refs.update(tips);
        refs.is_in_use = !is_alone || !is_whole;
        self.of_repository.save(&turn, &refs)?;
        self.of_repository.runs.unlock()?;
        drop(turn);

        self.change(|state, is_alone| {
            // People put their own keys in these, perhaps while a run is going.
            let is_personal =
                |path: &&PathBuf| name(path) == ".env" || name(path).ends_with(".local");
            let open = state
                .open_dotenv
                .difference(&state.closed_dotenv)
                .filter(|path| !is_personal(path));
            state.edited_dotenv =
                open.filter_map(|it| Some((it.clone(), dotenv::fingerprint(it)?))).collect();
            state
                .worktrees
                .retain(|tree| !is_alone || worktrees::is_linked(tree, &self.repository.folder));
        })?;
        self.of_workspace.iter().try_for_each(|record| record.runs.unlock())
    }
}

impl Drop for Memory {
    /// If it fails, the next run takes this one for killed, and trusts less.
    fn drop(&mut self) {
        let _ = self.close();
    }
}
