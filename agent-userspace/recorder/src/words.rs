//! What is said of a run's denials: to the user when it ends, and to the agent as it goes.

use std::collections::HashSet;
use std::fmt::Write as _;

use anyhow::Result;
use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_review::words;
use cerco_trace::{Denial, Trace, printable};

const RULES_SHOWN: usize = 6;
const TARGETS_SHOWN: usize = 3;
const LINES: usize = 10;
const LINE_LENGTH: usize = 600;

pub(crate) fn summary(trace: &Trace, id: &str, internal_errors: u64) -> Result<String> {
    let run = trace.run(id)?;
    let groups = cerco_review::denials(trace, &run)?;
    let denials: u64 = groups.iter().map(|group| group.count).sum();
    let verb = if run.totals.would_deny == 0 { "denied" } else { "denied or would be" };
    let mut text =
        format!("run {id} ended: {} operations recorded, {denials} {verb}", run.totals.operations);
    if !run.totals.model.is_empty() {
        write!(text, "\n  {}", words::spending(&run.totals.model))?;
    }
    for group in groups.iter().take(RULES_SHOWN) {
        let rules =
            if group.rules.is_empty() { "no rule permits".into() } else { group.rules.join(", ") };
        let reason =
            group.reason.as_deref().map(|reason| format!(": {reason}")).unwrap_or_default();
        write!(text, "\n  {}", printable(format!("{rules}{reason}").as_bytes()))?;
        for target in group.targets.iter().take(TARGETS_SHOWN) {
            let (action, resource) = (target.action.name(), printable(target.resource.as_bytes()));
            write!(
                text,
                "\n    #{} {action} {resource}{}",
                target.seq,
                words::times(target.count)
            )?;
        }
        if group.targets.len() > TARGETS_SHOWN {
            write!(text, "\n    and {} more", group.targets.len() - TARGETS_SHOWN)?;
        }
        let first = group.targets.first().filter(|_| group.rules.is_empty());
        if let Some(flag) = first.and_then(|it| words::flag_for(it.action, &it.resource)) {
            write!(text, "\n    {} would permit the first", printable(flag.as_bytes()))?;
            write!(text, "; `cerco watch` asks as it happens")?;
        }
    }
    // Programs mostly find a way round these, but one that has failed may not have.
    if run.exit_code != Some(0) {
        let tallies = cerco_review::overview(trace, &run)?.tallies;
        for tally in tallies.iter().filter(|tally| tally.ruling.is_routine()) {
            let (action, rules) = (tally.ruling.action.name(), tally.ruling.rules.join(", "));
            let list = format!("cerco events {id} --rule {}", tally.ruling.rules[0]);
            write!(
                text,
                "\n  also refused: {action}{}, by {rules}; see `{list}`",
                words::times(tally.count)
            )?;
        }
    }
    if let Some(losses) = words::losses(&run.totals) {
        write!(text, "\n  {losses}; the trace says when")?;
    }
    if internal_errors != 0 {
        write!(
            text,
            "\n  {internal_errors} operations were denied after an internal error; please report this"
        )?;
    }
    if denials != 0 {
        write!(text, "\n  `cerco show {id}` has the whole story")?;
    }
    Ok(text)
}

/// Denials as plain facts for a model. Empty if there were none.
pub(crate) fn for_agent(denials: &[Denial]) -> String {
    let mut seen = HashSet::new();
    let lines: Vec<String> = denials
        .iter()
        // The proxy has told the model of a tool.
        .filter(|it| {
            it.event.ruling.decision == Verdict::Deny && it.event.ruling.action != Action::Tool
        })
        .map(|Denial { event, reason }| {
            let cause = match event.ruling.rules.as_slice() {
                [] => "No rule permits it.".to_owned(),
                rules => {
                    format!("Rule {}. {}", rules.join(", "), reason.as_deref().unwrap_or_default())
                }
            };
            // The agent chose the resource, so it is quoted, and can't pass for our words.
            let resource: String = event.resource.chars().take(LINE_LENGTH).collect();
            format!(
                "- {} {resource:?}: {}",
                event.ruling.action.name(),
                printable(cause.trim_end().as_bytes())
            )
        })
        .filter(|line| seen.insert(line.clone()))
        .collect();
    if lines.is_empty() {
        return String::new();
    }
    let more = lines
        .len()
        .checked_sub(LINES + 1)
        .map(|extra| format!("\n- and {} more", extra + 1))
        .unwrap_or_default();
    format!(
        "This session runs under cerco, which enforces the user's policy. It just denied:\n{}{more}\n\
         The same rules apply to every program and path. Only the user can change them.",
        lines[..lines.len().min(LINES)].join("\n")
    )
}
