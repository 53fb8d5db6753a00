//! Finds the values of `--secret` without holding them.

use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use super::bytes::Found;

/// Enough to find some values in a text, and not enough to tell what they are, short of guessing.
/// Whoever takes over a run from a dead supervisor needs them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fingerprints {
    key: [u8; 32],
    /// The rolling hash's. It is odd.
    factor: u64,
    values: Vec<Fingerprint>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Fingerprint {
    length: usize,
    /// A few bits of the rolling hash, which say where the real one is worth taking.
    hint: u16,
    hash: [u8; 32],
}

impl Fingerprints {
    /// Takes the fingerprints of `values`, under a new random key.
    pub fn of(values: &[Vec<u8>]) -> Self {
        let mut key = [0; 32];
        if SystemRandom::new().fill(&mut key).is_err() {
            fastrand::fill(&mut key);
        }
        let mut all = Self { key, factor: fastrand::u64(..) | 1, values: vec![] };
        for value in values.iter().filter(|value| !value.is_empty()) {
            let (hint, hash) = (hint(all.roll(0, value)), all.hash(value));
            all.values.push(Fingerprint { length: value.len(), hint, hash });
        }
        all
    }

    /// One pass over `text` for each value.
    pub(super) fn find(&self, text: &[u8]) -> Found {
        let mut found = vec![];
        for value in self.values.iter().filter(|value| value.length <= text.len()) {
            let oldest = self.factor.wrapping_pow(value.length as u32);
            let (mut rolling, mut done) = (self.roll(0, &text[..value.length - 1]), 0);
            for (start, window) in text.windows(value.length).enumerate() {
                rolling = self.roll(rolling, &window[value.length - 1..]);
                if hint(rolling) == value.hint && start >= done && self.hash(window) == value.hash {
                    done = start + value.length;
                    found.push(start..done);
                }
                rolling = rolling.wrapping_sub(oldest.wrapping_mul(window[0].into()));
            }
        }
        found
    }

    fn roll(&self, hash: u64, bytes: &[u8]) -> u64 {
        let step = |hash: u64, &byte: &u8| hash.wrapping_add(byte.into()).wrapping_mul(self.factor);
        bytes.iter().fold(hash, step)
    }

    fn hash(&self, bytes: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(&self.key, bytes).into()
    }
}

fn hint(rolling: u64) -> u16 {
    (rolling >> 48) as u16
}
