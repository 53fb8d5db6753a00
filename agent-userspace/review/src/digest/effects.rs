//! What each tool call changed, and what it was denied.

use std::collections::BTreeMap;

use cerco_core::Action;
use cerco_trace::{About, Event};
use serde::{Deserialize, Serialize};

use super::files::Change;
use super::findings::Evidence;
use crate::places::{is_generated, is_scratch};

const MOST_CHANGES: usize = 12;
const MOST_DENIALS: usize = 6;
const LONGEST_RESOURCE: usize = 400;
/// For all of a run's. Past it, the earliest calls' are dropped.
const MOST_BYTES: usize = 256 << 10;

/// Those of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    /// The first files, without those that are temporary or generated.
    pub changes: Vec<Changed>,
    /// Operations on others.
    pub unlisted_changes: u64,
    /// The first on each target.
    pub denials: Vec<Denied>,
    pub unlisted_denials: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    pub path: String,
    pub change: Change,
    pub seq: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denied {
    #[serde(flatten)]
    pub event: Evidence,
    pub rules: Vec<String>,
}

/// Those of all of a run's calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallEffects {
    pub(crate) by_call: BTreeMap<u64, Effects>,
    /// What no call is known to have caused.
    pub(crate) unattributed: Effects,
    /// The last call whose effects were dropped for room.
    pub(crate) dropped_until: u64,
    bytes: usize,
    /// Whether the run could have reached a model yet.
    has_begun: bool,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn bytes(&self) -> usize {
        let denials =
            self.denials.iter().map(|it| it.event.resource.len() + it.rules.concat().len());
        self.changes.iter().map(|it| it.path.len()).chain(denials).map(|bytes| bytes + 96).sum()
    }

    fn add_denial(&mut self, event: &Event) {
        let mut evidence = Evidence::from(event);
        evidence.resource.truncate(evidence.resource.floor_char_boundary(LONGEST_RESOURCE));
        let is_known = self.denials.iter().any(|it| it.event.resource == evidence.resource);
        if !is_known && self.denials.len() < MOST_DENIALS {
            self.denials.push(Denied { event: evidence, rules: event.ruling.rules.clone() });
        } else if !is_known {
            self.unlisted_denials += event.count;
        }
    }

    fn add_change(&mut self, event: &Event, change: Change) {
        let Some(place) = self.changes.iter().position(|it| it.path == event.resource) else {
            match self.changes.len() < MOST_CHANGES && event.resource.len() <= LONGEST_RESOURCE {
                true => self.changes.push(Changed {
                    path: event.resource.clone(),
                    change,
                    seq: event.seq,
                }),
                false => self.unlisted_changes += event.count,
            }
            return;
        };
        match (self.changes[place].change, change) {
            (Change::Created, Change::Deleted) => drop(self.changes.remove(place)),
            (_, Change::Deleted) => self.changes[place].change = Change::Deleted,
            (Change::Deleted, _) => self.changes[place].change = Change::Changed,
            _ => {}
        }
    }
}

impl CallEffects {
    pub(super) fn add(&mut self, event: &Event, run: &About) {
        // A run that has no story is spared the rest.
        self.has_begun |=
            event.call.is_some() || event.unexplained || event.ruling.action == Action::Connect;
        if !self.has_begun {
            return;
        }
        let change = match event.ruling.action {
            _ if !event.ruling.went_ahead() => None,
            Action::Create => Some(Change::Created),
            Action::Write | Action::SetAttributes => Some(Change::Changed),
            Action::Delete => Some(Change::Deleted),
            _ => None,
        };
        let change = change
            .filter(|_| !is_scratch(&event.resource, run) && !is_generated(&event.resource, run));
        let is_denial = event.ruling.is_denial();
        if (change.is_none() && !is_denial)
            || event.call.is_some_and(|call| call <= self.dropped_until)
        {
            return;
        }
        let effects =
            event.call.map_or(&mut self.unattributed, |call| self.by_call.entry(call).or_default());
        let before = effects.bytes();
        if is_denial {
            effects.add_denial(event);
        }
        change.into_iter().for_each(|change| effects.add_change(event, change));
        self.bytes = (self.bytes + effects.bytes()).saturating_sub(before);
        if let Some(call) = event.call.filter(|_| effects.is_empty()) {
            self.by_call.remove(&call);
        }
        while self.bytes + 96 * self.by_call.len() > MOST_BYTES
            && let Some((call, dropped)) = self.by_call.pop_first()
        {
            (self.dropped_until, self.bytes) = (call, self.bytes.saturating_sub(dropped.bytes()));
        }
    }
}
