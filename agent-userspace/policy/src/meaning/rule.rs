//! A rule as a formula for each action.

use cerco_core::Action;
use cerco_core::table::leaf;
use serde::{Deserialize, Serialize};

use super::formula::{Formula, Members, Test};

/// The actions that a rule can speak of.
pub(crate) const ACTIONS: &[Action] = {
    use Action::*;
    &[Read, Write, Create, Delete, SetAttributes, Exec, Connect, ConnectUnix, Listen, Http, Tool]
};

/// Those of them that a table decides.
pub(crate) const COMPILED: &[Action] = ACTIONS.split_at(Action::COMPILED).0;

/// One rule, as the compiler sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Meaning {
    /// When it is satisfied, for each of [`ACTIONS`].
    pub(crate) formulas: Vec<Formula>,
    /// The flags of the leaves where it is.
    pub(crate) flags: u32,
    pub(crate) mark: Option<String>,
}

impl Meaning {
    pub(crate) fn of(&self, action: Action) -> &Formula {
        &self.formulas[(action as usize).min(ACTIONS.len() - 1)]
    }

    /// Whether it adds anything to a permit for all.
    pub(crate) fn restricts(&self) -> bool {
        self.flags != leaf::PERMIT || self.mark.is_some()
    }

    /// The marks that it tests by name.
    pub(crate) fn tested_marks(&self) -> Vec<&String> {
        let mut tested = Vec::new();
        for formula in &self.formulas {
            formula.each_test(&mut |test| match test {
                Test::Has(Members::Marks, mark) => tested.push(mark),
                Test::Within(Members::Marks, marks) => tested.extend(marks),
                _ => {}
            });
        }
        tested
    }

    /// Whether holding `mark` can change what it says.
    pub(crate) fn depends_on(&self, mark: &String) -> bool {
        let mut whole_set = false;
        let mut note = |test: &Test| whole_set |= matches!(test, Test::Within(Members::Marks, _));
        self.formulas.iter().for_each(|formula| formula.each_test(&mut note));
        whole_set || self.tested_marks().contains(&mark)
    }
}
