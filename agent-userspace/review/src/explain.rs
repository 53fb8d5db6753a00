//! Events beside the rules that decided them.

use std::collections::BTreeMap;

use cerco_core::Builtin;
use cerco_core::event::Verdict;
use cerco_trace::{Event, OPTIONAL, PolicyVersion, Process, Rule, Run, StoredPolicy, Trace};
use serde::Serialize;

use crate::Result;
use crate::digest::Overview;
use crate::story::{Done, Prompt, origin};

/// An event, with the rules and the processes behind it.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub event: Event,
    /// The deciding rules as they were then. One that no policy holds has no text.
    pub rules: Vec<Rule>,
    /// From the first process of the run to the caller.
    pub processes: Vec<Process>,
    /// Of the file that an `exec` ran.
    pub sha256: Option<String>,
    /// The tool call that caused it, and the prompt which that answered.
    pub call: Option<Done>,
    pub prompt: Option<Prompt>,
}

/// Explains the event `seq` of a run.
pub fn explain(trace: &Trace, run: &Run, seq: u64) -> Result<Explanation> {
    let (event, policies) = (trace.event(run, seq)?, trace.policies(run)?);
    let ruling = &event.ruling;
    let rule = |id: &String| {
        let written = StoredPolicy::find_rule(&policies, ruling.policy, id).cloned();
        written.unwrap_or_else(|| unwritten(id, ruling.decision))
    };
    let (call, prompt) =
        event.call.map(|call| origin(trace, run, call)).transpose()?.unwrap_or_default();
    Ok(Explanation {
        call,
        prompt,
        rules: ruling.rules.iter().map(rule).collect(),
        processes: trace.ancestry(run, &event)?,
        sha256: trace.program_hash(run, &event)?,
        event,
    })
}

fn unwritten(id: &str, decision: Verdict) -> Rule {
    let optional = (id == OPTIONAL).then_some("The program is known to carry on without this.");
    let reason = Builtin::from_id(id).map(Builtin::reason).or(optional).map(str::to_owned);
    Rule { id: id.to_owned(), forbid: decision != Verdict::Allow, reason, ..Rule::default() }
}

/// A rule, and how much it was used.
#[derive(Clone, Debug, Serialize)]
pub struct RuleHits {
    #[serde(flatten)]
    pub rule: Rule,
    /// The operations that it decided, in the whole run.
    pub hits: u64,
}

/// Each rule of `policy` in order, unused ones too, then any others that decided something.
pub fn rule_hits(policy: &PolicyVersion, overview: &Overview) -> Vec<RuleHits> {
    let mut counts: BTreeMap<&str, (u64, Verdict)> = BTreeMap::new();
    for tally in &overview.tallies {
        for id in &tally.ruling.rules {
            counts.entry(id).or_insert((0, tally.ruling.decision)).0 += tally.count;
        }
    }
    let mut written = |rule: &Rule| RuleHits {
        rule: rule.clone(),
        hits: counts.remove(rule.id.as_str()).map_or(0, |(hits, _)| hits),
    };
    let mut list: Vec<RuleHits> = policy.rules.iter().map(&mut written).collect();
    list.extend(
        counts
            .into_iter()
            .map(|(id, (hits, decision))| RuleHits { rule: unwritten(id, decision), hits }),
    );
    list
}
