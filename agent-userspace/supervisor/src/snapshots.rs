//! A run's snapshots, and a dry run's own files.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cerco_core::event::{Rules, Verdict};
use cerco_helper::Helper;
use cerco_helper::protocol;
use cerco_policy::Policy;
use cerco_trace::{Trace, printable};
use cerco_workspace::{Evidence, Fork, Options, Place, Progress, Session, Store};

use crate::connection::Connection;
use crate::request::Request;
use crate::supervisor::{Supervisor, load_policy};

const LONGEST_NAME: usize = 100;

/// How a run's files are saved.
pub struct Saving<'a> {
    /// The most bytes in a snapshot.
    pub limit: u64,
    /// For a dry run.
    pub fork: Option<Fork>,
    pub progress: Progress<'a>,
}

pub(crate) struct Snapshots {
    pub(crate) session: Session,
    pub(crate) notice: Option<String>,
    overlays: Vec<(PathBuf, OwnedFd)>,
    pub(crate) is_dry: bool,
}

impl Snapshots {
    /// Loads the policy, saves what that lets the run change, and forbids changing the rest.
    pub(crate) fn begin(
        connection: &Connection,
        request: &mut Request,
        saving: Saving<'_>,
    ) -> Result<(Arc<Policy>, Self)> {
        let (Saving { limit, fork, progress }, store) =
            (saving, Store::folder_of(&connection.user));
        let (id, name, audit) =
            (connection.id(), request.options.name.clone(), request.options.audit);
        let options = Options { store: &store, id, name, limit, audit, progress };
        let (policy, snapshots, has_more_rules);
        if let Some(mut fork) = fork {
            fork.prepare(&mut request.setting, &options)
                .context("nothing was run, because the dry run can't be set up")?;
            policy = load_policy(connection, request)?;
            request.options.before_move =
                fork.mover().map(|it| Arc::new(move |path: &_| it.prepare(path)) as _);
            let (overlays, notice) = (fork.overlays()?, Some(fork.notice()));
            let session = Session::begin_dry(fork, &options)?;
            request.setting.unchanged = session.cover((&policy, &[]), audit, progress)?;
            has_more_rules = !request.setting.unchanged.is_empty();
            snapshots = Self { session, notice, overlays, is_dry: true };
        } else {
            policy = load_policy(connection, request)?;
            let (session, unsaved) = Session::begin(&options, &policy, &request.setting).context(
                "nothing was run, because the files that it could change can't be saved; --no-snapshot does without that",
            )?;
            let notice = unsaved.first().map(|first| {
                let more = if unsaved.len() > 1 { format!(" and {} more", unsaved.len() - 1) } else { String::new() };
                format!("can't save {}{more}, so the run can't change that; see --snapshot-limit and --no-snapshot", Place::from(first))
            });
            (has_more_rules, request.setting.unsaved) = (notice.is_some(), unsaved);
            snapshots = Self { session, notice, overlays: Vec::new(), is_dry: false };
        }
        let reload = || Policy::load(&request.selection, &request.setting).map(Arc::new);
        Ok((if has_more_rules { reload()? } else { policy }, snapshots))
    }

    pub(crate) fn show_overlays_to(&self, helper: &Helper) -> Result<()> {
        self.overlays.iter().try_for_each(|(place, top)| {
            helper.call::<()>(protocol::Request::Overlay(place.into()), &[top.as_fd()]).map(drop)
        })
    }
}

impl Supervisor {
    /// Saves what `policy` newly lets the run change. Call it before that is in force.
    pub(crate) fn save_for(&self, policy: &Policy) -> Result<()> {
        let Some(snapshots) = &self.snapshots else { return Ok(()) };
        let (closed, audit) = (&self.request.setting.unsaved, self.request.options.audit);
        let unsaved = snapshots.session.cover((policy, &[]), audit, &|_, _| ())?;
        match unsaved
            .iter()
            .find(|it| !closed.contains(it) && policy.may_change_in(it))
            .map(Place::from)
        {
            Some(path) if snapshots.is_dry => {
                bail!("this is a dry run, and it has no version of its own of {path}")
            }
            Some(path) => bail!("{path} can't be saved, so a change to it couldn't be undone"),
            None => Ok(()),
        }
    }

    /// Saves `folder`, which a checkout is about to change.
    pub(crate) fn save_folder(&self, folder: &Path) -> Result<()> {
        let Some(snapshots) = &self.snapshots else { return Ok(()) };
        let unsaved =
            snapshots.session.cover((&self.enforcement.policy, &[folder]), false, &|_, _| ())?;
        let is_saved = unsaved
            .iter()
            .all(|it| !it.starts_with(folder) || self.request.setting.unsaved.contains(it));
        ensure!(is_saved, "{} can't be saved", Place::from(folder));
        Ok(())
    }

    /// Lines for the end of the summary. `saved` is how the last snapshot went. Call it once the run
    /// is sealed.
    pub(crate) fn describe_changes(&self, saved: Result<()>) -> String {
        let (id, policy) = (self.connection.id(), Some(&*self.enforcement.policy));
        let describe = |snapshots: &Snapshots| {
            let trace = Trace::open(&self.connection.helper.location.file)?;
            let run = trace.run(id)?;
            let work =
                snapshots.session.work(Some(Evidence { trace: &trace, run: &run, policy }))?;
            let hosts = if snapshots.is_dry {
                cerco_review::overview(&trace, &run)?.hosts
            } else {
                Vec::new()
            };
            let reached =
                hosts.into_iter().filter(|it| !it.same_run && it.connections + it.requests > 0);
            Ok(work.summary(&Vec::from_iter(reached.map(|it| it.host))))
        };
        let lines = saved.and_then(|()| self.snapshots.as_ref().map_or(Ok(Vec::new()), describe));
        let failure = |error| {
            vec![format!(
                "can't tell what it changed yet: {error:#}; `cerco diff {id}` tries again"
            )]
        };
        lines.unwrap_or_else(failure).iter().flat_map(|line| ["\n  ", line]).collect()
    }

    /// Gives the checkpoint's number.
    pub(crate) fn checkpoint(&self, name: Option<String>, author: &str) -> Result<String> {
        let snapshots = self.snapshots.as_ref().context("this run takes no snapshots")?;
        if let Some(name) = &name {
            ensure!(
                name.parse::<usize>().is_err() && !["", "start", "end"].contains(&&**name),
                "a checkpoint's name can't be a number, `start` or `end`"
            );
            ensure!(
                name.len() <= LONGEST_NAME && printable(name.as_bytes()) == **name,
                "a checkpoint's name is one line of up to {LONGEST_NAME} bytes"
            );
        }
        let number = snapshots.session.checkpoint(name.clone())?;
        if let Some(name) = name {
            let rules = Rules::Named(vec!["control:checkpoint".into()]);
            self.note(&format!("checkpoint {number}, {name}, by {author}"), Verdict::Allow, rules);
        }
        // Who changed what is told from the trace.
        self.recorder.ask::<()>(&cerco_recorder::Request::Store)?;
        Ok(number.to_string())
    }
}
