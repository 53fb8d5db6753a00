//! Deterministic automata over bytes, which tell which languages a string belongs to.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::limits;
use crate::meaning::Pattern;

pub(crate) type State = u32;
type Edges = Vec<(u8, State)>;

/// Starts in state 0.
#[derive(Clone)]
pub(crate) struct Automaton {
    rows: Vec<Row>,
    edges: Vec<(u8, State)>,
    /// Per class, the languages that its strings belong to. Class 0 has none.
    pub(crate) classes: Vec<Vec<u32>>,
}

#[derive(Clone, Copy)]
struct Row {
    /// Where its edges end. They start where the previous row's do.
    end: u32,
    default: State,
    class: u32,
}

/// Numbers things in the order of their first appearance.
pub(crate) struct Numbering<T> {
    numbers: FxHashMap<Vec<T>, u32>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub(crate) fn new() -> Self {
        Self { numbers: FxHashMap::default() }
    }

    /// The number of `key`, and whether it is new.
    pub(crate) fn number(&mut self, key: &[T]) -> (u32, bool) {
        if let Some(number) = self.numbers.get(key) {
            return (*number, false);
        }
        let number = self.numbers.len() as u32;
        self.numbers.insert(key.to_vec(), number);
        (number, true)
    }
}

impl Automaton {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// The least number of table words that it needs.
    pub(crate) fn words(&self) -> usize {
        3 * self.rows.len() + self.edges.len()
    }

    pub(crate) fn states(&self) -> std::ops::Range<State> {
        0..self.rows.len() as State
    }

    /// The bytes, in order, that lead elsewhere than the default.
    pub(crate) fn edges(&self, state: State) -> &[(u8, State)] {
        let start = state.checked_sub(1).map_or(0, |before| self.rows[before as usize].end);
        &self.edges[start as usize..self.rows[state as usize].end as usize]
    }

    pub(crate) fn default(&self, state: State) -> State {
        self.rows[state as usize].default
    }

    pub(crate) fn class(&self, state: State) -> u32 {
        self.rows[state as usize].class
    }

    pub(crate) fn next(&self, state: State, byte: u8) -> State {
        let edge = self.edges(state).iter().find(|edge| edge.0 == byte);
        edge.map_or(self.default(state), |edge| edge.1)
    }

    pub(crate) fn is_settled(&self, state: State) -> bool {
        self.default(state) == state && self.edges(state).is_empty()
    }

    fn is_dead(&self, state: State) -> bool {
        self.class(state) == 0 && self.is_settled(state)
    }

    fn with_classes(classes: Vec<Vec<u32>>) -> Self {
        Self { rows: Vec::new(), edges: Vec::new(), classes }
    }

    /// Ends a row with the edges pushed since the last one.
    fn end_row(&mut self, default: State, class: u32) {
        self.rows.push(Row { end: self.edges.len() as u32, default, class });
    }

    /// Accepts what `pattern` matches, as `language`.
    ///
    /// Each piece after a wildcard is a Knuth-Morris-Pratt search. Its first occurrence is as good
    /// as any, so a search never returns to the piece before.
    pub(crate) fn of_pattern(pattern: &Pattern, language: u32) -> Self {
        let mut automaton = Self::with_classes(vec![Vec::new(), vec![language]]);
        let dead = (pattern.len() - pattern.pieces().len() + 1) as State;
        for byte in pattern.head().bytes() {
            automaton.edges.push((byte, automaton.len() as State + 1));
            automaton.end_row(dead, 0);
        }
        // The search's start, and the state it would be in had the match begun one byte later.
        let (mut start, mut fallback) = (dead, None);
        for piece in &pattern.pieces()[1..] {
            (start, fallback) = (automaton.len() as State, None);
            for byte in piece.bytes() {
                let mut row = fallback.map_or(Vec::new(), |state| automaton.edges(state).to_vec());
                row.retain(|edge| edge.0 != byte);
                row.push((byte, automaton.len() as State + 1));
                row.sort_unstable();
                fallback = Some(fallback.map_or(start, |state| automaton.next(state, byte)));
                automaton.edges.extend(row);
                automaton.end_row(start, 0);
            }
        }
        if let Some(state) = fallback {
            automaton.edges.extend(automaton.edges(state).to_vec());
        }
        automaton.end_row(start, 1);
        if !pattern.head().is_empty() || pattern.is_exact() {
            automaton.end_row(dead, 0);
        }
        automaton
    }

    /// Accepts as `language`. Each row is its edges in order, its default, and whether it accepts.
    pub(super) fn of_rows(rows: Vec<(Edges, State, bool)>, language: u32) -> Self {
        let mut automaton = Self::with_classes(vec![Vec::new(), vec![language]]);
        for (edges, default, accepts) in rows {
            automaton.edges.extend(edges);
            automaton.end_row(default, accepts.into());
        }
        automaton
    }

    /// Takes ASCII capitals as it takes small letters. It must have no edge for any.
    pub(super) fn with_capitals(self) -> Self {
        let mut both = Self::with_classes(Vec::new());
        for state in self.states() {
            let (start, edges) = (both.edges.len(), self.edges(state));
            let letters = edges.iter().filter(|edge| edge.0.is_ascii_lowercase());
            both.edges.extend(letters.map(|&(byte, to)| (byte.to_ascii_uppercase(), to)));
            both.edges.extend(edges);
            both.edges[start..].sort_unstable();
            both.end_row(self.default(state), self.class(state));
        }
        Self { classes: self.classes, ..both }
    }

    /// Runs all of `parts` at once, unless that takes more than `most_words`.
    ///
    /// A state lists only the parts still alive, so many literals cost what a trie would.
    pub(crate) fn product(parts: &[&Self], most_words: usize) -> Option<Self> {
        Self::run_together(parts, most_words, false)
    }

    /// Like [`Self::product`], but once a part has accepted for good, the others are forgotten.
    pub(crate) fn race(parts: &[&Self], most_words: usize) -> Option<Self> {
        Self::run_together(parts, most_words, true)
    }

    fn run_together(parts: &[&Self], most_words: usize, racing: bool) -> Option<Self> {
        type Member = (u32, State);
        let part = |index: u32| parts[index as usize];
        let alive = |&(index, state): &Member| !part(index).is_dead(state);
        let mut product = Self::with_classes(vec![Vec::new()]);
        let (mut states, mut classes) = (Numbering::<Member>::new(), Numbering::new());
        classes.number(&[]);
        let start: Vec<Member> = (0..parts.len() as u32).map(|index| (index, 0)).collect();
        states.number(&start);
        let mut queue = std::collections::VecDeque::from([start]);
        let (mut defaults, mut moves, mut target, mut languages) = (vec![], vec![], vec![], vec![]);
        // Parts that stay alive beside a long one are listed in each of its states.
        let own_states: usize = parts.iter().map(|part| part.len()).sum();
        let (mut listed, most_listed) = (0, limits::STEPS + 4 * own_states);
        while let Some(members) = queue.pop_front() {
            let mut number = |members: &[Member]| {
                listed += members.len();
                let won = |&&(index, state): &&Member| racing && part(index).is_settled(state);
                let members = members.iter().find(won).map_or(members, std::slice::from_ref);
                let (state, new) = states.number(members);
                if new {
                    queue.push_back(members.to_vec());
                }
                state
            };
            defaults.clear();
            moves.clear();
            languages.clear();
            for &(index, state) in &members {
                let part = part(index);
                defaults.extend(Some((index, part.default(state))).filter(alive));
                moves.extend(part.edges(state).iter().map(|&(byte, next)| (byte, index, next)));
                languages.extend_from_slice(&part.classes[part.class(state) as usize]);
            }
            let default = number(&defaults);
            moves.sort_unstable();
            for group in moves.chunk_by(|a, b| a.0 == b.0) {
                target.clear();
                target.extend(group.iter().map(|&(_, index, next)| (index, next)));
                target.extend_from_slice(&defaults);
                // The sort is stable, so a part's own edge comes before its default.
                target.sort_by_key(|member| member.0);
                target.dedup_by_key(|member| member.0);
                target.retain(alive);
                let next = number(&target);
                product.edges.extend((next != default).then_some((group[0].0, next)));
            }
            languages.sort_unstable();
            languages.dedup();
            let (class, new) = classes.number(&languages);
            product.classes.extend(new.then(|| languages.clone()));
            product.end_row(default, class);
            if product.words() > most_words || listed > most_listed {
                return None;
            }
        }
        Some(product)
    }

    pub(crate) fn minimised(self) -> Self {
        let blocks = self.equivalence(|class| class);
        let mut minimal = Self::with_classes(Vec::new());
        for state in self.states() {
            if blocks[state as usize] as usize == minimal.len() {
                let default = blocks[self.default(state) as usize];
                let edges = self.edges(state).iter().map(|&(byte, to)| (byte, blocks[to as usize]));
                minimal.edges.extend(edges.filter(|edge| edge.1 != default));
                minimal.end_row(default, self.class(state));
            }
        }
        Self { classes: self.classes, ..minimal }
    }

    /// Per state, a number shared by just the states that no ending tells apart, when classes
    /// with the same `outcome` count as one. Numbers appear in order.
    ///
    /// Blocks are refined until stable, looking again only at states whose successors moved.
    pub(crate) fn equivalence(&self, outcome: impl Fn(u32) -> u32) -> Vec<u32> {
        let mut blocks: Vec<u32> = self.rows.iter().map(|row| outcome(row.class)).collect();
        let mut sizes = vec![0; blocks.iter().max().map_or(0, |most| *most as usize + 1)];
        blocks.iter().for_each(|block| sizes[*block as usize] += 1);
        let (starts, predecessors) = self.predecessors();
        let mut stale: Vec<State> = self.states().collect();
        let (mut words, mut signed) = (Vec::new(), Vec::new());
        while !stale.is_empty() {
            words.clear();
            signed.clear();
            for state in stale.drain(..) {
                let (start, default) = (words.len(), blocks[self.default(state) as usize]);
                words.extend([blocks[state as usize], default]);
                for &(byte, next) in self.edges(state) {
                    if blocks[next as usize] != default {
                        words.extend([byte.into(), blocks[next as usize]]);
                    }
                }
                signed.push((start, words.len(), state));
            }
            let signature = |&(start, end, _): &(usize, usize, State)| &words[start..end];
            signed.sort_unstable_by(|a, b| signature(a).cmp(signature(b)));
            for members in signed.chunk_by(|a, b| words[a.0] == words[b.0]) {
                let block = words[members[0].0] as usize;
                let groups = || members.chunk_by(|a, b| signature(a) == signature(b));
                // The states that weren't looked at keep the block; without any, the most do.
                let largest = groups().max_by_key(|group| group.len());
                let stays = largest.filter(|_| sizes[block] == members.len()).map(|group| group[0]);
                for group in groups().filter(|group| Some(group[0]) != stays) {
                    for &(.., state) in group {
                        let state = state as usize;
                        blocks[state] = sizes.len() as u32;
                        stale.extend_from_slice(&predecessors[starts[state]..starts[state + 1]]);
                    }
                    sizes[block] -= group.len();
                    sizes.push(group.len());
                }
            }
            stale.sort_unstable();
            stale.dedup();
        }
        let (mut numbers, mut count) = (vec![None; sizes.len()], 0);
        let mut renumber = |block: u32| {
            *numbers[block as usize].get_or_insert_with(|| {
                count += 1;
                count - 1
            })
        };
        blocks.into_iter().map(&mut renumber).collect()
    }

    /// Where each state's list starts, and the lists.
    fn predecessors(&self) -> (Vec<usize>, Vec<State>) {
        let successors =
            |state| self.edges(state).iter().map(|edge| edge.1).chain([self.default(state)]);
        let mut starts = vec![0; self.len() + 1];
        self.states().flat_map(successors).for_each(|next| starts[next as usize] += 1);
        for state in 0..self.len() {
            starts[state + 1] += starts[state];
        }
        let mut lists = vec![0; starts[self.len()]];
        for state in self.states() {
            for next in successors(state) {
                starts[next as usize] -= 1;
                lists[starts[next as usize]] = state;
            }
        }
        (starts, lists)
    }
}
