//! Finding the run and the paths that a command means.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cerco_helper::Helper;
use cerco_linux::User;
use cerco_supervisor::control::{self, Order};
use cerco_trace::{Run, RunFilter, Status, Trace, unescape};
use cerco_workspace::{Evidence, Kind, Place, Record, Store, Work};
use jiff::Timestamp;

use crate::trace::DbArgs;

/// A run's record in the store, and the run itself unless it has been pruned or is an undo.
pub(super) struct Found {
    store: Store,
    pub(super) record: Record,
    pub(super) run: Option<(Trace, Run)>,
    /// Absolute, with no link on the way.
    pub(super) paths: Vec<PathBuf>,
}

/// The record that `name` means. `traced` is what the trace makes of the name.
pub(super) fn identify(store: &Store, traced: Result<(Trace, Run)>, name: &str) -> Result<Record> {
    if let Some(record) = store.record(name)? {
        return Ok(record);
    }
    match traced {
        Ok((_, run)) => store.record(&run.id)?.ok_or_else(|| no_snapshot(&run)),
        Err(error) if matches!(error.downcast_ref(), Some(cerco_trace::Error::AmbiguousRun(_))) => {
            Err(error)
        }
        // A dry run outlasts its events.
        Err(error) => {
            let is_it = |it: &Record| {
                it.name.as_deref() == Some(name) || (name.len() > 3 && it.id.starts_with(name))
            };
            store.records()?.into_iter().find(|it| it.dry().is_some() && is_it(it)).ok_or(error)
        }
    }
}

fn no_snapshot(run: &Run) -> anyhow::Error {
    let why = if run.attached {
        "it was attached"
    } else {
        "it had --no-snapshot, or was discarded or pruned"
    };
    anyhow!("run {} has no snapshot: {why}", run.id)
}

/// The latest run whose workspace holds the current folder.
fn latest_here(store: &Store, db: &DbArgs) -> Result<Record> {
    let here = current_folder()?;
    let is_here =
        |it: &Record| here.starts_with(&*it.workspace) && !matches!(it.kind, Kind::Restore(_));
    let record = store.records()?.into_iter().find(is_here);
    let since = record.as_ref().and_then(|it| Timestamp::from_nanosecond(it.started.into()).ok());
    // Undoing an earlier run in its place would be a surprise.
    for trace in db.traces()?.all().iter().filter_map(|it| Trace::open(&it.file).ok()) {
        for run in trace.find_runs(&RunFilter { since, ..RunFilter::default() })? {
            let workspace: OsString =
                std::os::unix::ffi::OsStringExt::from_vec(unescape(&run.workspace).into());
            if here.starts_with(workspace)
                && Some(run.started) > since
                && store.record(&run.id)?.is_none()
            {
                return Err(no_snapshot(&run).context("name the run that you mean"));
            }
        }
    }
    record.with_context(|| {
        format!("no run in {} has a snapshot; name a run, as `cerco runs` lists them", Place(here))
    })
}

/// A run may have removed it.
fn current_folder() -> Result<PathBuf> {
    let named = || std::env::var_os("PWD").map(PathBuf::from).filter(|it| it.is_absolute());
    std::env::current_dir()
        .or_else(|error| named().ok_or(error))
        .context("can't find the current folder")
}

/// Follows links only outside `workspace`, since the run may have made those inside.
fn absolute(path: &Path, workspace: &Path) -> Result<PathBuf> {
    let mut whole = if path.is_absolute() { PathBuf::new() } else { current_folder()? };
    for part in path.components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => {
                let is_outside = !whole.starts_with(workspace);
                whole.push(part);
                whole = whole.canonicalize().ok().filter(|_| is_outside).unwrap_or(whole);
            }
        }
    }
    Ok(whole.components().collect())
}

impl Found {
    /// `words` are a run and then paths. If `may_omit`, the first is a path unless it names a run.
    /// The process is the user's afterwards.
    pub(super) fn new(
        user: &User,
        db: &DbArgs,
        words: &[OsString],
        may_omit: bool,
    ) -> Result<Self> {
        let traces = db.traces_of(user);
        let look_up =
            |name: &str| anyhow::Ok(traces.run(name).map(|(_, trace, run)| (trace, run))?);
        let store = user.does(|| Store::open(&Store::folder_of(user)))??;
        let first = words
            .first()
            .and_then(|word| word.to_str())
            .filter(|word| !may_omit || !word.contains('/'));
        let (record, paths) = match first.map(|name| (name, look_up(name))) {
            // Many a short name of a file is also the start of an id.
            Some((name, Ok((_, run))))
                if may_omit
                    && run.id.starts_with(name)
                    && name.len() < 4
                    && Path::new(name).exists() =>
            {
                (None, words)
            }
            Some((name, traced)) => match (traced.is_ok(), identify(&store, traced, name)) {
                (false, Err(error))
                    if may_omit
                        && !matches!(
                            error.downcast_ref(),
                            Some(cerco_trace::Error::AmbiguousRun(_))
                        ) =>
                {
                    (None, words)
                }
                (_, record) => (Some(record?), &words[1..]),
            },
            None => (None, words),
        };
        ensure!(record.is_some() || may_omit, "name a run, as `cerco runs` lists them");
        let record = record.map_or_else(|| latest_here(&store, db), Ok)?;
        let mut run = look_up(&record.id).ok().filter(|(_, run)| run.id == record.id);
        if run.as_ref().is_some_and(|(_, run)| !run.sealed && run.status != Status::Running) {
            // A helper stores the last events of any run of the user's that has lost its supervisor.
            if let Ok(helper) = Helper::connect(user, &traces, None) {
                let _ = helper.ask::<()>(cerco_helper::protocol::Request::Check);
            }
            run = look_up(&record.id).ok();
        }
        user.take_over()?;
        let paths = paths
            .iter()
            .map(|path| absolute(path.as_ref(), &record.workspace))
            .collect::<Result<_>>()?;
        Ok(Self { store, record, run, paths })
    }

    pub(super) fn is_in_progress(&self) -> bool {
        !self.record.has_ended
            && self.run.as_ref().is_some_and(|(_, run)| run.status == Status::Running)
    }

    /// Has a run in progress take one, and gives its number.
    pub(super) fn take_checkpoint(&self, name: Option<String>) -> Result<String> {
        control::send(&self.record.id, Order::Checkpoint { name })?.map_err(|why| anyhow!(why))
    }

    /// What the run has changed by now. Fails if a path that was named isn't among that.
    pub(super) fn work(&self) -> Result<Work<'_>> {
        let failure = self.is_in_progress().then(|| self.take_checkpoint(None).err()).flatten();
        let record =
            self.store.record(&self.record.id)?.context("its snapshots were just removed")?;
        // It may have ended meanwhile.
        failure.filter(|_| !record.has_ended).map_or(Ok(()), Err)?;
        let run = self
            .run
            .as_ref()
            .map(|(trace, run)| trace.refresh(run).map(|run| (trace, run)))
            .transpose()?;
        let work = self
            .store
            .work(record, run.as_ref().map(|(trace, run)| Evidence { trace, run, policy: None }))?;
        let is_unknown =
            |path: &&PathBuf| path.symlink_metadata().is_err() && !work.has_touched(path);
        if let Some(path) = self.paths.iter().find(is_unknown) {
            bail!(
                "{} is neither a run nor a path that run {} changed",
                work.show(path),
                work.record.id
            );
        }
        Ok(work)
    }
}
