//! Compares two policies on every request.
//!
//! Both are compiled over the same classes, and one diagram is subtracted from the other. What
//! remains may describe no real request, since a name depends on its path and a command line on
//! its arguments. So a difference is reported only with a request that Cedar confirms.

mod examples;
mod search;

use cerco_core::Action;
use cerco_core::table::MAX_MARKS;

pub use self::search::Witness;
use self::search::{Found, Search, Shared};
use crate::compile::Space;
use crate::compile::diagram::{Id, Operation};
use crate::limits::with_deep_stack;
use crate::meaning::{ACTIONS, Meaning};
use crate::{Error, Policy};

/// The requests that one policy allows and the other denies. If both lists are empty, it is proved
/// that there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excess {
    /// One for each action that has any.
    pub witnesses: Vec<Witness>,
    /// The actions for which neither a request nor a proof was found.
    pub undecided: Vec<Action>,
}

impl Excess {
    /// Whether it is proved that there are none.
    pub fn is_none(&self) -> bool {
        self.witnesses.is_empty() && self.undecided.is_empty()
    }
}

/// What each of two policies allows that the other doesn't.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Difference {
    pub only_old_allows: Excess,
    pub only_new_allows: Excess,
    /// Marks that `old` adds on an allowed request, `new` doesn't, and `new` tests. A run under
    /// `new` may then reach what the mark would have closed.
    pub marks_shed: Vec<(String, Excess)>,
}

/// How `new` differs from `old`, for the agents and users that they were loaded for.
pub fn diff(old: &Policy, new: &Policy) -> Result<Difference, Error> {
    let mut marks = old.marks().to_vec();
    marks.extend(new.marks().iter().filter(|mark| !old.marks().contains(mark)).cloned());
    if marks.len() > MAX_MARKS {
        return Err(Error::new(format!("together, the policies have more than {MAX_MARKS} marks")));
    }
    with_deep_stack(|| {
        let rules = [old, new].map(comparable);
        let mut difference = Difference::default();
        for action in ACTIONS {
            let comparison = Comparison { policies: [old, new], marks: &marks, action: *action };
            if comparison.add_to(&mut difference, &rules).is_none() {
                difference.only_old_allows.undecided.push(*action);
                difference.only_new_allows.undecided.push(*action);
            }
        }
        Ok(difference)
    })
}

/// Each policy protects its own files, which is no difference worth telling.
fn comparable(policy: &Policy) -> Vec<Meaning> {
    let rules = policy.rules().iter().zip(&policy.meanings);
    rules.filter(|(rule, _)| rule.id != "builtin:policy-files").map(|(_, it)| it.clone()).collect()
}

struct Comparison<'a> {
    policies: [&'a Policy; 2],
    marks: &'a [String],
    action: Action,
}

impl Comparison<'_> {
    /// None if the two are too intricate to compile together.
    fn add_to(&self, difference: &mut Difference, rules: &[Vec<Meaning>; 2]) -> Option<()> {
        let mut space = Space::new(rules.iter().flatten(), &[self.action], self.marks).ok()?;
        let rights = [space.rights(&rules[0], self.action)?, space.rights(&rules[1], self.action)?];
        let [old, new] = [space.allowed(rights[0], 0)?, space.allowed(rights[1], 0)?];
        let shared = &mut Shared::default();
        let lost = space.diagrams.apply(Operation::Without, old, new)?;
        let gained = space.diagrams.apply(Operation::Without, new, old)?;
        self.seek(&space, shared, lost, &mut difference.only_old_allows, &|[old, new]| {
            old.0 && !new.0
        });
        self.seek(&space, shared, gained, &mut difference.only_new_allows, &|[old, new]| {
            new.0 && !old.0
        });

        let tested = |mark: &&String| rules[1].iter().any(|rule| rule.depends_on(mark));
        for (bit, mark) in self.marks.iter().enumerate().filter(|(_, mark)| tested(mark)) {
            let [before, after] =
                [space.allowed(rights[0], 1 << bit)?, space.allowed(rights[1], 1 << bit)?];
            let shed = space.diagrams.apply(Operation::Without, before, after)?;
            let shed = space.diagrams.apply(Operation::And, shed, new)?;
            let mut excess = Excess::default();
            self.seek(&space, shared, shed, &mut excess, &|[old, new]| {
                new.0 && old.1.contains(mark) && !new.1.contains(mark)
            });
            difference.marks_shed.extend((!excess.is_none()).then(|| (mark.clone(), excess)));
        }
        Some(())
    }

    /// Looks in `region` for a request whose verdicts and gained marks, by Cedar, are `wanted`.
    fn seek(
        &self,
        space: &Space,
        shared: &mut Shared,
        region: Id,
        excess: &mut Excess,
        wanted: &Wanted<'_>,
    ) {
        let confirm = |witness: &Witness| {
            wanted(self.policies.map(|policy| {
                let Witness { action, resource, program, marks } = witness;
                let program = program.as_deref().unwrap_or(b"/unknown-program");
                let ruling = policy.ask_cedar(*action, resource, program, policy.mark_bits(marks));
                (ruling.allowed, policy.mark_names(ruling.gained))
            }))
        };
        match Search::run(space, self.action, region, shared, &confirm) {
            Found::Nothing => {}
            Found::Witness(witness) => excess.witnesses.push(witness),
            Found::Unsure => excess.undecided.push(self.action),
        }
    }
}

type Wanted<'a> = dyn Fn([(bool, Vec<String>); 2]) -> bool + 'a;
