//! The main job, on this machine's own kernel.

use cerco_tests::{WORKSPACE, allowed, compare, denied};

#[test]
fn rules_hold_and_are_recorded() {
    compare(|scene| {
        scene.files(["notes", "~/diary"]);
        scene.policy(&[WORKSPACE]);
        vec![
            allowed("read notes").recorded("read", "./notes").by("workspace"),
            denied("read ~/diary", "read", "~/diary"),
        ]
    });
}

#[test]
fn a_hundred_runs_at_once() {
    crate::fleet::check(100);
}
