//! Lays automata and diagrams out as `cerco_core::table` describes.

use std::rc::Rc;

use cerco_core::table::{
    Attribute, LANES, SETTLED, VACANT, WORDS, entry, header, node, slot, symbol,
};
use rustc_hash::FxHashMap;

use super::automaton::{Automaton, State};
use super::blanks::{Blank, DIGITS, STAND_INS};
use super::diagram::{Diagrams, Id, Node, Variable};
use crate::meaning::Field;

/// How far behind the latest row a search for room starts.
const LOOK_BACK: usize = 384;
const FIXED_SYMBOLS: [u32; 3] = [symbol::DEFAULT, symbol::CLASS, symbol::EQUIVALENCE];

pub(super) struct Emitter {
    pub(super) words: Vec<u32>,
    /// By number, the rules of each set that a leaf names.
    pub(super) rule_sets: Vec<Rc<[u32]>>,
    pub(super) blanks: Vec<Blank>,
    rule_set_numbers: FxHashMap<Rc<[u32]>, u16>,
    /// A bit per word that a row uses.
    taken: Vec<u64>,
    latest_row: usize,
    offsets: FxHashMap<Id, u32>,
}

/// None for the strings of HTTP requests, which have no tables.
pub(super) fn attribute(field: Field) -> Option<Attribute> {
    Some(match field {
        Field::Path => Attribute::Path,
        Field::Name => Attribute::Name,
        Field::Command => Attribute::Command,
        Field::ProgramPath => Attribute::ProgramPath,
        Field::ProgramName => Attribute::ProgramName,
        Field::Host => Attribute::Host,
        Field::CommandLine => Attribute::CommandLine,
        Field::Scheme | Field::Method | Field::UrlPath | Field::Query => return None,
        Field::Tool | Field::Server => return None,
    })
}

/// The slot that holds `variable`, and its bit there if it is only one.
pub(super) fn place(variable: Variable) -> Option<(usize, Option<usize>)> {
    Some(match variable {
        Variable::Place(field, lane) | Variable::Text(field, lane) => {
            (attribute(field)?.slot(lane), None)
        }
        Variable::CommandLine(lane) => (Attribute::CommandLine.slot(lane), None),
        Variable::Family => (slot::FAMILY, None),
        Variable::Address(word) => (slot::ADDRESS + word, None),
        Variable::Protocol => (slot::PROTOCOL, None),
        Variable::SameRun => (slot::SAME_RUN, None),
        Variable::HarmlessConfig => (slot::HARMLESS_CONFIG, None),
        Variable::IgnoresCase => (slot::IGNORES_CASE, None),
        Variable::HardLinked => (slot::HARD_LINKED, None),
        Variable::Empty => (slot::EMPTY, None),
        Variable::Port => (slot::PORT, None),
        Variable::Mark(bit) => (slot::MARKS, Some(bit)),
        Variable::Argument(class) => (slot::ARGUMENTS + class / 32, Some(class % 32)),
    })
}

impl Emitter {
    pub(super) fn new() -> Self {
        let empty: Rc<[u32]> = Rc::default();
        Self {
            words: vec![0; header::END],
            rule_sets: vec![empty.clone()],
            rule_set_numbers: [(empty, 0)].into_iter().collect(),
            blanks: Vec::new(),
            taken: Vec::new(),
            latest_row: 0,
            offsets: FxHashMap::default(),
        }
    }

    /// Adds the automaton of `slot`, which only files that ignore case may need. All of them must come before any diagram.
    pub(super) fn automaton(
        &mut self,
        (slot, caseless): (usize, bool),
        automaton: &Automaton,
        class: impl Fn(u32) -> u32,
        equivalence: &[u32],
    ) -> Option<()> {
        let bytes = |state| automaton.edges(state).iter().map(|edge| edge.0);
        let stand_ins = |state| bytes(state).filter(|byte| STAND_INS.contains(byte));
        let symbols = |state| {
            let room = if stand_ins(state).next().is_some() { DIGITS } else { &[] };
            let bytes = bytes(state).chain(room.iter().copied()).map(u32::from);
            FIXED_SYMBOLS.into_iter().chain(bytes).map(|symbol| symbol as usize)
        };
        let rows = automaton.states().map(|state| self.claim_row(symbols(state)));
        let rows = rows.collect::<Option<Vec<_>>>()?;
        let target = |state: State| {
            rows[state as usize] + if automaton.is_settled(state) { SETTLED } else { 0 }
        };
        for state in automaton.states() {
            let row = rows[state as usize];
            self.blanks.extend(stand_ins(state).map(|stand_in| Blank { row, stand_in, caseless }));
            let fixed = FIXED_SYMBOLS.into_iter().zip([
                target(automaton.default(state)),
                class(automaton.class(state)),
                equivalence.get(state as usize).copied().unwrap_or(0),
            ]);
            let bytes = automaton.edges(state).iter().map(|&(byte, to)| (byte.into(), target(to)));
            for (symbol, value) in fixed.chain(bytes) {
                self.words[(row + symbol) as usize] = entry(symbol, value);
            }
        }
        if slot < Attribute::Name.slot(LANES) {
            self.words[header::CASELESS_STARTS + slot] = target(0);
        }
        if !caseless {
            self.words[header::STARTS + slot] = target(0);
        }
        Some(())
    }

    /// Takes the first offset at which all of `symbols` are vacant, trying 64 at a time.
    fn claim_row(&mut self, symbols: impl Iterator<Item = usize> + Clone) -> Option<u32> {
        let mut first = self.latest_row.saturating_sub(LOOK_BACK).max(header::END);
        let row = loop {
            let clashes =
                symbols.clone().fold(0, |all, symbol| all | self.taken_from(first + symbol));
            if clashes != u64::MAX {
                break first + clashes.trailing_ones() as usize;
            }
            first += 64;
        };
        self.latest_row = self.latest_row.max(row);
        let end = self.latest_row + symbol::EQUIVALENCE as usize + 1;
        self.words.resize(end, VACANT);
        self.taken.resize(end.div_ceil(64), 0);
        symbols.for_each(|symbol| self.taken[(row + symbol) / 64] |= 1 << ((row + symbol) % 64));
        (end <= WORDS).then_some(row as u32)
    }

    fn taken_from(&self, offset: usize) -> u64 {
        let word = |index: usize| u128::from(self.taken.get(index).copied().unwrap_or(0));
        ((word(offset / 64) | word(offset / 64 + 1) << 64) >> (offset % 64)) as u64
    }

    /// Adds a diagram, sharing what is there already, and returns its offset.
    pub(super) fn diagram(&mut self, diagrams: &Diagrams, root: Id) -> Option<u32> {
        for id in diagrams.reachable(&[root]) {
            if self.offsets.contains_key(&id) {
                continue;
            }
            let offset = match diagrams.node(id) {
                Node::Leaf(leaf) => {
                    let rule_set = self.rule_set(&leaf.rules)?;
                    self.push([node::LEAF, leaf.flags, leaf.marks, rule_set.into()])?
                }
                Node::Branch(variable, edges) => self.search(*variable, edges)?,
            };
            self.offsets.insert(id, offset);
        }
        self.offsets.get(&root).copied()
    }

    /// A binary search of `edges`.
    fn search(&mut self, variable: Variable, edges: &[(u32, Id)]) -> Option<u32> {
        if let [(_, only)] = edges {
            return self.offsets.get(only).copied();
        }
        let (low, high) = edges.split_at(edges.len() / 2);
        let (test, operand) = match place(variable)? {
            (slot, None) => (slot as u32 | node::AT_LEAST, high[0].0),
            (slot, Some(bit)) => (slot as u32 | node::ANY_BIT, 1 << bit),
        };
        let (low, high) = (self.search(variable, low)?, self.search(variable, high)?);
        self.push([test, operand, low, high])
    }

    fn rule_set(&mut self, rules: &Rc<[u32]>) -> Option<u16> {
        if let Some(number) = self.rule_set_numbers.get(rules) {
            return Some(*number);
        }
        let number = u16::try_from(self.rule_sets.len()).ok()?;
        self.rule_set_numbers.insert(rules.clone(), number);
        self.rule_sets.push(rules.clone());
        Some(number)
    }

    fn push(&mut self, node: [u32; node::WORDS]) -> Option<u32> {
        self.words.resize(self.words.len().next_multiple_of(node::WORDS), VACANT);
        self.words.extend(node);
        (self.words.len() <= WORDS).then(|| (self.words.len() - node.len()) as u32)
    }
}
