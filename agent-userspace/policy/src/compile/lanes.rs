//! Spreads the languages of one string over as few automata as will fit.

use std::collections::BTreeMap;

use cerco_core::table::WORDS;

use super::automaton::Automaton;
use super::overflow::{Overflow, Resource};
use super::pack::{Part, pack};
use super::spelling;
use crate::limits;
use crate::meaning::Pattern;

/// How many words a product may take beyond a multiple of its parts, and whether a scan may stop
/// at the first match in a family. Each is tried only if the one before needs too many lanes.
const ATTEMPTS: [(usize, bool); 3] = [(16 << 10, false), (16 << 10, true), (110 << 10, true)];

/// A set of patterns that a rule tests as one.
pub(super) struct Language<'a> {
    pub(super) number: u32,
    pub(super) patterns: &'a [Pattern],
    /// Whether it has every spelling of them.
    pub(super) caseless: bool,
    pub(super) rule: usize,
    /// Shared by languages whose rules are alike in all else.
    pub(super) family: Option<u32>,
}

/// A string is in a language if any of the automata says so.
#[derive(Default)]
pub(super) struct Lanes {
    pub(super) automata: Vec<Automaton>,
    /// Whether they may report only one of the matching languages in a family.
    pub(super) by_family: bool,
}

impl Language<'_> {
    fn automata(&self, anchored: bool) -> impl Iterator<Item = Automaton> {
        let patterns = self.patterns.iter().filter(move |each| each.is_anchored() == anchored);
        let make = if self.caseless { spelling::automaton } else { Automaton::of_pattern };
        patterns.map(move |pattern| make(pattern, self.number))
    }
}

/// At most `most` automata for `languages`.
pub(super) fn lanes(languages: &[Language], most: usize) -> Result<Lanes, Overflow> {
    let bytes = |language: &&Language| language.patterns.iter().map(Pattern::len).sum::<usize>();
    let Some(longest) = languages.iter().max_by_key(bytes) else { return Ok(Lanes::default()) };
    let too_long = Overflow { resource: Resource::Table, rule: longest.rule };
    if languages.iter().map(|language| bytes(&language)).sum::<usize>() > limits::STEPS {
        return Err(too_long);
    }
    let anchored: Vec<_> = languages.iter().flat_map(|each| each.automata(true)).collect();
    let trie = Automaton::product(&Vec::from_iter(&anchored), WORDS).ok_or(too_long)?.minimised();
    drop(anchored);
    let trie = Part { weight: trie.words(), value: trie, rule: longest.rule };
    let mut rule = longest.rule;
    // Few files need the caseless lanes, so they are joined only where that is cheap or needed.
    for (allowance, by_family) in longest.caseless.then_some((0, false)).into_iter().chain(ATTEMPTS)
    {
        match add_floating(&trie, languages, most, allowance, by_family) {
            Ok(automata) if longest.caseless => {
                let automata = automata.into_iter().map(Automaton::with_capitals).collect();
                return Ok(Lanes { automata, by_family });
            }
            Ok(automata) => return Ok(Lanes { automata, by_family }),
            Err(blamed) => rule = blamed,
        }
    }
    Err(Overflow { resource: Resource::Lanes, rule })
}

/// Adds the patterns that have a wildcard before their end.
fn add_floating(
    trie: &Part<Automaton>,
    languages: &[Language],
    most: usize,
    allowance: usize,
    by_family: bool,
) -> Result<Vec<Automaton>, usize> {
    let mut steps = limits::STEPS;
    // Searching for many words at once widens every row, by up to an alphabet.
    const WIDENING: usize = 8;
    let mut pack =
        |parts, combine: fn(&[&Automaton], usize) -> Option<Automaton>, growth: usize| {
            pack(parts, most, &mut |a, b, weight| {
                let most_words = (growth * weight + allowance).min(WORDS * 3 / 4).min(steps);
                let product = combine(&[a, b], most_words);
                steps -= product.as_ref().map_or(most_words, Automaton::words);
                product.map(Automaton::minimised)
            })
        };
    let mut families: BTreeMap<Option<u32>, Vec<_>> = BTreeMap::new();
    for language in languages {
        let part = |value: Automaton| Part { weight: value.words(), value, rule: language.rule };
        let parts = pack(language.automata(false).map(part).collect(), Automaton::race, WIDENING)?;
        families.entry(language.family.filter(|_| by_family)).or_default().extend(parts);
    }
    let mut parts = families.remove(&None).unwrap_or_default();
    for family in families.into_values() {
        parts.extend(pack(family, Automaton::race, WIDENING)?);
    }
    let mut parts = pack(parts, Automaton::product, WIDENING)?;
    // The trie settles early when alone, so it is joined only to what leaves it small.
    if trie.value.classes.len() > 1 || parts.is_empty() {
        parts.insert(0, trie.clone());
        parts = pack(parts, Automaton::product, 2)?;
    }
    Ok(parts.into_iter().map(|part| part.value).collect())
}
