//! Turns the rules' formulas into a table.

pub(crate) mod automaton;
mod blanks;
mod cache;
pub(crate) mod diagram;
mod emit;
mod families;
mod lanes;
mod overflow;
mod pack;
mod space;
mod spelling;

use std::collections::BTreeMap;

pub use cache::TableCache;
use cerco_core::Action;
use cerco_core::table::{Attribute, DIAGRAMS, WORDS, header, leaf, slot};
use serde::{Deserialize, Serialize};
pub(crate) use space::Space;

use self::automaton::{Automaton, Numbering};
use self::diagram::{Id, NO, Operation, Variable, child};
use self::emit::{Emitter, attribute, place};
use self::overflow::{Overflow, Resource};
use self::pack::{Part, pack};
use crate::limits;
use crate::meaning::{ACTIONS, COMPILED, Field, Formula, Meaning, Pattern, Test};

#[derive(Serialize, Deserialize)]
pub(crate) struct Compiled {
    #[serde(with = "cerco_core::words")]
    pub(crate) table: Vec<u32>,
    /// By number, the places of the rules in each set. One past the last is `builtin:spelling`.
    pub(crate) rule_sets: Vec<Vec<u32>>,
    /// Per rule, whether some request with tables may satisfy it.
    pub(crate) satisfiable: Vec<bool>,
    blanks: Vec<blanks::Blank>,
}

/// Which of the satisfied rules a leaf names.
#[derive(Clone, Copy)]
enum Naming {
    Every,
    /// The first of each effect and mark. Many rules that hold independently of each other have
    /// more combinations than a table can list.
    First,
}

struct Compiler<'a> {
    rules: &'a [Meaning],
    space: Space<'a>,
    /// Per action, the condition of each rule.
    conditions: Vec<Vec<Id>>,
    /// Per action, its rights if it acts on paths.
    rights: Vec<Option<Id>>,
}

pub(crate) fn compile(rules: &[Meaning], marks: &[String]) -> Result<Compiled, Overflow> {
    let (ambiguous, never) = (Formula::from(Test::Ambiguous), Formula::from(false));
    let formula = |action: &Action| if *action <= Action::Exec { &ambiguous } else { &never };
    let formulas = ACTIONS.iter().map(formula).cloned().collect();
    let spelling = Meaning { formulas, flags: leaf::FORBID | leaf::BUILTIN, mark: None };
    let rules = [rules, &[spelling]].concat();
    // With no room for other spellings, every file is refused that could have one.
    compile_for(&rules, marks, true).or_else(|_| compile_for(&rules, marks, false))
}

fn compile_for(rules: &[Meaning], marks: &[String], caseless: bool) -> Result<Compiled, Overflow> {
    let families = families::families(rules);
    let space = Space::with_families(rules, COMPILED, marks, &families, caseless)?;
    let mut compiler = Compiler { rules, space, conditions: Vec::new(), rights: Vec::new() };
    COMPILED.iter().try_for_each(|action| compiler.add(*action))?;
    let emitter = compiler.emit(Naming::Every).or_else(|_| compiler.emit(Naming::First))?;
    let satisfiable = |rule: usize| match compiler.space.by_family {
        true => COMPILED.iter().any(|action| !rules[rule].of(*action).is(false)),
        false => compiler.conditions.iter().any(|conditions| conditions[rule] != NO),
    };
    Ok(Compiled {
        table: emitter.words,
        blanks: emitter.blanks,
        rule_sets: emitter.rule_sets.iter().map(|set| set.to_vec()).collect(),
        satisfiable: (0..rules.len()).map(satisfiable).collect(),
    })
}

impl Compiler<'_> {
    fn add(&mut self, action: Action) -> Result<(), Overflow> {
        let mut conditions = Vec::new();
        for (index, rule) in self.rules.iter().enumerate() {
            let mut earlier = rule.formulas.iter().zip(&self.conditions);
            let condition = match earlier.find(|(formula, _)| formula.is_same(rule.of(action))) {
                Some((_, conditions)) => Some(conditions[index]),
                None => self.space.condition(rule, action),
            };
            conditions.push(condition.ok_or(Overflow::of_diagrams(index))?);
        }
        let rights = match action {
            Action::Connect | Action::Listen => None,
            _ => Some(
                (self.space.rights_given(self.rules, &conditions))
                    .ok_or_else(|| Overflow::of_diagrams(self.largest_rule(&[action])))?,
            ),
        };
        self.rights.push(rights);
        self.conditions.push(conditions);
        Ok(())
    }

    fn largest_rule(&self, actions: &[Action]) -> usize {
        let size = |rule: &usize| {
            let mut size = 0;
            let mut add = |test: &Test| match test {
                Test::Text(_, patterns) => size += patterns.iter().map(Pattern::len).sum::<usize>(),
                _ => size += 64,
            };
            actions.iter().for_each(|action| self.rules[*rule].of(*action).each_test(&mut add));
            size
        };
        (0..self.rules.len()).max_by_key(size).unwrap_or(0)
    }

    /// The diagrams that name the deciding rules. The error is a rule.
    fn roots(&mut self, action: Action, naming: Naming) -> Result<Vec<Id>, usize> {
        // Rules that test the same things multiply least, so they are joined first.
        let mut groups: BTreeMap<_, Vec<Part<Id>>> = BTreeMap::new();
        for (rule, condition) in self.conditions[action as usize].iter().enumerate() {
            if *condition == NO {
                continue;
            }
            let meaning = &self.rules[rule];
            let leaf = self.space.leaf(meaning, &[rule as u32]);
            let value = self.space.diagrams.apply(Operation::And, *condition, leaf).ok_or(rule)?;
            let weight = self.space.diagrams.branches(&[value]).map(|(_, to)| to.len()).sum();
            let group = match naming {
                Naming::Every => (self.tested(&[value]), None),
                Naming::First => (meaning.flags, meaning.mark.as_ref()),
            };
            groups.entry(group).or_default().push(Part { value, weight, rule });
        }
        let (operation, allowance) = match naming {
            Naming::Every => (Operation::Together, 4 << 10),
            Naming::First => (Operation::Or, 64 << 10),
        };
        let mut pack = |parts, operation| {
            pack(parts, DIAGRAMS, &mut |a, b, weight| {
                self.space.diagrams.apply_within(operation, *a, *b, 4 * weight + allowance)
            })
        };
        let mut parts = Vec::new();
        for group in groups.into_values() {
            parts.extend(pack(group, operation)?);
        }
        Ok(pack(parts, Operation::Together)?.into_iter().map(|part| part.value).collect())
    }

    /// The slot groups that `roots` test.
    fn tested(&self, roots: &[Id]) -> u32 {
        let places =
            self.space.diagrams.branches(roots).filter_map(|(variable, _)| place(variable));
        places.fold(0, |groups, (slot, _)| groups | slot::group(slot))
    }

    fn emit(&mut self, naming: Naming) -> Result<Emitter, Overflow> {
        let mut roots: Vec<Vec<Id>> = Vec::new();
        for &action in COMPILED {
            let conditions = &self.conditions[action as usize];
            let alike = self.conditions.iter().zip(&roots).find(|(other, _)| *other == conditions);
            let found = match alike {
                Some((_, roots)) => Ok(roots.clone()),
                None => self.roots(action, naming).or_else(|_| self.roots(action, Naming::First)),
            };
            roots.push(found.map_err(Overflow::of_diagrams)?);
        }
        self.lay_out(&roots).ok_or_else(|| Overflow {
            resource: Resource::Table,
            rule: self.largest_rule(COMPILED),
        })
    }

    fn lay_out(&self, roots: &[Vec<Id>]) -> Option<Emitter> {
        let mut emitter = Emitter::new();
        for (field, automata) in &self.space.lanes {
            for (lane, automaton) in automata.iter().enumerate() {
                let equivalence = match (field, lane) {
                    // The built-in lane is minimal, and must stand alone in audit mode.
                    (Field::Path, 0) => automaton.states().collect(),
                    (Field::Path, _) => self.equivalence(lane, automaton),
                    _ => Vec::new(),
                };
                let slot = attribute(*field)?.slot(lane);
                let caseless = self.space.first_caseless.get(field).is_some_and(|it| lane >= *it);
                emitter.automaton((slot, caseless), automaton, |class| class, &equivalence)?;
            }
        }
        if !self.space.arguments.is_empty() {
            let literals: Vec<_> = ((1..).zip(&self.space.arguments))
                .map(|(class, text)| Automaton::of_pattern(&Pattern::exact(text), class))
                .collect();
            let trie = Automaton::product(&Vec::from_iter(&literals), WORDS)?;
            let class = |class: u32| trie.classes[class as usize].first().copied().unwrap_or(0);
            emitter.automaton((Attribute::Argument.slot(0), false), &trie, class, &[])?;
        }
        for (action, roots) in roots.iter().enumerate() {
            for (index, root) in roots.iter().enumerate() {
                let offset = emitter.diagram(&self.space.diagrams, *root)?;
                emitter.words[header::ROOTS + action * DIAGRAMS + index] = offset;
            }
            if let Some(rights) = self.rights[action] {
                let offset = emitter.diagram(&self.space.diagrams, rights)?;
                emitter.words[header::RIGHTS + action] = offset;
            }
        }
        let on_files =
            Vec::from_iter(self.rights[..=Action::Exec as usize].iter().flatten().copied());
        let mut tests = self.space.diagrams.branches(&on_files);
        emitter.words[header::FILES_TEST_SAME_RUN] =
            tests.any(|(variable, _)| variable == Variable::SameRun).into();
        Some(emitter)
    }

    /// Numbers the states of a path lane, alike where every ending has the same rights.
    fn equivalence(&self, lane: usize, automaton: &Automaton) -> Vec<u32> {
        let rights: Vec<Id> = self.rights.iter().flatten().copied().collect();
        let tests: Vec<_> = (self.space.diagrams.branches(&rights))
            .filter(|(variable, _)| *variable == Variable::Place(Field::Path, lane))
            .collect();
        if automaton.classes.len() * tests.len() > limits::STEPS {
            // Telling more states apart is safe: at worst a folder is copied instead of moved.
            return automaton.equivalence(|class| class);
        }
        let mut outcomes = Numbering::new();
        let outcomes: Vec<u32> = (0..automaton.classes.len() as u32)
            .map(|class| {
                let children: Vec<_> = tests.iter().map(|(_, edges)| child(edges, class)).collect();
                outcomes.number(&children).0
            })
            .collect();
        automaton.equivalence(|class| outcomes[class as usize])
    }
}
