//! Finds the few patterns that could cover a path, since every recorded path meets hundreds.
//!
//! A pattern is filed under one thing that all its paths have: how one of their parts starts, or
//! else how they end.

use rustc_hash::FxHashMap;

use crate::fact::Fact;
use crate::pattern::{Pattern, Root};

/// For a pattern that has neither.
const ANY: u32 = u32::MAX;
const START_BYTES: usize = 3;

/// By key, each pattern's fact and its place in that fact's list.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index(FxHashMap<u32, Vec<(Fact, usize)>>);

fn start(part: &[u8]) -> u32 {
    part.iter().take(START_BYTES).fold(0, |key, &byte| key << 8 | u32::from(byte))
}

fn ending(text: &[u8]) -> Option<u32> {
    text.last_chunk::<2>().map(|last| 1 << 24 | start(last))
}

fn key(pattern: &Pattern) -> u32 {
    let text = &pattern.text()[usize::from(matches!(pattern.root(), Root::Home | Root::Project))..];
    let is_known = |part: &&str| part.find('*').map_or(!part.is_empty(), |at| at >= START_BYTES);
    let by_start = text.rsplit('/').find(is_known).map(|part| start(part.as_bytes()));
    by_start.or_else(|| ending(text.rsplit('*').next()?.as_bytes())).unwrap_or(ANY)
}

impl Index {
    pub(crate) fn add(&mut self, pattern: &Pattern, fact: Fact, place: usize) {
        self.0.entry(key(pattern)).or_default().push((fact, place));
    }

    /// Those of `facts` that could cover `path`, in order.
    pub(crate) fn candidates(&self, facts: &[Fact], path: &str) -> Vec<(Fact, usize)> {
        let mut found = Vec::new();
        let mut look_up = |key| {
            for filed in self.0.get(&key).map_or(&[][..], Vec::as_slice) {
                if facts.contains(&filed.0) && !found.contains(filed) {
                    found.push(*filed);
                }
            }
        };
        path.as_bytes().split(|&byte| byte == b'/').map(start).for_each(&mut look_up);
        ending(path.as_bytes()).into_iter().chain([ANY]).for_each(look_up);
        found.sort_unstable();
        found
    }

    /// Those of `facts` that have no `*`, and whose last part could be `name`.
    pub(crate) fn named(&self, facts: &[Fact], name: &[u8]) -> impl Iterator<Item = (Fact, usize)> {
        let filed = self.0.get(&start(name)).map_or(&[][..], Vec::as_slice);
        filed.iter().copied().filter(|(fact, _)| facts.contains(fact))
    }
}
