//! Black-box tests of the `cerco` binary. `cargo xtask test` runs them against every backend.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "how a test fails")]

mod addresses;
mod agreement;
mod aliases;
mod attach;
mod backends;
mod builtin;
mod control;
mod dashboard;
mod everyday;
mod exec;
mod failure;
mod files;
mod fleet;
mod folders;
mod full_disk;
mod heavy;
mod limits;
mod moves;
mod names;
mod native;
mod ordinary;
mod races;
mod runs;
mod system_calls;
mod unix_sockets;

use cerco_tests::Backend;

/// How often a stress test repeats in a guest. `fmod-ret` runs the same code as `lsm`, and
/// `portable` is slow to emulate, so they do less.
fn effort(full: u64) -> u64 {
    match Backend::under_test() {
        Backend::Lsm => full,
        Backend::FmodRet => full / 10,
        Backend::Portable => (full / 50).max(full.min(10)),
    }
}
