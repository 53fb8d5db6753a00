//! Tests that need a guest but take minutes there, so that they run once, on the `lsm` backend.

mod containers;
mod systemd;

#[test]
fn a_hundred_runs_at_once() {
    crate::fleet::check(100);
}
