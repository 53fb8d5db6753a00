//! The text of a learned policy.

use cerco_policy::write::{any_of, string};
use cerco_trace::printable;

#[derive(Clone, Default)]
pub(super) struct Draft {
    pub(super) text: String,
    pub(super) rules: usize,
}

impl Draft {
    pub(super) fn comment(&mut self, line: &str) {
        self.text += &format!("// {}\n", printable(line.as_bytes()));
    }

    pub(super) fn rule(&mut self, text: &str) {
        self.text += &format!("\n{text}\n");
        self.rules += 1;
    }

    /// Adds a permit for `actions` that holds under any of `conditions`, if there are any.
    pub(super) fn permit(&mut self, id: &str, note: &str, actions: &[&str], conditions: &[String]) {
        self.add(&format!("// {note}\n@id({})\npermit", string(id)), actions, conditions);
    }

    /// The same, for a forbid.
    pub(super) fn forbid(&mut self, id: &str, reason: &str, action: &str, conditions: &[String]) {
        let head = format!("@id({})\n@reason({})\nforbid", string(id), string(reason));
        self.add(&head, &[action], conditions);
    }

    fn add(&mut self, head: &str, actions: &[&str], conditions: &[String]) {
        if conditions.is_empty() {
            return;
        }
        let actions = Vec::from_iter(actions.iter().map(|action| format!("Action::\"{action}\"")));
        let (actions, condition) = (actions.join(", "), any_of(conditions));
        self.rule(&format!(
            "{head} (principal, action in [{actions}], resource)\nwhen {{\n  {condition}\n}};"
        ));
    }
}
