//! Why a policy doesn't fit in a table.

use cerco_core::table::{MAX_ARGUMENT_CLASSES, WORDS};

use crate::Error;

/// What a policy needs too much of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource {
    Table,
    Lanes,
    Diagrams,
    Arguments,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Overflow {
    pub(crate) resource: Resource,
    /// The rule that most needs a look.
    pub(crate) rule: usize,
}

impl Overflow {
    pub(super) fn of_diagrams(rule: usize) -> Self {
        Self { resource: Resource::Diagrams, rule }
    }

    pub(crate) fn explain(self, id: &str) -> Error {
        let (problem, hint) = match self.resource {
            Resource::Table => (
                format!("the policy needs a table larger than {} MiB", (WORDS * 4) >> 20),
                "name folders rather than the files in them",
            ),
            Resource::Lanes => (
                "too many patterns can match one string at once".into(),
                "give patterns like \"*word*\" a fixed start, or make their rules alike in all else",
            ),
            Resource::Diagrams => (
                "the rules' conditions combine in too many ways".into(),
                "test fewer attributes in each rule, or merge rules that differ in one literal",
            ),
            Resource::Arguments => (
                format!("the rules name more than {} arguments", MAX_ARGUMENT_CLASSES - 1),
                "match `context.commandLine` with a pattern instead",
            ),
        };
        Error::new(format!("rule `{id}` doesn't fit: {problem}")).hint(hint)
    }
}
