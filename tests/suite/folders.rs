//! The hooks remember folders between opens. No verdict may outlive what it rested on.

use std::fs;

use cerco_tests::{Actor, Finish, Scene, User};

const POLICY: &str = r#"
    @id("open") permit (principal, action == Action::"read", resource in Path::"./open");
    @id("private") @mark("private") permit (principal, action == Action::"read", resource in Path::"./private");
    @id("late") forbid (principal, action == Action::"read", resource in Path::"./open/late")
    when { context.marks.contains("private") };"#;

/// Reads often enough for the folder to be remembered on every CPU that the actor meets.
#[track_caller]
fn always(actor: &mut Actor, line: &str, answer: &str) {
    for _ in 0..8 {
        assert_eq!(actor.ask(line), answer, "{line}");
    }
}

#[test]
fn a_folder_is_judged_afresh_after_a_rename_a_mark_or_a_reload() {
    let mut scene = Scene::new(User::Root);
    scene.files(["open/a/b/x", "open/again/x", "open/late/x", "open/x", "private/x", "closed/"]);
    scene.policy(&[POLICY]);
    let mut actor = scene.actor();

    // The host moves an ancestor, and the actor keeps its way in.
    actor.ask("chdir open/a/b");
    always(&mut actor, "read x", "ok x");
    fs::rename(scene.path("open/a"), scene.path("closed/a")).unwrap();
    always(&mut actor, "read x", "EACCES");
    fs::rename(scene.path("closed/a"), scene.path("open/a")).unwrap();
    always(&mut actor, "read x", "ok x");
    actor.ask("chdir ../../..");

    // A new folder is likely to get the memory and the inode number of one just removed.
    always(&mut actor, "read open/again/x", "ok x");
    fs::remove_dir_all(scene.path("open/again")).unwrap();
    scene.files(["closed/again/x"]);
    always(&mut actor, "read closed/again/x", "EACCES");

    always(&mut actor, "read open/late/x", "ok x");
    always(&mut actor, "read private/x", "ok x");
    always(&mut actor, "read open/late/x", "EACCES");

    always(&mut actor, "read open/x", "ok x");
    scene.policy(&[&POLICY.replace("./open\"", "./closed\"")]);
    scene.cerco(&["reload", "last"]).succeed();
    always(&mut actor, "read open/x", "EACCES");
    always(&mut actor, "read closed/again/x", "ok x");
    actor.finish().exited(0);
}
