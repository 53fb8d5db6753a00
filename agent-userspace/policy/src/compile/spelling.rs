//! Patterns for files whose filesystem ignores case.
//!
//! There the kernel knows a file by whichever spelling was used first. So a pattern that denies must
//! match every spelling, and the few that can't be listed are refused.

use std::ops::RangeInclusive;

use unicode_normalization::UnicodeNormalization;

use super::automaton::{Automaton, Numbering, State};
use crate::meaning::Pattern;

/// Accepts every spelling of what `pattern` matches that has no ASCII capital.
pub(super) fn automaton(pattern: &Pattern, language: u32) -> Automaton {
    let lower = pattern.to_ascii_lowercase();
    if lower.pieces().iter().all(|piece| piece.is_ascii() && !piece.contains("ss")) {
        return Automaton::of_pattern(&lower, language);
    }
    any_spelling(&lower).determinise(language)
}

#[derive(Clone, Default)]
struct Node {
    edges: Vec<(u8, u32)>,
    /// Where any byte but `/` and `.` leads.
    plain: Option<u32>,
    /// Whether any byte leads back to it. It then stands for every node of a lower rank too.
    loops: bool,
    rank: u32,
    accepts: bool,
}

/// An automaton that can be in several nodes at once. It starts in node 0.
struct Nondeterministic(Vec<Node>);

impl Nondeterministic {
    fn add(&mut self, rank: u32) -> u32 {
        self.0.push(Node { rank, ..Node::default() });
        self.0.len() as u32 - 1
    }

    fn node(&mut self, number: u32) -> &mut Node {
        &mut self.0[number as usize]
    }

    /// Makes `bytes` lead from one node to the other.
    fn connect(&mut self, mut from: u32, bytes: impl AsRef<[u8]>, to: u32) {
        let Some((last, before)) = bytes.as_ref().split_last() else { return };
        for &byte in before {
            let rank = self.node(from).rank;
            // Spellings of one letter that begin alike share their first nodes.
            let is_inner = |next: u32| next > to && self.0[next as usize].rank == rank;
            let mut edges = self.0[from as usize].edges.iter();
            let known = edges.find(|edge| edge.0 == byte && is_inner(edge.1)).map(|edge| edge.1);
            let next = known.unwrap_or_else(|| self.add(rank));
            self.node(from).edges.extend(known.is_none().then_some((byte, next)));
            from = next;
        }
        self.node(from).edges.push((*last, to));
    }

    /// `None` stands for any byte that no node singles out.
    fn step(&self, from: &[u32], byte: Option<u8>, to: &mut Vec<u32>) {
        to.clear();
        for &number in from {
            let node = &self.0[number as usize];
            to.extend(node.edges.iter().filter(|edge| Some(edge.0) == byte).map(|edge| edge.1));
            to.extend(node.plain.filter(|_| !matches!(byte, Some(b'/' | b'.'))));
            to.extend(node.loops.then_some(number));
        }
        let node = |number: &u32| &self.0[*number as usize];
        let lowest = to.iter().map(node).filter(|it| it.loops).map(|it| it.rank).max();
        to.retain(|number| node(number).rank >= lowest.unwrap_or(0));
        to.sort_unstable();
        to.dedup();
    }

    fn determinise(&self, language: u32) -> Automaton {
        let (mut numbers, mut sets) = (Numbering::new(), vec![vec![0]]);
        numbers.number(&[0]);
        let (mut rows, mut next) = (Vec::new(), Vec::new());
        while let Some(set) = sets.get_mut(rows.len()).map(std::mem::take) {
            let mut follow = |byte| -> State {
                self.step(&set, byte, &mut next);
                let (state, is_new) = numbers.number(&next);
                sets.extend(is_new.then(|| next.clone()));
                state
            };
            let nodes = || set.iter().map(|number| &self.0[*number as usize]);
            let mut bytes: Vec<_> = nodes().flat_map(|it| &it.edges).map(|edge| edge.0).collect();
            bytes.extend(nodes().filter_map(|it| it.plain.map(|_| *b"/.")).flatten());
            bytes.sort_unstable();
            bytes.dedup();
            let default = follow(None);
            let edges = bytes.into_iter().map(|byte| (byte, follow(Some(byte))));
            let edges = edges.filter(|edge| edge.1 != default).collect();
            rows.push((edges, default, nodes().any(|it| it.accepts)));
        }
        Automaton::of_rows(rows, language)
    }
}

fn any_spelling(pattern: &Pattern) -> Nondeterministic {
    let pieces: Vec<Vec<char>> = pattern.pieces().iter().map(|it| it.nfc().collect()).collect();
    // The first nodes are the places between letters.
    let places = 0..=pieces.iter().map(Vec::len).sum::<usize>() as u32;
    let mut all = Nondeterministic(places.map(|rank| Node { rank, ..Node::default() }).collect());
    let mut at = 0;
    for (index, piece) in pieces.iter().enumerate() {
        all.node(at).loops |= index != 0;
        for (place, &letter) in piece.iter().enumerate() {
            spellings(letter).iter().for_each(|text| all.connect(at, text, at + 1));
            if piece[place..].starts_with(&['s', 's']) {
                ["ß", "ẞ"].iter().for_each(|text| all.connect(at, text, at + 2));
            }
            at += 1;
        }
    }
    all.node(at).accepts = true;
    all
}

/// In each case, composed and not.
fn spellings(letter: char) -> Vec<String> {
    if letter.is_ascii() {
        return vec![letter.into()];
    }
    let upper = letter.to_uppercase().to_string();
    let mut cases =
        vec![letter.into(), letter.to_lowercase().collect(), upper.to_lowercase(), upper];
    match letter {
        'σ' | 'ς' | 'Σ' => cases.extend(["σ", "ς"].map(String::from)),
        'ß' | 'ẞ' => cases.extend(["ẞ".into()]),
        _ => {}
    }
    let mut all: Vec<String> =
        cases.iter().flat_map(|case| [case.nfc().collect(), case.nfd().collect()]).collect();
    all.iter_mut().for_each(|text| text.make_ascii_lowercase());
    all.sort_unstable();
    all.dedup();
    all
}

/// Letters that fold to others without being their case, and marks that Linux leaves out of a name.
const ALIASES: [RangeInclusive<char>; 20] = [
    '\u{ad}'..='\u{ad}',
    '\u{17f}'..='\u{17f}',
    '\u{34f}'..='\u{34f}',
    '\u{37e}'..='\u{37e}',
    '\u{61c}'..='\u{61c}',
    '\u{115f}'..='\u{1160}',
    '\u{17b4}'..='\u{17b5}',
    '\u{180b}'..='\u{180f}',
    '\u{1fef}'..='\u{1fef}',
    '\u{200b}'..='\u{200f}',
    '\u{202a}'..='\u{202e}',
    '\u{2060}'..='\u{206f}',
    '\u{2126}'..='\u{2126}',
    '\u{212a}'..='\u{212b}',
    '\u{3164}'..='\u{3164}',
    '\u{fb00}'..='\u{fb06}',
    '\u{fe00}'..='\u{fe0f}',
    '\u{feff}'..='\u{feff}',
    '\u{ffa0}'..='\u{ffa0}',
    '\u{fff0}'..='\u{fff8}',
];

/// More such marks, in blocks too large to list: by how their bytes begin.
const ALIAS_BLOCKS: [&[u8]; 3] = [b"\xf0\x9b\xb2", b"\xf0\x9d\x85", b"\xf3\xa0"];

/// Paths with one of the [`ALIASES`], or with a part that Windows would read as another: one that
/// ends in a dot or a space, or a short name such as `SECRET~1.TXT`.
pub(super) fn ambiguous() -> Automaton {
    let mut all = Nondeterministic(vec![Node { loops: true, ..Node::default() }]);
    let found = all.add(1);
    (all.node(found).loops, all.node(found).accepts) = (true, true);
    for letter in ALIASES.into_iter().flatten() {
        all.connect(0, letter.to_string(), found);
    }
    ALIAS_BLOCKS.iter().for_each(|bytes| all.connect(0, bytes, found));
    let mut ending = || {
        let node = all.add(0);
        *all.node(node) = Node { edges: vec![(b'/', found)], accepts: true, ..Node::default() };
        node
    };
    let (end, number, extension) = (ending(), ending(), [(); 3].map(|()| ending()));
    let (tilde, dot, mut stem) = (all.add(0), all.add(0), all.add(0));
    all.node(0).edges.extend([(b'.', end), (b' ', end), (b'/', stem)]);
    for _ in 0..6 {
        let longer = all.add(0);
        all.node(stem).plain = Some(longer);
        all.node(longer).edges.push((b'~', tilde));
        stem = longer;
    }
    for from in [tilde, number] {
        all.node(from).edges.extend((b'0'..=b'9').map(|digit| (digit, number)));
    }
    all.node(number).edges.push((b'.', dot));
    extension.into_iter().fold(dot, |from, next| {
        all.node(from).plain = Some(next);
        next
    });
    all.determinise(0)
}
