//! The clocks that records are stamped with.

use rustix::time::{ClockId, clock_gettime};

fn nanoseconds(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Nanoseconds since the Unix epoch.
pub fn now() -> i64 {
    nanoseconds(ClockId::Realtime)
}

/// Nanoseconds after boot, as the eBPF programs tell the time.
pub fn since_boot() -> u64 {
    nanoseconds(ClockId::Boottime) as u64
}
