//! `@onlyMarks`: a rule that marks what other permits allow, and grants nothing itself.
//!
//! Cedar has no such effect. So the rule is replaced by a copy of each permit that it overlaps,
//! narrowed by its conditions and carrying its mark.

use super::tokens::{Anatomy, tokens};
use crate::compile::Space;
use crate::compile::diagram::NO;
use crate::meaning::{ACTIONS, Formula, Meaning};
use crate::{Rule, limits, write};

/// Whether some request might satisfy both. None once that has taken all of `steps_left`.
pub(super) fn overlap(
    marker: &Meaning,
    permit: &Meaning,
    marks: &[String],
    steps_left: &mut usize,
) -> Option<bool> {
    let both = |pair: (&Formula, &Formula)| match pair.0.is(false) || pair.1.is(false) {
        true => false.into(),
        false => Formula::all([pair.0.clone(), pair.1.clone()]),
    };
    let formulas = marker.formulas.iter().zip(&permit.formulas).map(both).collect();
    let both = Meaning { formulas, ..marker.clone() };
    let (overlaps, steps) = match Space::new([&both], ACTIONS, marks) {
        Ok(mut space) => {
            let overlaps = ACTIONS.iter().any(|action| space.condition(&both, *action) != Some(NO));
            (overlaps, space.steps_taken())
        }
        Err(_) => (true, limits::STEPS),
    };
    let weight: usize = both.formulas.iter().map(Formula::weight).sum();
    *steps_left = steps_left.checked_sub(steps + weight)?;
    Some(overlaps)
}

/// The text of `permit`, narrowed by `marker`.
pub(super) fn marking_copy(marker: &Rule, permit: &Rule) -> String {
    let [narrowing, base] = [marker, permit].map(|it| Anatomy::of(&it.text, 0..it.text.len()));
    let mut text = format!("@id({})\n", write::string(&format!("{}/{}", marker.id, permit.id)));
    for (key, value) in [("mark", &marker.mark), ("reason", &marker.reason)] {
        text.extend(value.iter().map(|value| format!("@{key}({})\n", write::string(value))));
    }
    text += &permit.text[base.effect.start..base.clauses.end];
    for part in narrowing.scope {
        if tokens(&marker.text, part.clone()).count() > 1 {
            text += &format!("\nwhen {{ {} }}", &marker.text[part]);
        }
    }
    text + &marker.text[narrowing.clauses] + ";\n"
}
