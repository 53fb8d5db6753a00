//! What was denied, by rule.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_trace::{Event, Ruling, Severity, StoredPolicy};
use serde::{Deserialize, Serialize};

use super::room::Room;

/// Each ruling names this many targets even when the list is full.
const FEWEST_TARGETS: usize = 3;

/// How many operations had one ruling.
#[derive(Clone, Debug, Serialize)]
pub struct Tally {
    #[serde(flatten)]
    pub ruling: Arc<Ruling>,
    pub count: u64,
}

/// What one set of rules denied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DenialGroup {
    /// None means that nothing permitted it.
    pub rules: Vec<String>,
    pub reason: Option<String>,
    pub severity: Option<Severity>,
    pub decision: Verdict,
    pub count: u64,
    /// In order of first attempt. In a large run, their counts may not add up to the group's.
    pub targets: Vec<Target>,
}

/// Something that was denied, and how often.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Target {
    pub action: Action,
    pub resource: String,
    pub count: u64,
    /// The first attempt.
    pub seq: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Denials {
    /// By ruling and resource, the first seq and the count.
    targets: BTreeMap<u64, BTreeMap<String, (u64, u64)>>,
    room: Room,
}

impl Denials {
    pub(super) fn add(&mut self, event: &Event) {
        let targets = self.targets.entry(event.ruling.number).or_default();
        if let Some((_, count)) = targets.get_mut(&event.resource) {
            *count += event.count;
        } else if self.room.take(&event.resource, 96) || targets.len() < FEWEST_TARGETS {
            targets.insert(event.resource.clone(), (event.seq, event.count));
        }
    }

    pub(super) fn groups(&self, tallies: &[Tally], policies: &[StoredPolicy]) -> Vec<DenialGroup> {
        let mut groups = BTreeMap::new();
        for Tally { ruling, count } in tallies.iter().filter(|tally| tally.ruling.is_denial()) {
            let group = groups.entry((&ruling.rules, ruling.decision as u8)).or_insert_with(|| {
                DenialGroup {
                    rules: ruling.rules.clone(),
                    reason: StoredPolicy::reason(policies, ruling.policy, &ruling.rules),
                    severity: ruling.severity,
                    decision: ruling.decision,
                    count: 0,
                    targets: vec![],
                }
            });
            group.count += count;
            let targets = self.targets.get(&ruling.number).into_iter().flatten();
            group.targets.extend(targets.map(|(resource, &(seq, count))| Target {
                action: ruling.action,
                resource: resource.clone(),
                count,
                seq,
            }));
        }
        let mut groups: Vec<DenialGroup> = groups.into_values().collect();
        for DenialGroup { targets, .. } in &mut groups {
            targets.sort_by(|a, b| {
                (a.action, &a.resource, a.seq).cmp(&(b.action, &b.resource, b.seq))
            });
            targets.dedup_by(|later, first| {
                let same = (later.action, &later.resource) == (first.action, &first.resource);
                first.count += if same { later.count } else { 0 };
                same
            });
            targets.sort_by_key(|target| target.seq);
        }
        groups.sort_by_key(|group| Reverse(group.count));
        groups
    }
}
