//! The main job, on this machine's own kernel.

use cerco_tests::{Finish, Scene, User, WORKSPACE, allowed, compare, denied};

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
fn the_demo_finds_a_backend_by_itself() {
    let scene = Scene::new(User::Root);
    scene.cerco(&["demo"]).succeed();
    let events = scene.events("last");
    for action in ["read", "delete", "connect"] {
        assert!(
            events.iter().any(|event| event.is_denial() && event.action == action),
            "{events:#?}"
        );
    }
}

#[test]
fn a_hundred_runs_at_once() {
    crate::fleet::check(100);
}
