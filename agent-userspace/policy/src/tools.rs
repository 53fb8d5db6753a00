//! What a policy says of tools, before there is a call to judge.

use cerco_core::Action;

use crate::meaning::{Field, Formula, Test};
use crate::{Policy, Rule};

impl Policy {
    /// Whether any rule could forbid or mark a call.
    pub fn has_tool_rules(&self) -> bool {
        self.tool_rules().next().is_some()
    }

    /// The rules that could forbid or mark a call of some tool of `server`.
    pub fn rules_on_server(&self, server: &str) -> Vec<&Rule> {
        let known = |test: &Test| match test {
            Test::Text(Field::Server, patterns) => {
                Some(patterns.iter().any(|it| it.matches(server)))
            }
            _ => None,
        };
        let rules = self.tool_rules().filter(|(_, formula)| !formula.given(&known).is(false));
        rules.map(|(rule, _)| rule).collect()
    }

    fn tool_rules(&self) -> impl Iterator<Item = (&Rule, &Formula)> {
        let rules = self.rules().iter().zip(&self.meanings).filter(|(_, it)| it.restricts());
        rules.map(|(rule, it)| (rule, it.of(Action::Tool))).filter(|(_, it)| !it.is(false))
    }
}
