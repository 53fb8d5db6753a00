//! `cerco check`: what would the policy say?

use std::process::ExitCode;

use anyhow::Result;
use cerco_core::Builtin;
use cerco_trace::printable;
use serde_json::json;

use super::options::{Caller, PolicyArgs};
use super::output::{print, status};
use super::question::{Answer, Question, describe};

#[derive(clap::Args, Debug)]
pub(crate) struct Check {
    #[command(flatten)]
    question: Question,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Check {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (policy, setting) = self.policy.load(&Caller::current()?)?;
        let Answer { resource, ruling, unreachable } = self.question.ask(&policy, &setting)?;
        let decision = if ruling.allowed { "allow" } else { "deny" };
        let (action, resource) = (self.question.action.name(), describe(&resource));
        let marks = policy.mark_names(ruling.gained);
        let reasons = ruling.rules.iter().map(|id| match policy.rule(id) {
            Some(rule) => rule.reason.as_deref(),
            None => Builtin::from_id(id).map(Builtin::reason),
        });
        if self.json {
            print(json!({
                "action": action,
                "resource": resource,
                "decision": decision,
                "rules": ruling.rules,
                "reasons": reasons.collect::<Vec<_>>(),
                "marks": marks,
            }))?;
            return Ok(status(ruling.allowed));
        }
        let mut lines: Vec<_> = (ruling.rules.iter().zip(reasons))
            .map(|(id, reason)| reason.map_or(format!("by {id}"), |why| format!("by {id}: {why}")))
            .collect();
        lines.extend(ruling.rules.is_empty().then(|| "no rule permits it".into()));
        lines.extend(marks.iter().map(|mark| format!("adds the mark {mark}")));
        lines.extend(
            unreachable.then(|| "note: the policy lets no connection reach this host".into()),
        );
        let details = lines.iter().map(|line| format!("\n  {}", printable(line.as_bytes())));
        print(format!("{decision} {action} {resource}{}", details.collect::<String>()))?;
        Ok(status(ruling.allowed))
    }
}
