//! A rule as a formula for each action.

use cerco_core::Action;
use cerco_core::table::leaf;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::formula::{Formula, Members, Test};

/// The actions that a rule can speak of.
pub(crate) const ACTIONS: &[Action] = {
    use Action::*;
    &[Read, Write, Create, Delete, SetAttributes, Exec, Connect, ConnectUnix, Listen, Http, Tool]
};

/// Those of them that a table decides.
pub(crate) const COMPILED: &[Action] = ACTIONS.split_at(Action::COMPILED).0;

/// One rule, as the compiler sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Meaning {
    /// When it is satisfied, for each of [`ACTIONS`].
    #[serde(serialize_with = "write_once_each", deserialize_with = "read_once_each")]
    pub(crate) formulas: Vec<Formula>,
    /// The flags of the leaves where it is.
    pub(crate) flags: u32,
    pub(crate) mark: Option<String>,
}

/// Most of a rule's actions share a formula. A repeat is written as the place of the first.
fn write_once_each<S: Serializer>(formulas: &[Formula], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(formulas.iter().enumerate().map(|(place, formula)| {
        formulas[..place].iter().position(|it| it.is_same(formula)).map_or(Ok(formula), Err)
    }))
}

fn read_once_each<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<Formula>, D::Error> {
    let mut formulas: Vec<Formula> = Vec::new();
    for written in Vec::<Result<Formula, usize>>::deserialize(from)? {
        let formula = written.map_or_else(|place| formulas.get(place).cloned(), Some);
        formulas.push(formula.ok_or_else(|| Error::custom("a formula repeats a later one"))?);
    }
    Ok(formulas)
}

impl Meaning {
    pub(crate) fn of(&self, action: Action) -> &Formula {
        &self.formulas[(action as usize).min(ACTIONS.len() - 1)]
    }

    /// Whether it adds anything to a permit for all.
    pub(crate) fn restricts(&self) -> bool {
        self.flags != leaf::PERMIT || self.mark.is_some()
    }

    /// The marks that it tests by name.
    pub(crate) fn tested_marks(&self) -> Vec<&String> {
        let mut tested = Vec::new();
        for formula in &self.formulas {
            formula.each_test(&mut |test| match test {
                Test::Has(Members::Marks, mark) => tested.push(mark),
                Test::Within(Members::Marks, marks) => tested.extend(marks),
                _ => {}
            });
        }
        tested
    }

    /// Whether holding `mark` can change what it says.
    pub(crate) fn depends_on(&self, mark: &String) -> bool {
        let mut whole_set = false;
        let mut note = |test: &Test| whole_set |= matches!(test, Test::Within(Members::Marks, _));
        self.formulas.iter().for_each(|formula| formula.each_test(&mut note));
        whole_set || self.tested_marks().contains(&mark)
    }
}
