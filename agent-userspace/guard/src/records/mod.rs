//! From the bytes in a run's ring to [`cerco_core::event::Record`]s, and back.

mod decode;
mod encoded;
#[cfg(test)]
mod fuzz;
mod ring;
mod system;

pub(crate) use decode::split_arguments;
pub(crate) use encoded::encode;
pub use ring::Ring;

use rustix::time::{ClockId, clock_gettime};

fn nanoseconds(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Nanoseconds since the Unix epoch.
pub fn now() -> i64 {
    nanoseconds(ClockId::Realtime)
}

/// Nanoseconds after boot, as the programs tell the time.
pub(crate) fn since_boot() -> u64 {
    nanoseconds(ClockId::Boottime) as u64
}
