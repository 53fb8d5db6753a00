//! Finds the few patterns that could cover a path, since every recorded path meets hundreds.
//!
//! A pattern is filed under one thing that all its paths have: one of their parts, how one starts,
//! or else how they end.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::fact::Fact;
use crate::pattern::{Pattern, Root};

/// For a pattern that has neither.
const ANY: u32 = u32::MAX;
const START_BYTES: usize = 3;

/// A pattern's fact, and its place in that fact's list.
type Filed = (Fact, usize);

#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    by_key: FxHashMap<u32, Group>,
    /// The last folder that was asked about, and all that is filed under its parts.
    last: Arc<Mutex<(Vec<u8>, Group)>>,
}

#[derive(Clone, Debug, Default)]
struct Group {
    /// Those of `filed`, a bit each.
    facts: u128,
    filed: Vec<Filed>,
}

fn bits(facts: &[Fact]) -> u128 {
    facts.iter().fold(0, |bits, fact| bits | 1 << *fact as u32)
}

impl Group {
    fn add(&mut self, filed: Filed) {
        self.facts |= bits(&[filed.0]);
        self.filed.push(filed);
    }

    fn of(&self, facts: u128) -> impl Iterator<Item = Filed> {
        let filed = if self.facts & facts == 0 { &[][..] } else { &self.filed };
        filed.iter().copied().filter(move |it| bits(&[it.0]) & facts != 0)
    }
}

/// The folder, with its last `/`, and the last part.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(memchr::memrchr(b'/', path).map_or(0, |at| at + 1))
}

fn whole(part: &[u8]) -> u32 {
    FxBuildHasher.hash_one(part) as u32
}

fn start(part: &[u8]) -> u32 {
    part.iter().take(START_BYTES).fold(0, |key, &byte| key << 8 | u32::from(byte))
}

fn ending(text: &[u8]) -> Option<u32> {
    text.last_chunk::<2>().map(|last| 1 << 24 | start(last))
}

fn key(pattern: &Pattern) -> u32 {
    let text = &pattern.text()[usize::from(matches!(pattern.root(), Root::Home | Root::Project))..];
    let is_known = |part: &&str| part.find('*').map_or(!part.is_empty(), |at| at >= START_BYTES);
    let key = |part: &str| if part.contains('*') { start } else { whole }(part.as_bytes());
    let by_part = text.rsplit('/').find(is_known).map(key);
    by_part.or_else(|| ending(text.rsplit('*').next()?.as_bytes())).unwrap_or(ANY)
}

impl Index {
    pub(crate) fn add(&mut self, pattern: &Pattern, fact: Fact, place: usize) {
        self.by_key.entry(key(pattern)).or_default().add((fact, place));
    }

    /// Those of `facts` that could cover `path`, in order.
    pub(crate) fn candidates(&self, facts: &[Fact], path: &str) -> Vec<Filed> {
        let (facts, path) = (bits(facts), path.as_bytes());
        let (folder, name) = split(path);
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let (known, above) = &mut *last;
        if known != folder || folder.is_empty() {
            let parts = folder.split(|&byte| byte == b'/');
            let mut keys = Vec::from_iter(parts.flat_map(|part| [whole(part), start(part)]));
            keys.push(ANY);
            keys.sort_unstable();
            keys.dedup();
            folder.clone_into(known);
            above.facts = 0;
            above.filed.clear();
            for group in keys.iter().filter_map(|key| self.by_key.get(key)) {
                above.facts |= group.facts;
                above.filed.extend(&group.filed);
            }
        }
        let mut found = Vec::from_iter(above.of(facts));
        for key in [Some(whole(name)), Some(start(name)), ending(path)].into_iter().flatten() {
            self.by_key.get(&key).into_iter().for_each(|group| found.extend(group.of(facts)));
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Those of `facts` that have no `*`, and whose last part could be that of `path`.
    pub(crate) fn named(&self, facts: &[Fact], path: &str) -> impl Iterator<Item = Filed> {
        let (_, name) = split(path.as_bytes());
        self.by_key.get(&whole(name)).into_iter().flat_map(|group| group.of(bits(facts)))
    }
}
