//! A run's aggregates, kept up while it is recorded so that no reader has to scan it.
//!
//! A digest has a bounded size. Its counts are exact, and its lists stop when they are full.

mod agent;
mod commands;
mod denials;
mod destruction;
mod effects;
mod files;
mod findings;
mod hosts;
mod lineage;
mod recent;
mod room;
mod timeline;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use cerco_core::Action;
use cerco_trace::{
    About, Attempt, Event, Image, Lineage, Result, Ruling, Run, Severity, Summarizer, Trace,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::commands::Command;
use self::commands::Commands;
use self::denials::Denials;
pub use self::denials::{DenialGroup, Tally, Target};
pub use self::effects::{CallEffects, Changed, Denied, Effects};
pub use self::files::{Change, FileCounts, Files, Node};
pub use self::findings::{Evidence, Finding, FindingKind};
pub use self::hosts::Host;
use self::hosts::Hosts;
pub use self::timeline::{Bucket, Timeline};
use self::watch::Watch;

/// Everything that is known of a run without reading its events.
#[derive(Clone, Debug)]
pub struct Overview {
    /// Worst first.
    pub findings: Vec<Finding>,
    /// Exact counts by action, decision, rules and marks.
    pub tallies: Vec<Tally>,
    /// Most frequent first, without routine fall-backs.
    pub denials: Vec<DenialGroup>,
    /// What the agent itself ran, in order, without what those commands ran in turn.
    pub commands: Vec<Command>,
    /// How many more there were.
    pub unlisted_commands: u64,
    /// How often each program ran.
    pub programs: BTreeMap<String, u64>,
    pub files: Files,
    /// Busiest first.
    pub hosts: Vec<Host>,
    /// Operations on hosts for which the list had no room.
    pub unlisted_host_operations: u64,
    pub marks: Vec<MarkGain>,
    pub timeline: Timeline,
    pub effects: CallEffects,
}

/// The event by which a run gained a mark.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MarkGain {
    pub mark: String,
    pub time: Timestamp,
    pub event: Evidence,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Digest {
    /// How many events and images it covers.
    events: u64,
    images: u64,
    /// Operations, by the number of their ruling.
    rulings: BTreeMap<u64, u64>,
    denials: Denials,
    commands: Commands,
    files: Files,
    hosts: Hosts,
    marks: Vec<MarkGain>,
    timeline: Timeline,
    watch: Watch,
    effects: CallEffects,
    progress: agent::Progress,
}

impl Digest {
    fn parse(stored: Option<&str>) -> Result<Self> {
        Ok(stored.map(serde_json::from_str).transpose()?.unwrap_or_default())
    }
}

impl cerco_trace::Digest for Digest {
    fn covers(&self) -> (u64, u64) {
        (self.events, self.images)
    }

    fn text(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    fn worst_finding(&self) -> Option<Severity> {
        self.watch.findings().iter().map(|finding| finding.severity).max()
    }

    fn lineage(
        &self,
        before: Lineage,
        program: &str,
        arguments: &[String],
        run: &About,
    ) -> Lineage {
        lineage::after_exec(before, program, arguments, run)
    }

    fn is_optional(&self, attempt: &Attempt<'_>, run: &About) -> bool {
        agent::is_optional(attempt, run, self.progress)
    }

    fn chosen_command(&self, program: &str, arguments: &[String], run: &About) -> Option<String> {
        agent::chosen_command(&run.agent, program, arguments)
    }

    fn needs_a_call(&self, attempt: &Attempt<'_>, run: &About) -> bool {
        agent::needs_a_call(attempt, run)
    }

    fn add_image(&mut self, image: &Image, run: &About) {
        self.images = image.number;
        self.progress.has_run_command |= image.lineage == Lineage::Chosen;
        self.commands.add(image, run);
    }

    fn add_event(&mut self, event: &Event, offset: i64, run: &About) {
        let denial = event.ruling.is_denial();
        self.events = event.seq;
        *self.rulings.entry(event.ruling.number).or_default() += event.count;
        self.timeline.add(offset, event.count, denial);
        if event.ruling.is_routine() {
            return;
        }
        self.progress.has_connected |=
            event.ruling.action == Action::Connect && event.ruling.went_ahead();
        if denial {
            self.denials.add(event);
        }
        for mark in &event.ruling.gained {
            if self.marks.iter().all(|gain| gain.mark != *mark) {
                self.marks.push(MarkGain {
                    mark: mark.clone(),
                    time: event.time,
                    event: event.into(),
                });
            }
        }
        self.effects.add(event, run);
        // The watch asks whether a host is new, so it goes first.
        self.watch.add(event, run, &self.hosts);
        match event.path() {
            Some(path) => self.files.add(path, event, run),
            None => self.hosts.add(event),
        }
    }
}

/// What a recorder needs to keep up the digest that [`overview`] reads.
pub fn summarizer() -> Summarizer {
    |stored| Ok(Box::new(Digest::parse(stored)?))
}

/// The run's aggregates, up to date. The time it takes doesn't grow with the run.
pub fn overview(trace: &Trace, run: &Run) -> Result<Overview> {
    let mut digest = Digest::parse(trace.stored_digest(run)?.as_deref())?;
    trace.catch_up(run, &mut digest)?;
    let tally = |ruling: Arc<Ruling>| {
        digest.rulings.get(&ruling.number).map(|&count| Tally { ruling, count })
    };
    let tallies: Vec<Tally> = trace.rulings(run)?.into_iter().filter_map(tally).collect();
    let mut findings = digest.watch.findings();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let (commands, unlisted_commands) = digest.commands.of_agent();
    let (hosts, unlisted_host_operations) = digest.hosts.into_list();
    Ok(Overview {
        findings,
        denials: digest.denials.groups(&tallies, &trace.policies(run)?),
        tallies,
        commands,
        unlisted_commands,
        programs: digest.commands.programs,
        files: digest.files,
        hosts,
        unlisted_host_operations,
        marks: digest.marks,
        timeline: digest.timeline,
        effects: digest.effects,
    })
}

/// The run's denials by rule, without routine fall-backs.
pub fn denials(trace: &Trace, run: &Run) -> Result<Vec<DenialGroup>> {
    let totals = trace.refresh(run)?.totals;
    if totals.denied + totals.would_deny == 0 {
        return Ok(vec![]);
    }
    Ok(overview(trace, run)?.denials)
}
