//! The snapshots of a run in progress.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cerco_linux::time::now;
use cerco_policy::{HostMounts, Policy, Setting};

use super::checkpoint::{Scanner, add_checkpoint, note_rebuilt};
use super::watch::Watcher;
use super::{Evidence, roots};
use crate::access::Top;
use crate::fork::Fork;
use crate::item::Place;
use crate::record::{Checkpoint, Record, Root};
use crate::snapshot::Progress;
use crate::store::{Lock, Store};
use crate::work::Work;

/// How long work in the background waits, so that the command's start needn't share a core with it.
const HEAD_START: Duration = Duration::from_millis(100);
/// How long nothing must change for a checkpoint to be taken.
const QUIET: Duration = Duration::from_secs(2);
/// How often one is tried where changes can't be watched.
const BLIND: Duration = Duration::from_secs(15);
/// Checkpoints take no more than one part in this many of a run's time.
const SHARE_OF_TIME: u32 = 20;
const MOST_CHECKPOINTS: usize = 2000;
/// What a rule can name.
const MOST_UNSAVED: usize = 500;

/// What to save, and for which run.
pub struct Options<'a> {
    pub store: &'a Path,
    pub id: &'a str,
    pub name: Option<String>,
    pub limit: u64,
    /// Whether the run can change what the policy forbids.
    pub audit: bool,
    pub progress: Progress<'a>,
}

pub struct Session {
    shared: Arc<Shared>,
    /// Takes checkpoints until the sender is dropped.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    has_started: bool,
    _claim: Lock,
}

/// Takes a session's checkpoints from another thread.
#[derive(Clone)]
pub struct Checkpoints(Arc<Shared>);

impl Checkpoints {
    /// Takes one with this name, or with none if anything has changed. The agent sets these off, so
    /// they stop where those that cerco takes by itself do.
    pub fn take(&self, name: Option<String>) -> Result<()> {
        if self.0.watcher.has_gone_quiet(Duration::ZERO) || name.is_some() {
            self.0.checkpoint(name, false)?;
        }
        Ok(())
    }
}

struct Shared {
    store: Store,
    watcher: Arc<Watcher>,
    state: Mutex<State>,
}

struct State {
    record: Record,
    limit: u64,
    /// What the first snapshots hold, and what later ones have added.
    held: u64,
    added: u64,
    is_watched: bool,
    unsaved: Vec<PathBuf>,
    /// For a dry run whose first snapshot is yet to be taken, the files as the host has them.
    beneath: Option<Top>,
}

impl Session {
    /// Saves all that `policy` lets the run change. Gives what it couldn't, which the run must be
    /// kept from changing.
    pub fn begin(
        options: &Options<'_>,
        policy: &Policy,
        setting: &Setting,
    ) -> Result<(Self, Vec<PathBuf>)> {
        let store = Store::open(options.store)?;
        let (claim, mut record) = (store.claim(options.id)?, Record::new(options.id, setting)?);
        record.name.clone_from(&options.name);
        record.checkpoints.push(Checkpoint::start());
        let session = Self::new(store, claim, record, options.limit, None)?;
        let unsaved = session.cover((policy, &[]), options.audit, options.progress)?;
        Ok((session, unsaved))
    }

    /// The same for a dry run. Nothing of the user's is at risk, so the run needn't wait.
    pub fn begin_dry(fork: Fork, options: &Options<'_>) -> Result<Self> {
        let Fork { store, claim, mut record, beneath, .. } = fork;
        record.name.clone_from(&options.name);
        store.write_record(&record)?;
        let sources = Vec::from_iter(record.roots.iter().map(|root| root.source.0.clone()));
        let session = Self::new(store, claim, record, options.limit, Some(beneath))?;
        sources.into_iter().for_each(|it| session.shared.watcher.add_root(it.clone(), vec![it]));
        Ok(session)
    }

    fn new(
        store: Store,
        claim: Lock,
        record: Record,
        limit: u64,
        beneath: Option<Top>,
    ) -> Result<Self> {
        let log = store.record_folder(&record.id).join("notices");
        let watcher = Watcher::start(&log, record.skipped.clone())?;
        let state = State {
            record,
            limit,
            held: 0,
            added: 0,
            is_watched: true,
            unsaved: Vec::new(),
            beneath,
        };
        Ok(Self {
            shared: Arc::new(Shared { store, watcher, state: state.into() }),
            thread: None,
            has_started: false,
            _claim: claim,
        })
    }

    /// Saves the places that `policy` opens, and `more`, unless they are saved. Gives all that it couldn't
    /// so far. In a dry run that is all such places.
    pub fn cover(
        &self,
        (policy, more): (&Policy, &[&Path]),
        audit: bool,
        progress: Progress<'_>,
    ) -> Result<Vec<PathBuf>> {
        let Shared { store, watcher, .. } = &*self.shared;
        let (mounts, top) = (HostMounts::read()?, Top::open()?);
        let mut state = self.shared.state();
        let State { record, limit, held, unsaved, .. } = &mut *state;
        let own = [&*record.workspace, &*record.repository];
        let always = Vec::from_iter(own.into_iter().filter(|it| audit || policy.may_change_in(it)));
        let mut paths = roots::roots(policy, &[&always, more].concat(), &record.skipped);
        paths.retain(|path| !record.covers(path));
        if record.dry().is_some() {
            return Ok(paths);
        }
        let _held = store.hold()?;
        for path in paths {
            let inner = record.roots.iter().filter(|root| root.path.starts_with(&path));
            let skipped =
                Vec::from_iter(record.skipped.iter().chain(inner.map(|it| &it.path)).cloned());
            let scanner = Scanner {
                store,
                top: &top,
                skipped: &skipped,
                limit: limit.saturating_sub(*held),
                progress,
            };
            let taken = scanner.first(&path, &path)?;
            (*held, record.skipped) = (*held + taken.counted, skipped);
            record.checkpoints.iter_mut().for_each(|it| it.versions.push(taken.version.clone()));
            record.aliases.extend(roots::aliases(&path, &mounts));
            record.roots.push(Root { path: Place(path.clone()), source: Place(path.clone()) });
            note_rebuilt(record, taken.rebuilt);
            watcher.add_root(path, taken.folders);
            unsaved.extend(taken.unsaved.iter().map(|path| mounts.canonical(path)));
        }
        ensure!(
            unsaved.len() <= MOST_UNSAVED,
            "{} files and folders can't be read, such as {}",
            unsaved.len(),
            Place::from(&unsaved[unsaved.len() - 1])
        );
        store.write_record(record).map(|()| unsaved.clone())
    }

    /// From now on, takes a checkpoint whenever the files go quiet. Without this call, dropping the
    /// session leaves no record.
    pub fn follow(&mut self) -> Result<()> {
        let (shared, (stop, stops)) = (Arc::clone(&self.shared), mpsc::channel());
        let thread = std::thread::Builder::new().name("checkpoints".into()).spawn(move || {
            let _ = stops.recv_timeout(HEAD_START);
            let prepared = shared.complete_start().and_then(|()| shared.store.tidy_if_due());
            prepared.unwrap_or_else(|error| log::debug!("in the store of snapshots: {error:#}"));
            let (mut pause, mut last) = (QUIET / 4, Instant::now());
            while stops.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let is_overdue = shared.watcher.has_holes() && last.elapsed() > BLIND;
                pause = QUIET / 4;
                if shared.watcher.has_gone_quiet(QUIET) || is_overdue {
                    last = Instant::now();
                    let taken = shared.checkpoint(None, false);
                    taken.map(drop).unwrap_or_else(|error| log::debug!("no checkpoint: {error:#}"));
                    pause = pause.max(last.elapsed() * SHARE_OF_TIME);
                }
            }
        })?;
        (self.thread, self.has_started) = (Some((stop, thread)), true);
        Ok(())
    }

    /// Takes one now, and gives its number. With no name and no change, that is the last one's.
    pub fn checkpoint(&self, name: Option<String>) -> Result<usize> {
        self.shared.checkpoint(name, true)
    }

    pub fn checkpoints(&self) -> Checkpoints {
        Checkpoints(Arc::clone(&self.shared))
    }

    /// Takes the last one. Call it once the run has no process. `set_aside` are the files that cerco
    /// has renamed since, with their new names.
    pub fn end(&mut self, set_aside: Vec<(PathBuf, PathBuf)>) -> Result<()> {
        let Shared { store, watcher, .. } = &*self.shared;
        watcher.stop();
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
        self.shared.complete_start()?;
        let mut state = self.shared.state();
        let (_held, is_watched) = (store.hold()?, state.is_watched && watcher.catch_up());
        let State { record, limit, .. } = &mut *state;
        record.set_aside =
            set_aside.into_iter().map(|(old, new)| (Place(old), Place(new))).collect();
        // All of a dry run's work must be there to apply.
        add_checkpoint(store, record, if record.dry().is_some() { u64::MAX } else { *limit })?;
        let (is_real, roots) = (record.dry().is_none(), record.roots.clone());
        let last = record.checkpoints.last_mut().context("there is no checkpoint")?;
        (last.is_watched, last.name) = (is_watched, Some("end".into()));
        for (root, version) in roots.iter().zip(&last.versions).filter(|_| is_real) {
            store.set_latest(&root.path, version)?;
        }
        record.has_ended = true;
        store.write_record(record)
    }

    /// What the run changed. Call it after [`Self::end`], once the trace has all of the run.
    pub fn work(&self, evidence: Option<Evidence<'_>>) -> Result<Work<'_>> {
        Work::settle(&self.shared.store, self.shared.state().record.clone(), evidence)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Shared { store, watcher, .. } = &*self.shared;
        watcher.stop();
        if !self.has_started {
            let _ = store.remove(&self.shared.state().record);
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn complete_start(&self) -> Result<()> {
        let mut state = self.state();
        if let Some(top) = state.beneath.clone() {
            let (_held, limit) = (self.store.hold()?, state.limit);
            crate::fork::complete_start(&self.store, &mut state.record, &top, limit)?;
            state.beneath = None;
        }
        Ok(())
    }

    fn checkpoint(&self, name: Option<String>, is_ordered: bool) -> Result<usize> {
        self.complete_start()?;
        let mut state = self.state();
        let State { record, limit, added, is_watched, .. } = &mut *state;
        ensure!(!record.has_ended, "the run has ended");
        let has_room = *added < *limit && record.checkpoints.len() < MOST_CHECKPOINTS;
        ensure!(is_ordered || has_room, "this run has taken all that it may by itself");
        let _held = self.store.hold()?;
        *is_watched &= self.watcher.catch_up();
        let taken = add_checkpoint(&self.store, record, *limit)?;
        *is_watched &= self.watcher.catch_up();
        *added += taken.bytes;
        self.watcher.add(taken.folders);
        let last = record.checkpoints.pop().context("there is no checkpoint")?;
        if taken.has_changes || name.is_some() {
            let is_watched = std::mem::replace(is_watched, true);
            record.checkpoints.push(Checkpoint { name, ended: now(), is_watched, ..last });
            self.store.write_record(record)?;
        }
        Ok(record.checkpoints.len() - 1)
    }
}
