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
fn runs_share_a_compiled_table_until_a_link_changes_what_a_rule_means() {
    const TABLES: &str = "~/.local/state/cerco/record/tables";
    let scene = Scene::new(User::Normal);
    scene.files(["notes", "keys"]);
    for _ in 0..2 {
        scene.guarded(&["cat", "notes", "keys"]).succeed();
    }
    assert_eq!(scene.shell(&format!("ls {TABLES} | wc -l")), "1\n");
    let plant = format!("echo >{TABLES}/planted");
    scene.guarded(&["sh", "-c", &plant]).finish().exited(2).said("builtin:cerco-files");

    scene.files(["~/.netrc -> project/keys"]);
    assert_eq!(scene.guarded(&["cat", "notes", "keys"]).finish().exited(1).stdout, "notes");
    assert_eq!(scene.shell(&format!("ls {TABLES} | wc -l")), "2\n");
}

#[test]
fn a_hundred_runs_at_once() {
    crate::fleet::check(100);
}
