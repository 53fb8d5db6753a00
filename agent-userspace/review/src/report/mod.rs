//! What a trace shows about some runs, as evidence for an audit.

mod controls;
mod document;
mod layout;
mod openness;

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_trace::{
    Check, Gap, Integrity, PublicKey, Run, RunCheck, RunFilter, Trace, Verification,
};
use jiff::Timestamp;
use serde::Serialize;

pub use self::controls::{Control, Strength};
pub use self::openness::Openness;
use crate::Result;
use crate::digest::{DenialGroup, Finding, Host};

/// The most gaps, hosts, and targets of a rule that are listed for each run.
const LISTED: usize = 20;

pub const DISCLAIMER: &str = "This report presents evidence from cerco's trace. It does not establish \
    compliance with any standard, and says nothing of work that was done outside these runs.";

/// Which runs to cover: those that are named, or else all that were active in the period.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scope {
    pub runs: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub disclaimer: &'static str,
    pub generated: Timestamp,
    /// The version of cerco.
    pub version: &'static str,
    pub scope: Scope,
    pub verification: Verification,
    pub controls: Vec<Control>,
    /// Oldest first.
    pub runs: Vec<RunReport>,
    /// Each different policy, once.
    pub policies: Vec<PolicyReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunReport {
    #[serde(flatten)]
    pub run: Run,
    pub integrity: Integrity,
    pub policies: Vec<PolicyUse>,
    pub findings: Vec<Finding>,
    pub denials: Vec<DenialGroup>,
    pub hosts: Vec<Host>,
    pub gaps: Vec<Gap>,
    pub files: Decided,
    pub programs: Decided,
    pub network: Decided,
}

/// Operations of one kind.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Decided {
    pub judged: u64,
    pub denied: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct PolicyUse {
    /// Its number in the report.
    pub policy: usize,
    pub from: Timestamp,
    pub author: String,
    pub change: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct PolicyReport {
    /// From 1.
    pub number: usize,
    pub rules: usize,
    /// None if this version of cerco can't load it.
    pub open: Option<Openness>,
    pub text: String,
    /// Whom it was bound for, which its openness depends on.
    #[serde(skip)]
    subject: [String; 4],
}

impl Report {
    /// Verifies the runs in `scope` under the pinned `key`, and gathers what they show.
    pub fn new(
        trace: &Trace,
        scope: Scope,
        key: Option<PublicKey>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Self> {
        // A period takes the whole trace, as only that shows that no run is missing from it.
        let check = Check { runs: scope.runs.clone(), key, ..Check::default() };
        let mut report = Self {
            disclaimer: DISCLAIMER,
            generated: Timestamp::now(),
            version: env!("CARGO_PKG_VERSION"),
            verification: trace.verify(&check, progress)?,
            controls: vec![],
            runs: vec![],
            policies: vec![],
            scope,
        };
        match report.add_runs(trace) {
            // What can't be read is among what the verification found.
            Err(_) if !report.verification.intact => {}
            added => added?,
        }
        report.controls = controls::assess(&report);
        Ok(report)
    }

    /// One page that needs no other file.
    pub fn html(&self) -> String {
        layout::document(self).html()
    }

    pub fn markdown(&self) -> String {
        layout::document(self).markdown()
    }

    /// The runs in scope that are gone.
    fn pruned(&self) -> impl Iterator<Item = &RunCheck> {
        let Scope { since, until, .. } = self.scope;
        self.verification.runs.iter().filter(move |run| {
            run.integrity == Integrity::Pruned
                && since.is_none_or(|since| run.started >= since)
                && until.is_none_or(|until| run.started <= until)
        })
    }

    fn add_runs(&mut self, trace: &Trace) -> Result<()> {
        let Scope { runs, since, until } = self.scope.clone();
        let mut runs = match &runs[..] {
            [] => trace.find_runs(&RunFilter { since, until, ..RunFilter::default() })?,
            names => names.iter().map(|name| trace.run(name)).collect::<Result<_, _>>()?,
        };
        runs.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
        runs.dedup_by(|a, b| a.id == b.id);
        runs.into_iter().try_for_each(|run| self.add_run(trace, run))
    }

    fn add_run(&mut self, trace: &Trace, run: Run) -> Result<()> {
        let integrity = match self.verification.runs.iter().find(|checked| checked.run == run.id) {
            Some(checked) => checked.integrity,
            // It began after the verification.
            None if self.verification.intact => return Ok(()),
            None => Integrity::Tampered,
        };
        let mut overview = crate::digest::overview(trace, &run)?;
        let decided = |actions: &[Action]| {
            let tallies =
                || overview.tallies.iter().filter(|tally| actions.contains(&tally.ruling.action));
            let denied =
                tallies().filter(|it| it.ruling.decision == Verdict::Deny && it.ruling.is_denial());
            Decided {
                judged: tallies().map(|it| it.count).sum(),
                denied: denied.map(|it| it.count).sum(),
            }
        };
        use Action::*;
        let files = decided(&[Read, Write, Create, Delete, SetAttributes]);
        let (programs, network) =
            (decided(&[Exec]), decided(&[Connect, ConnectUnix, Listen, Http, Resolve]));
        overview.hosts.retain(|host| !host.same_run);
        overview.hosts.truncate(LISTED);
        overview.denials.iter_mut().for_each(|group| group.targets.truncate(LISTED));
        let policies = trace.policies(&run)?.into_iter().map(|stored| PolicyUse {
            policy: self.number_policy(&stored.text, stored.rules.len(), &run),
            from: stored.time,
            author: stored.policy.author,
            change: stored.policy.change,
        });
        let policies = policies.collect();
        let (findings, denials, hosts) = (overview.findings, overview.denials, overview.hosts);
        let gaps = trace.gaps(&run, LISTED)?;
        self.runs.push(RunReport {
            run,
            integrity,
            policies,
            findings,
            denials,
            hosts,
            gaps,
            files,
            programs,
            network,
        });
        Ok(())
    }

    fn number_policy(&mut self, text: &str, rules: usize, run: &Run) -> usize {
        let subject = [&run.agent, &run.user, &run.home, &run.workspace].map(String::clone);
        if let Some(known) =
            self.policies.iter().find(|known| known.text == text && known.subject == subject)
        {
            return known.number;
        }
        let (number, open) = (self.policies.len() + 1, Openness::probe(text, run));
        self.policies.push(PolicyReport { number, rules, open, text: text.to_owned(), subject });
        number
    }
}
