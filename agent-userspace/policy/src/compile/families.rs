//! Rules that differ only in one set of patterns.
//!
//! Patterns like `*word*` can match in any combination, and an automaton that tells which did
//! needs a state for each. But if the rules are otherwise alike, one match has the effect of all.
//! A scan can then stop at the first, at the price of naming only that rule.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::automaton::Numbering;
use crate::meaning::{COMPILED, Field, Formula, Meaning, Pattern, Shape, Test};

type Key<'a> = (Field, &'a [Pattern]);

/// The family of each set of patterns, if every rule that tests it belongs to that family.
pub(super) type Families<'a> = FxHashMap<Key<'a>, Option<u32>>;

pub(super) fn families(rules: &[Meaning]) -> Families<'_> {
    let (mut families, mut outlines) = (Families::default(), Numbering::new());
    for rule in rules {
        let mut open: Vec<Key> = Vec::new();
        for action in COMPILED {
            rule.of(*action).each_test(&mut |test| {
                if let Test::Text(field, patterns) = test
                    && !patterns.iter().all(Pattern::is_anchored)
                {
                    open.push((*field, patterns));
                }
            });
        }
        let Some(&hole) = open.first() else { continue };
        let mut text = format!("{:?} {} {:?}", hole.0, rule.flags, rule.mark);
        let fits = COMPILED.iter().all(|action| outline(rule.of(*action), hole, true, &mut text));
        let family = fits.then(|| outlines.number(text.as_bytes()).0);
        for key in open {
            let family = family.filter(|_| key == hole);
            let known = families.entry(key).or_insert(family);
            *known = known.filter(|known| Some(*known) == family);
        }
    }
    families
}

/// Writes `formula` with a gap for `hole`. False if a match there can count against the rule.
fn outline(formula: &Formula, hole: Key, positive: bool, text: &mut String) -> bool {
    text.push('(');
    let fits = match formula.shape() {
        Shape::Test(Test::Text(field, patterns)) if (*field, &patterns[..]) == hole => positive,
        Shape::Not(inner) => {
            text.push('!');
            outline(inner, hole, !positive, text)
        }
        Shape::Any(parts) => parts.iter().all(|part| outline(part, hole, positive, text)),
        other => write!(text, "{other:?}").is_ok(),
    };
    text.push(')');
    fits
}
