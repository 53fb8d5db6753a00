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

/// The actions that a rule can speak of.
pub(crate) const ACTIONS: &[Action] = Action::ALL.split_at(Action::COMPILED + 1).0;

/// One rule, as the compiler sees it.
#[derive(Clone, Debug)]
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
}
