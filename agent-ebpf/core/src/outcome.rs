//! The result of the decision function.

use bytemuck::{Pod, Zeroable};

use crate::table::{DIAGRAMS, leaf};

/// What a policy says of one request.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Outcome {
    /// The deciding rules, as numbers of rule sets. 0 is the empty set.
    pub rule_sets: [u16; DIAGRAMS],
    /// The [`leaf`] flags of all the diagrams together.
    pub flags: u32,
    /// The marks that the request adds to those it came with. None if it is denied.
    pub gained: u32,
    /// The slot groups that were tested on the way. The others made no difference.
    pub consulted: u32,
    /// The [`crate::table::header::VERSION`] of the table.
    pub version: u32,
}

impl Outcome {
    /// Whether a rule permits it and none forbids it.
    #[inline(always)]
    pub const fn allowed(&self) -> bool {
        self.flags == leaf::PERMIT
    }

    /// Whether a built-in rule forbids it.
    #[inline(always)]
    pub const fn builtin(&self) -> bool {
        self.flags & leaf::BUILTIN != 0
    }
}
