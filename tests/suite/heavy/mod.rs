//! Tests that need a guest but take minutes there, so that they run once, on the `lsm` backend.

mod containers;
mod setup;
mod systemd;

/// A hundred idle supervisors keep an emulated CPU busy, so the usual run has that many natively.
#[test]
fn many_runs_at_once() {
    let _cpu = cerco_tests::SecondCpu::start();
    crate::fleet::check(if crate::runs_everything() { 100 } else { 20 });
}
