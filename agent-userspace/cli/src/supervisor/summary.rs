//! What is said when a run ends.

use std::fmt::Write as _;

use anyhow::Result;
use cerco_review::words;
use cerco_trace::{Trace, printable};

use crate::messages::say;

const RULES_SHOWN: usize = 6;
const TARGETS_SHOWN: usize = 3;

pub(super) fn print(trace: &Trace, id: &str, internal_errors: u64) -> Result<()> {
    let run = trace.run(id)?;
    let groups = cerco_review::denials(trace, &run)?;
    let denials: u64 = groups.iter().map(|group| group.count).sum();
    let verb = if run.totals.would_deny == 0 { "denied" } else { "denied or would be" };
    let mut text =
        format!("run {id} ended: {} operations recorded, {denials} {verb}", run.totals.operations);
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
    say!("{text}");
    Ok(())
}
