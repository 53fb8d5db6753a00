//! What a trace shows about some runs, as evidence for an audit.

mod contents;
mod controls;
mod document;
mod layout;
mod openness;

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_trace::{Check, Integrity, PublicKey, Run, RunFilter, Trace};
use jiff::Timestamp;

pub use self::contents::{
    Control, DISCLAIMER, Decided, PolicyReport, PolicyUse, Report, RunReport, Scope, Strength,
};
pub use self::openness::Openness;
use crate::Result;
use crate::story::Story;

/// The most gaps, hosts, and targets of a rule that are listed for each run.
const LISTED: usize = 20;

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
        layout::document(self).to_string()
    }

    /// The same contents as Markdown.
    pub fn markdown(&self) -> String {
        layout::document(self).markdown()
    }

    fn add_runs(&mut self, trace: &Trace) -> Result<()> {
        let Scope { runs, since, until, .. } = self.scope.clone();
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
        let story = self.scope.with_text.then(|| Story::read(trace, &run, overview.effects));
        self.runs.push(RunReport {
            story: story.transpose()?.flatten(),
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
