//! Spreads the languages of one string over as few automata as will fit.

use cerco_core::table::WORDS;

use super::automaton::Automaton;
use super::pack::{Part, pack};
use super::{Overflow, Resource};
use crate::limits;
use crate::meaning::Pattern;

/// How many words a product may take beyond a multiple of its parts. The second is tried only if
/// the first needs too many lanes, since it is slower to build and to scan.
const ALLOWANCES: [usize; 2] = [16 << 10, 110 << 10];

/// A set of patterns that a rule tests as one.
pub(super) struct Language<'a> {
    pub(super) number: u32,
    pub(super) patterns: &'a [Pattern],
    pub(super) rule: usize,
}

impl Language<'_> {
    fn automata(&self, anchored: bool) -> impl Iterator<Item = Automaton> {
        let patterns = self.patterns.iter().filter(move |each| each.is_anchored() == anchored);
        patterns.map(|pattern| Automaton::of_pattern(pattern, self.number))
    }
}

/// At most `most` automata. A string is in a language if any of them says so.
pub(super) fn lanes(languages: &[Language], most: usize) -> Result<Vec<Automaton>, Overflow> {
    let bytes = |language: &&Language| language.patterns.iter().map(Pattern::len).sum::<usize>();
    let Some(longest) = languages.iter().max_by_key(bytes) else { return Ok(Vec::new()) };
    let too_long = Overflow { resource: Resource::Table, rule: longest.rule };
    let anchored: Vec<_> = languages.iter().flat_map(|each| each.automata(true)).collect();
    let trie = Automaton::product(&Vec::from_iter(&anchored), WORDS).ok_or(too_long)?.minimised();
    drop(anchored);
    let trie = Part { weight: trie.words(), value: trie, rule: longest.rule };
    let [tight, loose] = ALLOWANCES;
    add_floating(&trie, languages, most, tight)
        .or_else(|_| add_floating(&trie, languages, most, loose))
        .map_err(|rule| Overflow { resource: Resource::Lanes, rule })
}

/// Adds the patterns that have a wildcard before their end.
fn add_floating(
    trie: &Part<Automaton>,
    languages: &[Language],
    most: usize,
    allowance: usize,
) -> Result<Vec<Automaton>, usize> {
    let mut steps = limits::STEPS;
    let mut join = |a: &Automaton, b: &Automaton, weight: usize| {
        // Searching for many words at once widens every row, by up to an alphabet.
        let most_words = (8 * weight + allowance).min(WORDS * 3 / 4).min(steps);
        let product = Automaton::product(&[a, b], most_words);
        steps -= product.as_ref().map_or(most_words, Automaton::words);
        product.map(Automaton::minimised)
    };
    let mut parts = Vec::new();
    for language in languages {
        let part = |value: Automaton| Part { weight: value.words(), value, rule: language.rule };
        parts.extend(pack(language.automata(false).map(part).collect(), most, &mut join)?);
    }
    let mut parts = pack(parts, most, &mut join)?;
    // The trie is small beside what it would be times a search, and it settles early when alone.
    let mut join_trie = |a: &Automaton, b: &Automaton, weight: usize| join(a, b, weight / 4);
    if trie.value.classes.len() > 1 || parts.is_empty() {
        parts.insert(0, trie.clone());
        parts = pack(parts, most, &mut join_trie)?;
    }
    Ok(parts.into_iter().map(|part| part.value).collect())
}
