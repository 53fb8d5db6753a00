//! Where a policy lets a run change files, for whoever must save them first.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cerco_core::Action::{self, Create, Delete, SetAttributes, Write};
use cerco_core::event::Resource;

use crate::meaning::{Field, Formula, Pattern, Test};
use crate::{Effect, Policy};

impl Policy {
    /// Its permits for changing files, but for those on the run's own terminal and streams.
    fn permits_to_change(&self) -> impl Iterator<Item = (Action, &Formula)> {
        let rules = self.rules().iter().zip(&self.meanings);
        let permits = rules
            .filter(|(rule, _)| rule.effect == Effect::Permit && rule.id != "builtin:own-output");
        permits.flat_map(|(_, meaning)| {
            [Write, Create, Delete, SetAttributes].map(|it| (it, meaning.of(it)))
        })
    }

    /// The files and whole folders that its permits name for changing, and that no forbid closes.
    pub fn changeable_places(&self) -> BTreeSet<PathBuf> {
        let mut places = BTreeSet::new();
        for (action, formula) in self.permits_to_change() {
            formula.each_signed(true, &mut |test, counts| {
                let (Test::Text(Field::Path, patterns), true) = (test, counts) else { return };
                for pattern in
                    patterns.iter().filter(|it| it.head().starts_with('/') && it.is_anchored())
                {
                    let (place, sample) = match pattern.head().strip_suffix('/') {
                        Some(folder) => (Path::new(folder), format!("{folder}/x")),
                        None if pattern.is_exact() => {
                            (pattern.head().as_ref(), pattern.head().into())
                        }
                        None => continue,
                    };
                    let ruling = self.decide(action, &Resource::file(sample.into_bytes()), b"/", 0);
                    // A permit for some program alone may be why nothing permits the sample.
                    let is_open =
                        ruling.allowed || (ruling.rules.is_empty() && !tests_maker(formula));
                    if is_open && !places.contains(place) && !(pattern.is_exact() && place.is_dir())
                    {
                        places.insert(place.to_owned());
                    }
                }
            });
        }
        places
    }

    /// False if no permit could let a run change a file of the user's at or beneath `folder`.
    pub fn may_change_in(&self, folder: &Path) -> bool {
        let folder = folder.as_os_str().as_encoded_bytes();
        let overlaps = |pattern: &Pattern| {
            let head = pattern.head().as_bytes();
            head.starts_with(folder) || (!pattern.is_exact() && folder.starts_with(head))
        };
        let known = |test: &Test| match test {
            Test::Text(Field::Path, patterns) if !patterns.iter().any(overlaps) => Some(false),
            Test::SameRun | Test::Empty | Test::HarmlessConfig => Some(false),
            _ => None,
        };
        self.permits_to_change().any(|(_, formula)| !formula.given(&known).is(false))
    }
}

/// Whether it holds only for what the run made itself, or for what cerco saves and changes for git.
fn tests_maker(formula: &Formula) -> bool {
    formula
        .given(&|test| {
            matches!(test, Test::SameRun | Test::Empty | Test::HarmlessConfig).then_some(false)
        })
        .is(false)
}
