//! The layout of a compiled policy: one array of 32-bit words.
//!
//! A request is a vector of *values*, one per [`slot`]. Automata turn its strings into values, and
//! decision diagrams turn the values into an outcome.
//!
//! # Header
//!
//! See [`header`]. A list in it ends at the first 0 or when it is full.
//!
//! # Automata
//!
//! Each string [`Attribute`] has up to [`LANES`] automata, run side by side over its bytes. A state
//! is the offset of a sparse row, with [`SETTLED`] added if no input ever leaves it. Rows
//! interleave, each at an offset of its own. The word at `row + symbol` is [`entry`]`(symbol,
//! target)` if the row has that symbol. If not, it is another row's entry or [`VACANT`], and
//! [`symbol::DEFAULT`] applies. Every row has the three symbols in [`symbol`].
//!
//! Lane 0 of [`Attribute::Path`] serves the built-in rules and nothing else, so that they can be
//! held apart in audit mode. [`Attribute::Argument`] has one lane at most; the class of each
//! argument is a bit in [`slot::ARGUMENTS`], and class 0 is every argument that no rule names.
//!
//! For a file whose filesystem ignores case, the path and the name start from
//! [`header::CASELESS_STARTS`]. That list has more lanes, which match in every spelling.
//!
//! # Diagrams
//!
//! A node is four words, `[test, operand, if_false, if_true]`, where `test` is a slot plus one of
//! [`node::AT_LEAST`] and [`node::ANY_BIT`]. A leaf is `[node::LEAF, flags, marks, rule_set]`.
//!
//! An action's rules are spread over up to [`DIAGRAMS`] diagrams. A leaf's `rule_set` numbers the
//! satisfied forbids if there are any, else the satisfied permits; 0 is the empty set.
//!
//! Each action on a path has one more diagram, its *rights*: all the rules at once, with leaves
//! that hold only the verdict ([`leaf::PERMIT`] or no flag) and the marks. It tests the path, the
//! name and their context before anything else, and equal sub-diagrams share one offset.

/// The most words in a table: 4 MiB.
pub const WORDS: usize = 1 << 20;
/// The most automata for one attribute.
pub const LANES: usize = 8;
/// The most diagrams for one action.
pub const DIAGRAMS: usize = 8;
/// The most marks in a policy: the bits of one word.
pub const MAX_MARKS: usize = 32;
/// The most argument classes, class 0 included.
pub const MAX_ARGUMENT_CLASSES: usize = 32 * (slot::COUNT - slot::ARGUMENTS);
/// The most nodes on one route through a diagram.
pub const MAX_DEPTH: usize = 8192;

/// Added to a state that no input leaves, so that a scan can stop there.
pub const SETTLED: u32 = WORDS as u32;
/// How many low bits of an [`entry`] hold its symbol.
pub const SYMBOL_BITS: u32 = 10;
/// Fills the words between rows. No symbol matches it.
pub const VACANT: u32 = (1 << SYMBOL_BITS) - 1;

/// One word of a row.
pub const fn entry(symbol: u32, target: u32) -> u32 {
    target << SYMBOL_BITS | symbol
}

/// The symbols past the 256 bytes.
pub mod symbol {
    /// The next state for bytes that the row lacks.
    pub const DEFAULT: u32 = 256;
    /// The value of a string that ends here.
    pub const CLASS: u32 = 257;
    /// On path lanes: equal in two states when every ending gives both the same rights.
    pub const EQUIVALENCE: u32 = 258;
}

/// A string that rules can test.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Attribute {
    Path,
    Name,
    ProgramPath,
    ProgramName,
    Host,
    Command,
    CommandLine,
    Argument,
}

impl Attribute {
    /// How many attributes there are.
    pub const COUNT: usize = 8;

    /// Where the class found by `lane` is kept.
    pub const fn slot(self, lane: usize) -> usize {
        self as usize * LANES + lane
    }

    /// This attribute in a set of slot groups.
    pub const fn group(self) -> u32 {
        slot::group(self.slot(0))
    }
}

/// Where a request keeps the values that are not strings.
pub mod slot {
    use super::{Attribute, LANES};

    /// An endpoint's port.
    pub const PORT: usize = Attribute::COUNT * LANES;
    /// 0 for IPv4, 1 for IPv6.
    pub const FAMILY: usize = PORT + LANES;
    /// Four words, most significant first. IPv4 uses the first, and the rest are 0.
    pub const ADDRESS: usize = FAMILY + 1;
    /// A [`crate::Protocol`].
    pub const PROTOCOL: usize = FAMILY + LANES;
    /// 0 or 1.
    pub const SAME_RUN: usize = PROTOCOL + LANES;
    /// 0 or 1.
    pub const HARMLESS_CONFIG: usize = SAME_RUN + 1;
    /// 0 or 1.
    pub const HARD_LINKED: usize = SAME_RUN + 2;
    /// 0 or 1.
    pub const EMPTY: usize = SAME_RUN + 3;
    /// A bit per mark.
    pub const MARKS: usize = SAME_RUN + LANES;
    /// 0 or 1. Diagrams test it first.
    pub const IGNORES_CASE: usize = MARKS + LANES;
    /// From here to the end, a bit per argument class.
    pub const ARGUMENTS: usize = 128;
    /// How many slots a request has.
    pub const COUNT: usize = 256;

    /// The bit that stands for `slot` and its neighbours in a set of slot groups.
    pub const fn group(slot: usize) -> u32 {
        1 << (slot % COUNT / LANES)
    }

    /// The groups that say where the resource is.
    pub const PATH_GROUPS: u32 =
        Attribute::Path.group() | Attribute::Name.group() | group(IGNORES_CASE);
    /// The groups that depend on the caller's program.
    pub const PROGRAM_GROUPS: u32 = Attribute::ProgramPath.group() | Attribute::ProgramName.group();
    /// The groups that depend on an exec's arguments.
    pub const ARGUMENT_GROUPS: u32 = Attribute::CommandLine.group() | !(group(ARGUMENTS) - 1);
}

/// Offsets in the header.
pub mod header {
    use super::{Attribute, DIAGRAMS, LANES};
    use crate::Action;

    /// Which of the run's policies this is, from 1. The compiler leaves it 0.
    pub const VERSION: usize = 0;
    /// Per attribute, a list of [`LANES`] start states.
    pub const STARTS: usize = 1;
    /// Per action, a list of [`DIAGRAMS`] roots.
    pub const ROOTS: usize = STARTS + Attribute::COUNT * LANES;
    /// Per action, the root of its rights; 0 for actions on endpoints.
    pub const RIGHTS: usize = ROOTS + Action::COMPILED * DIAGRAMS;
    /// The other lists of start states of the path and the name.
    pub const CASELESS_STARTS: usize = RIGHTS + Action::COMPILED;
    /// 1 if any rule asks whether the run made a file.
    pub const FILES_TEST_SAME_RUN: usize = CASELESS_STARTS + 2 * LANES;
    /// The header's length.
    pub const END: usize = FILES_TEST_SAME_RUN + 1;
}

/// An inner node or a leaf.
pub type Node = [u32; node::WORDS];

/// The kinds of diagram node.
pub mod node {
    /// A node's size. Its offset is a multiple of this.
    pub const WORDS: usize = 4;
    /// True when the value is at least the operand.
    pub const AT_LEAST: u32 = 0;
    /// True when the value shares a bit with the operand.
    pub const ANY_BIT: u32 = 1 << 8;
    /// In place of a test: this node is a leaf.
    pub const LEAF: u32 = 1 << 9;
}

/// The flags of a leaf.
pub mod leaf {
    /// A `permit` is satisfied.
    pub const PERMIT: u32 = 1;
    /// A `forbid` is satisfied.
    pub const FORBID: u32 = 2;
    /// With [`FORBID`]: by a built-in rule, which holds in audit mode too.
    pub const BUILTIN: u32 = 4;
}

/// Read access to a table.
pub trait Table {
    /// The word at `offset` modulo [`WORDS`]; 0 past the table's end.
    fn word(&self, offset: u32) -> u32;

    /// The node or leaf at `offset`.
    #[inline(always)]
    fn node(&self, offset: u32) -> Node {
        [0, 1, 2, 3].map(|index| self.word(offset + index))
    }
}

impl Table for [u32] {
    #[inline(always)]
    fn word(&self, offset: u32) -> u32 {
        self.get(offset as usize % WORDS).copied().unwrap_or(0)
    }
}
