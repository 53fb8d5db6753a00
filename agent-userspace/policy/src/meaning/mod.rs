//! What a rule says of each action, as a formula over the few things that a request can vary.

mod formula;
mod lint;
mod lower;
mod pattern;
mod relations;
mod value;

pub(crate) use formula::{Field, Formula, Members, Shape, Test};
pub(crate) use lower::{Bindings, Subject, lower, span_of};
pub(crate) use pattern::{Pattern, special_root};
pub(crate) use value::Network;

use cerco_core::Action;
use serde::{Deserialize, Serialize};

/// The actions that a rule can speak of.
pub(crate) const ACTIONS: &[Action] = Action::ALL.split_at(Action::COMPILED + 1).0;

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
        &self.formulas[action as usize]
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
