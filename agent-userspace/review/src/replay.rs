//! Judges a recorded run again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use cerco_core::Action;
use cerco_core::event::{Resource, Verdict};
use cerco_policy::{Policy, Setting};
use cerco_trace::{Event, REDACTED, Run, Trace, unescape};
use serde::Serialize;

use crate::places::{for_any_run, temporary_entry};
use crate::{Error, Progress, Result, each_event, words};

const MOST_DIFFERENCES: usize = 1000;

/// How a policy would have decided a recorded run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Replay {
    /// Operations that were judged again.
    pub judged: u64,
    /// Those that no policy decides, such as built-in refusals.
    pub skipped: u64,
    pub newly_denied: u64,
    pub newly_allowed: u64,
    /// Those of both that had something redacted, which may be the cause.
    pub uncertain: u64,
    /// The marks that the run gained, and those that it would have.
    pub marks_before: BTreeSet<String>,
    pub marks_after: BTreeSet<String>,
    /// Other verdicts and other marks: the first thousand of each kind, in order.
    pub differences: Vec<Difference>,
    /// Whether it stopped before the last event.
    pub partial: bool,
}

/// Like operations that the policy decides otherwise.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The first such event.
    pub seq: u64,
    pub action: &'static str,
    /// With a program's arguments.
    pub resource: String,
    pub count: u64,
    pub before: Judgement,
    pub after: Judgement,
    pub uncertain: bool,
}

/// A policy's decision on one operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Judgement {
    /// False for `would-deny` too.
    pub allowed: bool,
    pub rules: Vec<String>,
    pub gained: Vec<String>,
}

impl Replay {
    /// Whether anything is newly allowed or denied, as opposed to marked otherwise.
    pub fn changes_a_verdict(&self) -> bool {
        self.newly_allowed + self.newly_denied > 0
    }
}

/// What `~`, `.` and the principal stood for in a run, to load another policy for it.
pub fn setting_of(run: &Run) -> Setting {
    let path = |text: &str| PathBuf::from(OsString::from_vec(unescape(text).into_owned()));
    let setting = Setting::new(path(&run.home), path(&run.workspace), &run.user, &run.agent);
    Setting { shares_home: run.attached, ..setting }
}

/// Judges each event by `policy`, or else by the run's own policy of the time.
pub fn replay(
    trace: &Trace,
    run: &Run,
    policy: Option<&Policy>,
    progress: Progress<'_>,
) -> Result<Replay> {
    let mut own = BTreeMap::new();
    for stored in if policy.is_none() { trace.policies(run)? } else { vec![] } {
        own.insert(
            stored.version,
            Policy::from_bound(&stored.text, &run.agent, &run.user).map_err(Error::Policy)?,
        );
    }
    let (mut tally, mut made) = (Tally::default(), HashSet::new());
    let finished = each_event(trace, run, progress, |event| {
        let event = if policy.is_some() { for_any_run(event, run) } else { event };
        let ruling = &event.ruling;
        tally.result.marks_before.extend(ruling.gained.iter().cloned());
        let judge = policy.or_else(|| own.get(&ruling.policy)).filter(|_| is_up_to_policy(&event));
        // A run's own policy saw what was redacted afterwards.
        let judge =
            judge.filter(|_| policy.is_some() || !words::resource(&event).contains(REDACTED));
        let Some(judge) = judge else {
            tally.result.skipped += event.count;
            return Ok(());
        };
        // Events that raced a new mark are stored in either order, so a run's own marks are taken as recorded.
        let marks = match policy {
            Some(_) => judge.mark_bits(&tally.result.marks_after),
            None => judge.mark_bits(&ruling.marks),
        };
        let mut target = event.target();
        // An older trace doesn't say which temporary files are the run's, but it shows them being made.
        if let Resource::File { context, .. } | Resource::Program { context, .. } = &mut target
            && let Some(entry) = temporary_entry(&event.resource)
            && policy.is_some()
            && !context.same_run
        {
            if ruling.action == Action::Create && entry == event.resource && ruling.went_ahead() {
                made.insert(entry.to_owned());
            }
            context.same_run = made.contains(entry);
        }
        let again = judge.decide(ruling.action, &target, &event.program_path(), marks);
        tally.add(
            &event,
            Judgement {
                allowed: again.allowed,
                rules: again.rules,
                gained: judge.mark_names(again.gained),
            },
        );
        Ok(())
    })?;
    Ok(Replay { partial: !finished, ..tally.result })
}

fn is_up_to_policy(event: &Event) -> bool {
    let ruling = &event.ruling;
    let built_in =
        |id: &String| id.starts_with("builtin:") && id != "builtin:http" && id != "builtin:tool";
    let unjudged = ruling.decision == Verdict::Allow && ruling.rules.is_empty();
    ruling.action != Action::System && !unjudged && !ruling.rules.iter().any(built_in)
}

#[derive(Default)]
struct Tally {
    result: Replay,
    /// Where each difference is in the list.
    places: HashMap<(Action, String, Judgement), usize>,
    /// How many are listed: newly denied, newly allowed, and with other marks.
    listed: [usize; 3],
}

impl Tally {
    fn add(&mut self, event: &Event, after: Judgement) {
        let (result, ruling) = (&mut self.result, &event.ruling);
        let allowed = ruling.decision == Verdict::Allow;
        result.judged += event.count;
        result.marks_after.extend(after.gained.iter().cloned());
        let same_marks = after.gained.len() == ruling.gained.len()
            && after.gained.iter().all(|it| ruling.gained.contains(it));
        if allowed == after.allowed && same_marks {
            return;
        }
        let resource = words::resource(event);
        let uncertain = resource.contains(REDACTED);
        let kind = if allowed == after.allowed { 2 } else { usize::from(after.allowed) };
        match kind {
            2 => {}
            0 => result.newly_denied += event.count,
            _ => result.newly_allowed += event.count,
        }
        result.uncertain += if uncertain && kind != 2 { event.count } else { 0 };
        let key = (ruling.action, resource, after);
        if let Some(&place) = self.places.get(&key) {
            result.differences[place].count += event.count;
        } else if self.listed[kind] < MOST_DIFFERENCES {
            self.listed[kind] += 1;
            result.differences.push(Difference {
                seq: event.seq,
                action: ruling.action.name(),
                resource: key.1.clone(),
                count: event.count,
                before: Judgement {
                    allowed,
                    rules: ruling.rules.clone(),
                    gained: ruling.gained.clone(),
                },
                after: key.2.clone(),
                uncertain,
            });
            self.places.insert(key, result.differences.len() - 1);
        }
    }
}
