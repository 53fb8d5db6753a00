//! Keeps what was denied or is sensitive from being granted as part of something wider.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use cerco_core::{Action, Protocol};
use cerco_policy::write::{set, string};
use cerco_trace::{Detail, Event, Run};

use super::draft::Draft;
use super::network::is_host_name;
use super::places::{Places, Reach};
use crate::words;

const MODIFY: [Action; 4] = [Action::Write, Action::Create, Action::Delete, Action::SetAttributes];
/// For each forbid.
const MOST_BYTES: usize = 8 << 10;

/// An action and a path as a policy spells it, or `connect` and a host.
type Key = (Action, String);

/// Only paths and host names are ever widened.
fn key(event: &Event, run: &Run) -> Option<Key> {
    match event.detail.as_deref() {
        Some(Detail::Endpoint { .. } | Detail::Name { .. }) if event.same_run() => None,
        Some(Detail::Endpoint { .. } | Detail::Name { .. }) => {
            Some((Action::Connect, event.host()?))
        }
        _ => Some((event.ruling.action, words::path(&event.resource, run))),
    }
}

/// Operations, kept as hashes, since a run may have millions.
#[derive(Default)]
pub(super) struct Operations {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl Operations {
    pub(super) fn add(&mut self, event: &Event, run: &Run) {
        self.hashes.extend(key(event, run).map(|key| self.hasher.hash_one(key)));
    }

    pub(super) fn has(&self, event: &Event, run: &Run) -> bool {
        key(event, run).is_some_and(|key| self.has_key(&key))
    }

    fn has_key(&self, key: &Key) -> bool {
        self.hashes.contains(&self.hasher.hash_one(key))
    }
}

/// Per key, the first event for each program and service, which a policy may tell apart.
type Examples<'a> = BTreeMap<Key, BTreeMap<(Arc<str>, Service), (Event, &'a Run)>>;
type Service = Option<(u16, Protocol)>;

#[derive(Default)]
pub(super) struct Exclusions<'a> {
    /// These outweigh a denial: the policy changed, or it asked more than a learned one does.
    pub(super) granted: Operations,
    denied: Examples<'a>,
    sensitive: Examples<'a>,
}

impl<'a> Exclusions<'a> {
    pub(super) fn add_denied(&mut self, event: &Event, run: &'a Run) {
        Self::note(&mut self.denied, event, run);
    }

    pub(super) fn add_sensitive(&mut self, event: &Event, run: &'a Run) {
        Self::note(&mut self.sensitive, event, run);
    }

    fn note(examples: &mut Examples<'a>, event: &Event, run: &'a Run) {
        if let Some(key) = key(event, run) {
            let service = match event.detail.as_deref() {
                Some(&Detail::Endpoint { port, protocol, .. }) => Some((port, protocol)),
                _ => None,
            };
            let kind = (event.program.clone(), service);
            examples.entry(key).or_default().entry(kind).or_insert_with(|| (event.clone(), run));
        }
    }

    /// Forbids those that `needs_forbid`.
    pub(super) fn write(
        &self,
        draft: &mut Draft,
        runs: &[Run],
        needs_forbid: impl Fn(&Event, &Run) -> bool,
    ) {
        let denied = self.denied.iter().filter(|(key, _)| !self.granted.has_key(key));
        let all = denied
            .chain(&self.sensitive)
            .filter(|(_, examples)| examples.values().any(|(event, run)| needs_forbid(event, run)));
        let (mut places, mut hosts) = (BTreeMap::<_, Places>::new(), Vec::new());
        for ((action, name), _) in all {
            let is_granted = |action: &Action| self.granted.has_key(&(*action, name.clone()));
            let action = match action {
                Action::Connect => {
                    hosts.extend(is_host_name(name).then(|| string(name)));
                    continue;
                }
                // A file that can be replaced is as good as writable.
                _ if MODIFY.contains(action) && !MODIFY.iter().any(is_granted) => "modify",
                _ => action.name(),
            };
            places.entry(action).or_default().add(name, Reach::Itself);
        }
        let reason = "It was denied or left for review when this policy was learned.";
        for (action, mut places) in places {
            places.widen_to_fit(MOST_BYTES);
            draft.forbid(&format!("learned-no-{action}"), reason, action, &places.conditions(runs));
        }
        let mut bytes = 0;
        hosts.retain(|host| {
            bytes += host.len();
            bytes <= MOST_BYTES
        });
        let hosts = (!hosts.is_empty()).then(|| format!("{}.contains(resource.host)", set(hosts)));
        draft.forbid("learned-no-connect", reason, "connect", &Vec::from_iter(hosts));
    }
}
