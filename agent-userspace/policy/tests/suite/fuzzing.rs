//! The seed and the length of every crate's tests with `fuzz` in their names.

use fastrand::Rng;

fn variable(name: &str, otherwise: u64) -> u64 {
    std::env::var(name).map_or(otherwise, |value| value.parse().unwrap())
}

/// Calls `round` with a generator of its own, `quick` times `CERCO_FUZZ_ROUNDS`.
pub(crate) fn rounds(quick: u64, mut round: impl FnMut(&mut Rng)) {
    let mut seeds = Rng::with_seed(variable("CERCO_FUZZ_SEED", 0));
    for _ in 0..quick * variable("CERCO_FUZZ_ROUNDS", 1) {
        round(&mut seeds.fork());
    }
}

pub(crate) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
