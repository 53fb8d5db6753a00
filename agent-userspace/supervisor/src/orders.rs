//! Carrying out an operator's orders.

use anyhow::{Context, Result, bail, ensure};
use cerco_core::Builtin;
use cerco_core::event::{Rules, Verdict};
use cerco_policy::{Effect, Policy};
use cerco_recorder::{Denied, Request};
use cerco_trace::printable;

use crate::control::Order;
use crate::supervisor::{Supervisor, describe};

impl Supervisor {
    /// Gives the text to show.
    pub(crate) fn carry_out(&mut self, order: Order, author: &str) -> Result<String> {
        let word = match order {
            Order::Allow { seq } => return self.allow(seq, author),
            Order::Reload => return self.reload(author),
            Order::Pause => self.enforcement.members.freeze(true).map(|()| "pause")?,
            Order::Resume => self.enforcement.members.freeze(false).map(|()| "resume")?,
            Order::Stop => "stop",
        };
        let rules = Rules::Named(vec![format!("control:{word}")]);
        self.note(&format!("{word}, by {author}"), Verdict::Allow, rules);
        Ok(String::new())
    }

    /// The new version is in the trace before it decides anything.
    fn replace_policy(&mut self, policy: Policy, author: &str, change: &str) -> Result<()> {
        self.enforcement.check(&policy)?;
        let described = describe(&policy, self.enforcement.version + 1, author, change);
        self.recorder.ask::<()>(&Request::AddPolicy(described))?;
        self.enforcement.enforce(policy.into())
    }

    fn reload(&mut self, author: &str) -> Result<String> {
        self.request.setting.marks = self.enforcement.policy.marks().to_vec();
        let policy = Policy::load(&self.request.selection, &self.request.setting);
        self.replace_policy(policy.context("the old policy stays in force")?, author, "reload")?;
        Ok(String::new())
    }

    /// Adds to the policy as it is bound, so edits to its files don't come in unasked.
    fn allow(&mut self, seq: u64, author: &str) -> Result<String> {
        let Denied { action, resource, program, rules } =
            self.recorder.ask(&Request::Denial(seq))?;
        if let Some(builtin) = rules.iter().find_map(|id| Builtin::from_id(id)) {
            bail!("no rule can allow this: {}. {}", builtin.id(), builtin.reason());
        }
        let (current, marks) = (&self.enforcement.policy, self.enforcement.state.marks());
        let ask = |policy: &Policy| policy.decide(action, &resource, &program, marks);
        ensure!(!ask(current).allowed, "the policy now in force allows event {seq}");

        let id = format!("allowed-{}-{seq}", self.connection.id());
        let permit = cerco_policy::write::narrowest_permit(&id, action, &resource);
        let text = format!("{}\n{}\n", current.text(), permit.as_deref().unwrap_or_default());
        let widened = Policy::from_bound(&text, current.agent(), current.user())?;
        let ruling = ask(&widened);
        if let Some(forbid) = ruling
            .rules
            .iter()
            .filter_map(|id| widened.rule(id))
            .find(|rule| rule.effect == Effect::Forbid)
        {
            let (id, reason) =
                (printable(forbid.id.as_bytes()), forbid.reason.as_deref().unwrap_or_default());
            let remedy = if ruling.builtin {
                "It is built in."
            } else {
                "Edit it and reload, or start the next run with --drop-rule."
            };
            bail!(
                "the rule {id} forbids this, and a forbid beats any permit. {}\n{remedy}",
                printable(reason.as_bytes())
            );
        }
        let permit = permit
            .filter(|_| ruling.allowed)
            .context("no rule can name exactly this event; write a wider one and reload")?;
        self.replace_policy(widened, author, &format!("allow {seq}"))?;
        self.request.selection.texts.push((id, permit.clone()));
        Ok(permit)
    }
}
