//! What a rule says of each action, as a formula over the few things that a request can vary.

mod formula;
mod lint;
mod lower;
mod lowering;
mod network;
mod pattern;
mod relations;
mod rule;
mod value;

pub(crate) use formula::{Field, Formula, Members, Shape, Test};
pub(crate) use lower::{lower, names_tool, span_of};
pub(crate) use lowering::{Bindings, Subject};
pub(crate) use network::Network;
pub(crate) use pattern::Pattern;
pub use pattern::special_root;
pub(crate) use rule::{ACTIONS, COMPILED, Meaning};
