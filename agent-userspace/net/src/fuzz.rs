//! Random input for the tests of this crate's parsers.

use fastrand::Rng;

#[path = "../../policy/tests/suite/fuzzing.rs"]
mod fuzzing;

pub(crate) use fuzzing::{pick, rounds};

/// Up to `most` of `words`, joined.
pub(crate) fn text(random: &mut Rng, words: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| pick(random, words)).collect()
}

/// `bytes` as a socket might deliver them.
pub(crate) fn pieces<'a>(random: &mut Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    let longest = pick(random, &[1, 3, 20, 300]);
    let piece = || bytes.split_off(..random.usize(1..=longest).min(bytes.len()).max(1));
    std::iter::from_fn(piece).collect()
}

/// Changes, adds or removes a few of `bytes`.
pub(crate) fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        let end = (at + random.usize(..2)).min(bytes.len());
        let any = random.u8(..);
        let byte = pick(random, &[None, Some(0), Some(0xff), Some(any), Some(any)]);
        bytes.splice(at..end, byte);
    }
}
