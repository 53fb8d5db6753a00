//! A table with blanks where a run's id goes, so that it can serve any run.
//!
//! In the patterns, each digit of the id gives way to a byte that no rule has. Such a byte takes every
//! other pattern to its default. So where a row has no entry of its own for a digit, the digit does
//! the same, and moving the blank's entry there gives the automaton for the real path.

use std::ops::Range;

use cerco_core::table::{SYMBOL_BITS, VACANT, entry};
use serde::{Deserialize, Serialize};

use crate::meaning::{Field, Formula, Meaning, Pattern, Test};

/// One for each digit of an id.
pub(super) const STAND_INS: Range<u8> = 0x10..0x1c;
/// What may fill a blank, in either case.
pub(super) const DIGITS: &[u8] = b"0123456789abcdefABCDEF";

/// A row with an entry for one of the [`STAND_INS`]. No other row has the words for its [`DIGITS`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Blank {
    pub(super) row: u32,
    pub(super) stand_in: u8,
    pub(super) caseless: bool,
}

/// `rules` with blanks for `id`. None if they can't be told apart from the rest.
pub(super) fn leave_out(id: &str, rules: &[Meaning]) -> Option<Vec<Meaning>> {
    if id.len() != STAND_INS.len() || !id.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    {
        return None;
    }
    let stand_ins = String::from_iter(STAND_INS.map(char::from));
    let has_stand_in = |pattern: &Pattern| {
        pattern.pieces().iter().any(|piece| piece.bytes().any(|byte| STAND_INS.contains(&byte)))
    };
    // Only at the end of a name, since a letter that follows could combine with the last digit.
    let blanked = |pattern: &Pattern| match pattern.head().split_once(id) {
        Some((before, after))
            if pattern.is_anchored()
                && (after.starts_with('/') || after.is_empty() && pattern.is_exact()) =>
        {
            pattern.with_head([before, &stand_ins, after].concat())
        }
        _ => pattern.clone(),
    };
    let change = |test: &Test| match test {
        Test::Text(field @ (Field::Path | Field::ProgramPath), patterns) => {
            Test::Text(*field, patterns.iter().map(blanked).collect())
        }
        other => other.clone(),
    };
    let of_formula = |formula: &Formula| {
        let (mut has_id, mut is_clear) = (false, true);
        formula.each_test(&mut |test| match test {
            Test::Text(_, patterns) => {
                has_id |= patterns.iter().any(|pattern| pattern.head().contains(id));
                is_clear &= !patterns.iter().any(has_stand_in);
            }
            Test::Has(_, text) => is_clear &= !has_stand_in(&Pattern::exact(text)),
            Test::Within(_, texts) => {
                is_clear &= !texts.iter().any(|it| has_stand_in(&Pattern::exact(it)))
            }
            _ => {}
        });
        is_clear.then(|| if has_id { formula.with_tests(&change) } else { formula.clone() })
    };
    let of_rule = |rule: &Meaning| {
        let mut formulas: Vec<Formula> = Vec::new();
        for formula in &rule.formulas {
            let same = rule.formulas.iter().zip(&formulas).find(|(old, _)| old.is_same(formula));
            formulas.push(same.map(|(_, new)| new.clone()).or_else(|| of_formula(formula))?);
        }
        Some(Meaning { formulas, flags: rule.flags, mark: rule.mark.clone() })
    };
    rules.iter().map(of_rule).collect()
}

/// Makes `table` that of the run `id`. None if some other pattern looks for one of its digits there.
pub(super) fn fill(id: &str, table: &mut [u32], blanks: Vec<Blank>) -> Option<()> {
    for Blank { row, stand_in, caseless } in blanks {
        let words = table.get_mut(row as usize..)?;
        let target =
            std::mem::replace(words.get_mut(usize::from(stand_in))?, VACANT) >> SYMBOL_BITS;
        let digit = *id.as_bytes().get(usize::from(stand_in.wrapping_sub(STAND_INS.start)))?;
        let capital = Some(digit.to_ascii_uppercase()).filter(|&it| caseless && it != digit);
        for symbol in [digit].into_iter().chain(capital) {
            *words.get_mut(usize::from(symbol)).filter(|word| **word == VACANT)? =
                entry(symbol.into(), target);
        }
    }
    Some(())
}
