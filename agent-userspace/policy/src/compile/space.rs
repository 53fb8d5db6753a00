//! The classes of requests that some rules can tell apart, and diagrams over those classes.

use std::collections::BTreeMap;

use cerco_core::Action;
use cerco_core::table::{LANES, MAX_ARGUMENT_CLASSES, leaf};
use rustc_hash::FxHashMap;

use super::automaton::Automaton;
use super::diagram::{Diagrams, Id, Leaf, NO, Node, Operation, Variable, YES};
use super::families::Families;
use super::lanes::{Lanes, Language, lanes};
use super::overflow::{Overflow, Resource};
use super::spelling;
use crate::meaning::{Field, Formula, Meaning, Members, Network, Pattern, Shape, Test};

/// The lanes that scan a string, in their order.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Group {
    Builtin,
    Plain,
    /// Only for a file whose filesystem ignores case.
    Caseless,
}

type LanguageKey<'a> = (Field, Group, &'a [Pattern]);

pub(crate) struct Space<'a> {
    pub(crate) diagrams: Diagrams,
    pub(crate) lanes: BTreeMap<Field, Vec<Automaton>>,
    /// The argument of each class from 1 on.
    pub(crate) arguments: Vec<&'a str>,
    pub(crate) marks: &'a [String],
    /// Whether any lane made use of families.
    pub(super) by_family: bool,
    /// Where a string's [`Group::Caseless`] lanes begin.
    pub(super) first_caseless: BTreeMap<Field, usize>,
    /// Whether there are such lanes. Without them, every path that needs them is ambiguous.
    caseless: bool,
    argument_classes: FxHashMap<&'a str, usize>,
    languages: FxHashMap<LanguageKey<'a>, Id>,
}

fn group(field: Field, rule: &Meaning) -> Group {
    if field == Field::Path && rule.flags & leaf::BUILTIN != 0 {
        Group::Builtin
    } else {
        Group::Plain
    }
}

/// Whether a test must match every spelling, since a match takes rights away or adds a mark.
/// `holds` is whether a match counts towards satisfying the rule.
fn needs_every_spelling(field: Field, holds: bool, rule: &Meaning) -> bool {
    let denies = holds == (rule.flags & leaf::FORBID != 0);
    matches!(field, Field::Path | Field::Name) && (denies || rule.mark.is_some())
}

impl<'a> Space<'a> {
    /// For what `rules` say of `actions`. Overflows name rules by their place in `rules`.
    pub(crate) fn new(
        rules: impl IntoIterator<Item = &'a Meaning>,
        actions: &[Action],
        marks: &'a [String],
    ) -> Result<Self, Overflow> {
        Self::with_families(rules, actions, marks, &Families::default(), false)
    }

    /// A rule in a family may then seem unsatisfied where another of that family is satisfied.
    pub(super) fn with_families(
        rules: impl IntoIterator<Item = &'a Meaning>,
        actions: &[Action],
        marks: &'a [String],
        families: &Families<'a>,
        caseless: bool,
    ) -> Result<Self, Overflow> {
        let mut space = Self {
            diagrams: Diagrams::new(),
            lanes: BTreeMap::new(),
            arguments: Vec::new(),
            marks,
            by_family: false,
            first_caseless: BTreeMap::new(),
            caseless,
            argument_classes: FxHashMap::default(),
            languages: FxHashMap::default(),
        };
        let mut languages: BTreeMap<(Field, Group), Vec<Language>> = BTreeMap::new();
        for (rule, meaning) in rules.into_iter().enumerate() {
            let mut note = |test: &'a Test, holds| match test {
                Test::Text(field, patterns) => {
                    let more = caseless && needs_every_spelling(*field, holds, meaning);
                    for group in
                        [group(*field, meaning)].into_iter().chain(more.then_some(Group::Caseless))
                    {
                        if space.languages.insert((*field, group, patterns), NO).is_none() {
                            let known = languages.entry((*field, group)).or_default();
                            let family = families.get(&(*field, &patterns[..])).copied().flatten();
                            let (number, caseless) = (known.len() as u32, group == Group::Caseless);
                            known.push(Language { number, patterns, caseless, rule, family });
                        }
                    }
                }
                Test::Has(Members::Arguments, text) => space.note_argument(text),
                Test::Within(Members::Arguments, texts) => {
                    texts.iter().for_each(|text| space.note_argument(text));
                }
                _ => {}
            };
            let mut formulas: Vec<_> = actions.iter().map(|action| meaning.of(*action)).collect();
            formulas.dedup_by(|a, b| a.is_same(b));
            formulas.into_iter().for_each(|formula| formula.each_signed(true, &mut note));
            if space.arguments.len() >= MAX_ARGUMENT_CLASSES {
                return Err(Overflow { resource: Resource::Arguments, rule });
            }
        }
        let builtin = languages.remove(&(Field::Path, Group::Builtin)).unwrap_or_default();
        space.add_lanes(Field::Path, Group::Builtin, &builtin, 1)?;
        if builtin.is_empty() {
            space
                .lanes
                .insert(Field::Path, Automaton::product(&[], usize::MAX).into_iter().collect());
        }
        for ((field, group), languages) in languages {
            let taken = space.lanes.get(&field).map_or(0, Vec::len);
            let left = LANES - taken;
            if left == 0 {
                return Err(Overflow { resource: Resource::Lanes, rule: 0 });
            }
            space.first_caseless.extend((group == Group::Caseless).then_some((field, taken)));
            space.add_lanes(field, group, &languages, left)?;
        }
        if caseless {
            // Its rows are wide, so it is joined to no other.
            let lanes = space.lanes.entry(Field::Path).or_default();
            space.first_caseless.entry(Field::Path).or_insert(lanes.len());
            lanes.push(spelling::ambiguous());
            if lanes.len() > LANES {
                return Err(Overflow { resource: Resource::Lanes, rule: 0 });
            }
        }
        Ok(space)
    }

    /// The work done on it so far.
    pub(crate) fn steps_taken(&self) -> usize {
        let words: usize = self.lanes.values().flatten().map(Automaton::words).sum();
        words + self.diagrams.steps_taken()
    }

    fn note_argument(&mut self, text: &'a str) {
        self.argument_classes.entry(text).or_insert_with(|| {
            self.arguments.push(text);
            self.arguments.len()
        });
    }

    fn add_lanes(
        &mut self,
        field: Field,
        group: Group,
        languages: &[Language<'a>],
        most: usize,
    ) -> Result<(), Overflow> {
        let Lanes { automata, by_family } = lanes(languages, most)?;
        self.by_family |= by_family;
        let first = self.lanes.get(&field).map_or(0, Vec::len);
        let mut tests = vec![NO; languages.len()];
        for (lane, automaton) in automata.iter().enumerate() {
            let mut classes = vec![Vec::new(); languages.len()];
            for (class, members) in (0..).zip(&automaton.classes) {
                members.iter().for_each(|member| classes[*member as usize].push((class, class)));
            }
            for ((test, classes), language) in tests.iter_mut().zip(classes).zip(languages) {
                let here = self.diagrams.within(Variable::lane(field, first + lane), classes, YES);
                *test = (self.diagrams.apply(Operation::Or, *test, here))
                    .ok_or(Overflow::of_diagrams(language.rule))?;
            }
        }
        for (language, test) in languages.iter().zip(tests) {
            self.languages.insert((field, group, language.patterns), test);
        }
        self.lanes.entry(field).or_default().extend(automata);
        Ok(())
    }

    /// Where `rule`, one of those that the space was made for, is satisfied.
    pub(crate) fn condition(&mut self, rule: &'a Meaning, action: Action) -> Option<Id> {
        self.formula(rule.of(action), true, rule)
    }

    fn formula(&mut self, formula: &'a Formula, holds: bool, rule: &Meaning) -> Option<Id> {
        match formula.shape() {
            Shape::Constant(value) => Some(if *value { YES } else { NO }),
            Shape::Test(test) => self.test(test, holds, rule),
            Shape::Not(inner) => {
                let inner = self.formula(inner, !holds, rule)?;
                self.diagrams.apply(Operation::Without, YES, inner)
            }
            Shape::Any(parts) => {
                let parts = parts.iter().map(|part| self.formula(part, holds, rule));
                let parts = parts.collect::<Option<Vec<_>>>()?;
                self.diagrams.fold(Operation::Or, &parts)
            }
        }
    }

    fn test(&mut self, test: &'a Test, holds: bool, rule: &Meaning) -> Option<Id> {
        let (variable, range) = match test {
            Test::Principal(holds) => return Some(if *holds { YES } else { NO }),
            Test::Text(field, patterns) => {
                let language = |group| self.languages.get(&(*field, group, patterns)).copied();
                let exact = language(group(*field, rule))?;
                if !self.caseless || !needs_every_spelling(*field, holds, rule) {
                    return Some(exact);
                }
                let every = language(Group::Caseless)?;
                let exact = self.diagrams.within(Variable::IgnoresCase, [(0, 0)], exact);
                let every = self.where_case_is_ignored(every);
                return self.diagrams.apply(Operation::Or, exact, every);
            }
            Test::Ambiguous if self.caseless => {
                let last = Variable::Place(Field::Path, self.lanes.get(&Field::Path)?.len() - 1);
                let matches = self.diagrams.within(last, [(1, u32::MAX)], YES);
                return Some(self.where_case_is_ignored(matches));
            }
            Test::Ambiguous => return Some(self.where_case_is_ignored(YES)),
            Test::AddressIn(network) => return Some(self.network(*network)),
            Test::Within(set, texts) => return self.only(*set, texts),
            Test::PortAtLeast(port) => (Variable::Port, ((*port).into(), u32::MAX)),
            Test::Protocol(protocol) => (Variable::Protocol, (*protocol as u32, *protocol as u32)),
            Test::SameRun => (Variable::SameRun, (1, u32::MAX)),
            Test::HarmlessConfig => (Variable::HarmlessConfig, (1, u32::MAX)),
            Test::HardLinked => (Variable::HardLinked, (1, u32::MAX)),
            Test::Empty => (Variable::Empty, (1, u32::MAX)),
            Test::Has(set, text) => match self.member(*set, text) {
                Some(variable) => (variable, (1, u32::MAX)),
                None => return Some(NO),
            },
        };
        Some(self.diagrams.within(variable, [range], YES))
    }

    fn where_case_is_ignored(&mut self, condition: Id) -> Id {
        self.diagrams.within(Variable::IgnoresCase, [(1, u32::MAX)], condition)
    }

    fn member(&self, set: Members, text: &str) -> Option<Variable> {
        match set {
            Members::Arguments => self.argument_classes.get(text).copied().map(Variable::Argument),
            Members::Marks => self.marks.iter().position(|mark| mark == text).map(Variable::Mark),
        }
    }

    fn only(&mut self, set: Members, texts: &[String]) -> Option<Id> {
        let mut allowed: Vec<_> = texts.iter().filter_map(|text| self.member(set, text)).collect();
        allowed.sort_unstable();
        let every: Vec<_> = match set {
            Members::Arguments => (0..=self.arguments.len()).map(Variable::Argument).collect(),
            Members::Marks => (0..self.marks.len()).map(Variable::Mark).collect(),
        };
        // Each may be a new node, which costs far more than an edge.
        self.diagrams.spend(16 * every.len())?;
        let absent = every.into_iter().rev().filter(|it| allowed.binary_search(it).is_err());
        Some(absent.fold(YES, |rest, absent| self.diagrams.within(absent, [(0, 0)], rest)))
    }

    fn network(&mut self, network: Network) -> Id {
        let (first, last) = network.bounds();
        let words = (0..4).rev().fold(YES, |rest, word| {
            let range = [first, last].map(|bound| (bound >> (96 - 32 * word)) as u32);
            self.diagrams.within(Variable::Address(word), [range.into()], rest)
        });
        let family = if network.v6 { (1, u32::MAX) } else { (0, 0) };
        self.diagrams.within(Variable::Family, [family], words)
    }

    /// The leaf where `rule` alone is satisfied, naming `names`.
    pub(crate) fn leaf(&mut self, rule: &Meaning, names: &[u32]) -> Id {
        let bit = self.marks.iter().position(|mark| Some(mark) == rule.mark.as_ref());
        let marks = bit.map_or(0, |bit| 1 << bit);
        self.diagrams.leaf(Leaf { flags: rule.flags, marks, rules: names.into() })
    }

    /// What one pass over `rules` says: [`NO`], or a permit with the marks that it adds.
    pub(crate) fn rights(&mut self, rules: &'a [Meaning], action: Action) -> Option<Id> {
        let conditions = rules.iter().map(|rule| self.condition(rule, action));
        let conditions = conditions.collect::<Option<Vec<_>>>()?;
        self.rights_given(rules, &conditions)
    }

    /// [`Self::rights`], from the rules' conditions.
    pub(crate) fn rights_given(&mut self, rules: &[Meaning], conditions: &[Id]) -> Option<Id> {
        let (mut permits, mut forbids) = (Vec::new(), Vec::new());
        for (rule, condition) in rules.iter().zip(conditions).filter(|pair| *pair.1 != NO) {
            if rule.flags == leaf::PERMIT {
                let leaf = self.leaf(rule, &[]);
                permits.push(self.diagrams.apply(Operation::And, *condition, leaf)?);
            } else {
                forbids.push(*condition);
            }
        }
        let permitted = self.diagrams.fold(Operation::Together, &permits)?;
        let forbidden = self.diagrams.fold(Operation::Or, &forbids)?;
        self.diagrams.apply(Operation::Without, permitted, forbidden)
    }

    /// Where a request is allowed in the end, by `rights` and again with each mark that it adds,
    /// and gains all the marks in `gaining`.
    pub(crate) fn allowed(&mut self, rights: Id, gaining: u32) -> Option<Id> {
        let lacking = (0..self.marks.len()).rev().filter(|bit| gaining >> bit & 1 == 1);
        let lacking = lacking
            .fold(YES, |rest, bit| self.diagrams.within(Variable::Mark(bit), [(0, 0)], rest));
        // Each combination of added marks is judged apart, so those that change nothing are left out.
        let tested = self.diagrams.branches(&[rights]).fold(gaining, |bits, (variable, _)| {
            if let Variable::Mark(bit) = variable { bits | 1 << bit } else { bits }
        });
        let narrow = |leaf: &Leaf| Leaf { marks: leaf.marks & tested, ..leaf.clone() };
        let rights = self.diagrams.rewrite(rights, &|_| None, &narrow)?;
        let allowed = self.allowed_with(rights, (0, gaining), &mut FxHashMap::default())?;
        self.diagrams.apply(Operation::And, allowed, lacking)
    }

    fn allowed_with(
        &mut self,
        rights: Id,
        (added, gaining): (u32, u32),
        done: &mut FxHashMap<u32, Id>,
    ) -> Option<Id> {
        const MOST_COMBINATIONS: usize = 4096;
        if done.contains_key(&added) || done.len() > MOST_COMBINATIONS {
            return done.get(&added).copied();
        }
        let held = |variable| matches!(variable, Variable::Mark(bit) if added >> bit & 1 == 1);
        let pass = self.diagrams.rewrite(rights, &|each| held(each).then_some(1), &Leaf::clone)?;
        let mut parts = Vec::new();
        for id in self.diagrams.reachable(&[pass]).into_iter().filter(|id| *id != NO) {
            let Node::Leaf(leaf) = self.diagrams.node(id).clone() else { continue };
            let region = self.diagrams.rewrite(pass, &|_| None, &|each| Leaf::of(*each == leaf))?;
            let again = match leaf.marks | added {
                more if more != added => self.allowed_with(rights, (more, gaining), done)?,
                all if gaining & !all == 0 => YES,
                _ => NO,
            };
            parts.push(self.diagrams.apply(Operation::And, region, again)?);
        }
        let result = self.diagrams.fold(Operation::Or, &parts)?;
        done.insert(added, result);
        Some(result)
    }
}
