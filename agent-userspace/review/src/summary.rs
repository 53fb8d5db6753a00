//! What a run did, with the noise folded away.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cerco_trace::{Gap, Run, Trace};
use serde::Serialize;

use crate::Result;
use crate::digest::{Change, Command, DenialGroup, Files, Finding, Host, MarkGain, overview};
use crate::places::{below_temporary, generated_folder, is_scratch, is_virtual, name, within};
use crate::story::Story;

const MOST_GAPS: usize = 100;

/// What `cerco show` says of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub run: Run,
    /// None unless it talked to a model.
    pub story: Option<Story>,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// What the agent itself ran, in order.
    pub commands: Vec<Command>,
    pub unlisted_commands: u64,
    /// How often each program ran.
    pub programs: BTreeMap<String, u64>,
    pub files: FileSummary,
    pub hosts: Vec<Host>,
    pub unlisted_host_operations: u64,
    pub denials: Vec<DenialGroup>,
    /// Refusals that programs work around by themselves.
    pub routine_refusals: u64,
    pub marks: Vec<MarkGain>,
    /// The first hundred.
    pub gaps: Vec<Gap>,
    /// How many times the policy was changed during the run.
    pub policy_changes: u64,
}

/// The files that a run left different. Those that it made and removed again are not among them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FileSummary {
    /// Files outside the workspace come first in each list.
    pub created: Vec<String>,
    pub changed: Vec<String>,
    pub deleted: Vec<String>,
    /// Folders of build output, packages, caches and temporary files.
    pub generated: Vec<Activity>,
    /// Folders with more changed files than the lists have room for.
    pub unlisted: Vec<Activity>,
}

/// How much changed in a folder whose files are not listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Activity {
    pub folder: String,
    /// Writes, creations and deletions.
    pub changes: u64,
}

/// Summarises a run.
pub fn summarize(trace: &Trace, run: &Run) -> Result<Summary> {
    let overview = overview(trace, run)?;
    let routine = overview.tallies.iter().filter(|tally| tally.ruling.is_routine());
    Ok(Summary {
        story: Story::read(trace, run, overview.effects)?,
        routine_refusals: routine.map(|tally| tally.count).sum(),
        files: FileSummary::new(&overview.files, run),
        findings: overview.findings,
        commands: overview.commands,
        unlisted_commands: overview.unlisted_commands,
        programs: overview.programs,
        hosts: overview.hosts,
        unlisted_host_operations: overview.unlisted_host_operations,
        denials: overview.denials,
        marks: overview.marks,
        gaps: trace.gaps(run, MOST_GAPS)?,
        policy_changes: trace.policies(run)?.len().saturating_sub(1) as u64,
        run: run.clone(),
    })
}

impl FileSummary {
    fn new(files: &Files, run: &Run) -> Self {
        let (mut summary, mut generated, mut unlisted) =
            (Self::default(), BTreeMap::new(), BTreeMap::new());
        let changes = files.changes();
        // Nothing can make a repository again.
        let gone = changes.iter().filter(|it| it.1 == Change::Deleted && !is_scratch(it.0, run));
        let gone = gone.filter_map(|(path, ..)| {
            generated_folder(path, run)
                .filter(|it| name(it) == ".git" && path.strip_prefix(it) == Some("/objects"))
        });
        let gone = Vec::from_iter(gone);
        summary.deleted.extend(gone.iter().map(|folder| (*folder).to_owned()));
        let is_shown = |path: &str| !is_virtual(path) && !gone.iter().any(|it| within(path, it));
        for &(path, change, counts) in changes.iter().filter(|(path, ..)| is_shown(path)) {
            match (noisy_folder(path, run), change) {
                (Some(folder), _) => *generated.entry(folder).or_default() += counts.changed(),
                (None, Change::Created) => summary.created.push(path.to_owned()),
                (None, Change::Changed) => summary.changed.push(path.to_owned()),
                (None, Change::Deleted) => summary.deleted.push(path.to_owned()),
                (None, Change::Temporary) => {}
            }
        }
        for (folder, counts) in
            files.unlisted().filter(|(path, it)| it.changed() > 0 && is_shown(path))
        {
            match noisy_folder(folder, run) {
                Some(folder) => *generated.entry(folder).or_default() += counts.changed(),
                None => {
                    *unlisted.entry(if folder.is_empty() { "/" } else { folder }).or_default() +=
                        counts.changed()
                }
            }
        }
        for list in [&mut summary.created, &mut summary.changed, &mut summary.deleted] {
            list.sort_by_key(|path| within(path, &run.workspace));
        }
        Self { generated: busiest(generated), unlisted: busiest(unlisted), ..summary }
    }
}

fn noisy_folder<'a>(path: &'a str, run: &Run) -> Option<&'a str> {
    if let Some(rest) = below_temporary(path, run).filter(|_| is_scratch(path, run)) {
        return Some(&path[..path.len() - rest.len()]);
    }
    if is_scratch(path, run) {
        return ["/tmp", "/var/tmp", "/dev/shm", "private:"]
            .into_iter()
            .find(|it| path.starts_with(it));
    }
    generated_folder(path, run)
}

fn busiest(changes: BTreeMap<&str, u64>) -> Vec<Activity> {
    let activity = |(folder, changes): (&str, u64)| Activity { folder: folder.to_owned(), changes };
    let mut list: Vec<Activity> = changes.into_iter().map(activity).collect();
    list.sort_by_key(|activity| Reverse(activity.changes));
    list
}
