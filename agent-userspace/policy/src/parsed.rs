//! A policy's rules in the form that Cedar's own authorizer takes.

use std::collections::HashSet;
use std::sync::OnceLock;

use cedar_policy::PolicySet;

pub(crate) struct Parsed {
    pub(crate) set: PolicySet,
    /// Of each rule, in the policy.
    pub(crate) places: Vec<usize>,
    /// Of the ids that the rules name.
    pub(crate) id_lengths: Lengths,
}

pub(crate) type Lengths = HashSet<usize>;

/// The bound text is parsed only when first needed.
#[derive(Default)]
pub(crate) struct ParsedRules {
    pub(crate) every_rule: OnceLock<Option<Parsed>>,
    /// The proxy asks on every request, so it gets just the rules that could matter.
    pub(crate) http_rules: OnceLock<Option<Parsed>>,
    pub(crate) tool_rules: OnceLock<Option<Parsed>>,
}
