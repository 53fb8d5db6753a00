//! Writes a least-privilege policy from what runs did.
//!
//! The runs are read twice: once to write the policy, and once to judge them by it. So what is
//! reported as not granted is what the policy itself denies.

mod draft;
mod exclusions;
mod files;
mod forbids;
mod network;
mod places;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cerco_core::Action;
use cerco_policy::{Policy, Ruling};
use cerco_trace::{Event, Run, Trace};
use serde::Serialize;

use self::draft::Draft;
use self::exclusions::{Exclusions, Operations};
use self::files::Files;
use self::forbids::{Forbids, objection};
use self::network::Network;
use crate::places::for_any_run;
use crate::{Error, Progress, Result, each_event, setting_of, words};

/// How many withheld operations the policy's comments list, and how much of each name.
const MOST_COMMENTS: usize = 200;
const MOST_CHARACTERS: usize = 300;

/// A learned policy, and what it leaves to a person.
#[derive(Clone, Debug, Serialize)]
pub struct Learned {
    /// Cedar, to be used with `--preset none`.
    pub policy: String,
    /// How many rules it has.
    pub rules: usize,
    /// Everything that went ahead in the runs, and that the policy denies.
    pub withheld: Vec<Withheld>,
    /// Reasons why the runs may not show all that the work needs, or why the policy is wider than
    /// theirs.
    pub caveats: Vec<String>,
}

/// An operation that went ahead in a run and isn't granted, with its first event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Withheld {
    pub action: &'static str,
    pub resource: String,
    pub why: String,
    pub run: String,
    pub seq: u64,
}

/// One text, loaded for the home and workspace of each run.
struct Loaded<'a>(HashMap<(&'a str, &'a str), Policy>);

impl<'a> Loaded<'a> {
    fn new(text: &str, runs: &'a [Run]) -> Result<Self> {
        let places = HashMap::<_, _>::from_iter(runs.iter().map(|it| (Self::place(it), it)));
        let load = |(place, run)| Ok((place, Policy::from_text(text, &setting_of(run))?));
        places.into_iter().map(load).collect::<Result<_, _>>().map(Self).map_err(Error::Learned)
    }

    fn place(run: &Run) -> (&str, &str) {
        (&run.home, &run.workspace)
    }

    fn of<'b>(&'b self, run: &'b Run) -> &'b Policy {
        let policies: &HashMap<(&str, &str), Policy> = &self.0;
        &policies[&Self::place(run)]
    }

    fn needless_forbids(&self) -> BTreeSet<&str> {
        let each = self.0.values().map(|policy| BTreeSet::from_iter(policy.needless_forbids()));
        each.reduce(|all, more| &all & &more).unwrap_or_default()
    }
}

fn judge(policy: &Policy, event: &Event) -> Ruling {
    let marks = policy.mark_bits(&event.ruling.marks);
    policy.decide(event.ruling.action, &event.target(), &event.program_path(), marks)
}

fn concerns_policy(event: &Event) -> bool {
    let ruling = &event.ruling;
    !matches!(ruling.action, Action::System | Action::Http | Action::Tool)
        && !ruling.rules.iter().any(|id| id.starts_with("builtin:"))
}

/// Whether it was denied, or went ahead in audit mode although a rule forbids it.
fn was_refused(event: &Event) -> bool {
    let ruling = &event.ruling;
    !ruling.went_ahead() || (ruling.is_denial() && !ruling.rules.is_empty())
}

struct Learner<'a> {
    trace: &'a Trace,
    runs: &'a [Run],
    files: Files,
    network: Network,
    forbids: Forbids,
    forbids_alone: Loaded<'a>,
    exclusions: Exclusions<'a>,
    /// What a run's policy denied until `cerco allow` or `cerco reload` changed it.
    opened: Operations,
    /// The sensitive operations among them that are granted.
    excepted: Operations,
    withheld: BTreeMap<(String, Action), Withheld>,
    caveats: Vec<String>,
}

/// Learns from the operations that went ahead in `runs`. `progress` hears of each event twice.
pub fn learn(trace: &Trace, runs: &[Run], progress: Progress<'_>) -> Result<Learned> {
    let forbids = Forbids::new()?;
    let mut learner = Learner {
        trace,
        runs,
        files: Files::new(runs),
        network: Network::default(),
        forbids_alone: Loaded::new(&forbids.alone(), runs)?,
        forbids,
        exclusions: Exclusions::default(),
        opened: Operations::default(),
        excepted: Operations::default(),
        withheld: BTreeMap::new(),
        caveats: Vec::new(),
    };
    runs.iter().try_for_each(|run| learner.gather(run, progress))?;
    let rules = learner.write()?;
    let policy = Loaded::new(&rules.text, runs)?;
    runs.iter().try_for_each(|run| learner.check(run, policy.of(run), progress))?;
    Ok(learner.finish(&rules))
}

impl<'a> Learner<'a> {
    fn gather(&mut self, run: &'a Run, progress: Progress<'_>) -> Result<()> {
        let versions = self.trace.policies(run)?;
        let last = versions.iter().skip(1).next_back();
        let last = last.map(|last| Policy::from_bound(&last.text, &run.agent, &run.user));
        let last = last.transpose().map_err(Error::Policy)?;
        let finished = each_event(self.trace, run, progress, |event| {
            if concerns_policy(&event) {
                self.gather_event(event, run, last.as_ref());
            }
            Ok(())
        })?;
        let totals = &run.totals;
        let denied = words::count(totals.denied, "operation");
        let notes = [
            (!finished, "was not read to its end".to_owned()),
            (run.exit_code != Some(0), format!("did not succeed ({})", run.outcome())),
            (totals.has_gaps(), format!("had {}", words::losses(totals).unwrap_or_default())),
            (
                totals.denied > 0,
                format!("had {denied} denied, so it may not have done all its work"),
            ),
        ];
        let notes = notes.iter().filter(|(holds, _)| *holds);
        self.caveats.extend(notes.map(|(_, note)| format!("Run {} {note}.", run.id)));
        Ok(())
    }

    /// `last` is the run's last policy, if it had several.
    fn gather_event(&mut self, event: Event, run: &'a Run, last: Option<&Policy>) {
        let opening = (last.filter(|_| event.ruling.is_denial()))
            .map(|last| judge(last, &event))
            .filter(|ruling| ruling.allowed);
        let event = &for_any_run(event, run);
        if opening.is_some() {
            self.opened.add(event, run);
        } else if was_refused(event) {
            return self.exclusions.add_denied(event, run);
        }
        let Some(objection) = objection(self.forbids_alone.of(run), event, run) else {
            match event.path() {
                _ if event.ruling.action == Action::Resolve => return,
                Some(path) => self.files.add(event, path, run),
                None => self.network.add(event, run),
            }
            return self.exclusions.granted.add(event, run);
        };
        // A reload can open far more than was meant, so then the run must have made use of it.
        let by_allow = |id: &String| id.starts_with(&format!("allowed-{}-", run.id));
        let is_meant = match opening {
            Some(ruling) => ruling.rules.iter().any(by_allow),
            None => self.opened.has(event, run),
        };
        if is_meant {
            self.excepted.add(event, run);
            self.forbids.except(objection, event, run);
        } else {
            self.exclusions.add_sensitive(event, run);
        }
    }

    /// The permits, and of the forbids those that make a difference to them.
    fn write(&mut self) -> Result<Draft> {
        let mut draft = Draft::default();
        self.files.write(&mut draft, self.runs);
        self.network.write(&mut draft, self.runs);
        let mut trial = draft.clone();
        self.forbids.write(&mut trial, &BTreeSet::new());
        let trial = Loaded::new(&trial.text, self.runs)?;
        self.forbids.write(&mut draft, &trial.needless_forbids());
        self.exclusions.write(&mut draft, self.runs, |event, run| {
            !self.excepted.has(event, run) && judge(trial.of(run), event).allowed
        });
        Ok(draft)
    }

    /// Notes where `policy` and the run differ.
    fn check(&mut self, run: &Run, policy: &Policy, progress: Progress<'_>) -> Result<()> {
        let (mut reopened, mut first) = (0, None);
        each_event(self.trace, run, progress, |event| {
            if !concerns_policy(&event) {
                return Ok(());
            }
            let event = for_any_run(event, run);
            let ruling = judge(policy, &event);
            if !ruling.allowed && event.ruling.went_ahead() {
                self.withhold(&event, run, &ruling);
            } else if ruling.allowed && was_refused(&event) && !self.opened.has(&event, run) {
                reopened += event.count;
                first.get_or_insert(event.seq);
            }
            Ok(())
        })?;
        self.caveats.extend(first.map(|seq| {
            let (id, count) = (&run.id, words::count(reopened, "operation"));
            format!(
                "This permits {count} that the policy of run {id} denied (cerco show {id} {seq})."
            )
        }));
        Ok(())
    }

    fn withhold(&mut self, event: &Event, run: &Run, ruling: &Ruling) {
        let (action, resource) = (event.ruling.action, words::path(&event.resource, run));
        self.withheld.entry((resource.clone(), action)).or_insert_with(|| {
            let why = match objection(self.forbids_alone.of(run), event, run) {
                _ if was_refused(event) => "a rule of the run's policy forbids it".into(),
                Some(objection) => objection.why,
                None if action == Action::Resolve => "it was looked up but not connected to".into(),
                None => match ruling.rules.first() {
                    Some(id) => format!("the rule {id} forbids it"),
                    None => "a policy can't spell its name, or has no room for it".into(),
                },
            };
            Withheld { action: action.name(), resource, why, run: run.id.clone(), seq: event.seq }
        });
    }

    fn finish(self, rules: &Draft) -> Learned {
        let start = |text: &str, most: usize| text.chars().take(most).collect::<String>();
        let (mut draft, withheld) = (Draft::default(), Vec::from_iter(self.withheld.into_values()));
        for run in self.runs {
            let command = start(&cerco_trace::shell_words(&run.command), 70);
            draft.comment(&format!("Learned from run {}: {command}", run.id));
        }
        self.caveats.iter().for_each(|caveat| draft.comment(caveat));
        draft.comment("Read it, then use it with: cerco run --preset none --policy FILE -- CMD");
        draft.text += &rules.text;
        if !withheld.is_empty() {
            draft.text.push('\n');
            draft.comment(
                "For review. The runs did these too, and this policy does not grant them:",
            );
        }
        for Withheld { action, resource, why, run, seq } in withheld.iter().take(MOST_COMMENTS) {
            let shown = start(resource, MOST_CHARACTERS);
            let more = if shown.len() < resource.len() { "…" } else { "" };
            draft.comment(&format!("  {action} {shown}{more}: {why} (cerco show {run} {seq})"));
        }
        if let more @ 1.. = withheld.len().saturating_sub(MOST_COMMENTS) {
            draft.comment(&format!("  and {more} more, which `cerco learn --json` lists"));
        }
        Learned { policy: draft.text, rules: rules.rules, withheld, caveats: self.caveats }
    }
}
