//! What findings remember of earlier events.

use std::collections::BTreeMap;

use cerco_trace::fingerprint;
use serde::{Deserialize, Serialize};

/// A map by fingerprint that forgets its older half when it is full.
#[derive(Serialize, Deserialize)]
pub(super) struct Recent<T>([BTreeMap<u64, T>; 2]);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self([BTreeMap::new(), BTreeMap::new()])
    }
}

impl<T: Default> Recent<T> {
    const HALF: usize = 2048;

    pub(super) fn get(&self, text: &str) -> Option<&T> {
        let key = self.0.iter().any(|half| !half.is_empty()).then(|| fingerprint(text))?;
        self.0.iter().find_map(|half| half.get(&key))
    }

    pub(super) fn entry(&mut self, text: &str) -> &mut T {
        let (key, [new, old]) = (fingerprint(text), &mut self.0);
        if new.len() >= Self::HALF && !new.contains_key(&key) {
            *old = std::mem::take(new);
        }
        new.entry(key).or_insert_with(|| old.remove(&key).unwrap_or_default())
    }
}
