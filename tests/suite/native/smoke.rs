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

#[test]
fn nothing_that_holds_a_runs_sockets_has_privilege() {
    User::BOTH.into_iter().for_each(crate::privilege::check_who_has_privilege);
}

#[test]
fn a_run_ends_when_one_of_cercos_processes_is_killed() {
    ["helper", "recorder", "network"].into_iter().for_each(crate::privilege::check_the_death_of);
}
