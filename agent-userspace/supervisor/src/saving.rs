//! Saving more while a run goes on, and saying afterwards what it changed.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cerco_core::event::{Rules, Verdict};
use cerco_policy::Policy;
use cerco_trace::{Trace, printable};
use cerco_workspace::{Evidence, Place};

use crate::snapshots::Snapshots;
use crate::supervisor::Supervisor;

const LONGEST_NAME: usize = 100;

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
