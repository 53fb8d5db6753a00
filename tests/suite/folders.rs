//! The hooks remember folders and outcomes between calls. No verdict may outlive what it rested on.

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

#[test]
fn a_folder_that_outlasts_other_renames_still_follows_each_of_its_ancestors() {
    let mut scene = Scene::new(User::Root);
    scene.files(["closed/", "other"]);
    scene.mount("-t tmpfs tmpfs", "open/a/point");
    // The hooks keep track of fewer folders than the second is deep.
    let folders = ["open/a/point/b/c".into(), format!("open/a/point/b/c{}", "/d".repeat(40))];
    scene.files(folders.iter().map(|folder| format!("{folder}/x")));
    let moved = r#"forbid (principal, action == Action::"read", resource) when { resource.path like "*/moved/*" };"#;
    scene.policy(&[POLICY, moved]);
    let mut actor = scene.actor();
    let rename = |from: &str, to: &str| fs::rename(scene.path(from), scene.path(to)).unwrap();
    for folder in &folders {
        actor.ask(&format!("chdir {}", scene.path(folder)));
        for ancestor in ["open/a", "open/a/point/b", folder] {
            always(&mut actor, "read x", "ok x");
            for (from, to) in [("other", "another"), ("another", "other")] {
                rename(from, to);
                assert_eq!(actor.ask("read x"), "ok x");
            }
            let elsewhere = format!("{}/moved", ancestor.rsplit_once('/').unwrap().0);
            rename(ancestor, &elsewhere);
            always(&mut actor, "read x", "EACCES");
            rename(&elsewhere, ancestor);
        }
    }
    actor.finish().exited(0);
}

const CHANGES: &str = r#"
    permit (principal, action in [Action::"read", Action::"modify"], resource in Path::"./open");"#;

#[test]
fn changes_in_a_remembered_folder_follow_its_renames() {
    let mut scene = Scene::new(User::Root);
    // These folders' paths are short, longer than half of what is remembered, and longer than all.
    let folders = [10, 150, 250].map(|length| "f".repeat(length));
    scene.files(folders.iter().map(|folder| format!("open/{folder}/x")).chain(["closed/".into()]));
    scene.policy(&[CHANGES]);
    let mut actor = scene.actor();
    for folder in &folders {
        let (open, closed) = (format!("open/{folder}"), format!("closed/{folder}"));
        actor.ask(&format!("chdir {}", scene.path(&open)));
        let changes = ["chmod x 420", "save y text ; unlink y", "mkdir d 493 ; rmdir d"];
        changes.iter().for_each(|line| always(&mut actor, line, "ok"));
        fs::rename(scene.path(&open), scene.path(&closed)).unwrap();
        for line in ["chmod x 420", "save y text", "mkdir d 493", "unlink x"] {
            always(&mut actor, line, "EACCES");
        }
    }
    actor.finish().exited(0);

    let events = scene.events("last");
    let count = |decision, path: String| -> u64 {
        let same = events.iter().filter(|it| it.is(decision, "setAttributes", &scene.path(&path)));
        same.map(|event| event.count).sum()
    };
    for folder in &folders {
        assert_eq!(count("allow", format!("open/{folder}/x")), 8);
        assert_eq!(count("deny", format!("closed/{folder}/x")), 8);
    }
}

#[test]
fn what_one_run_or_program_was_told_says_nothing_of_another() {
    let mut scene = Scene::new(User::Root);
    scene.files(["open/x"]);
    scene.policy(&[CHANGES]);
    let mut generous = scene.actor();
    let only_cat = r#"forbid (principal, action == Action::"read", resource in Path::"./open")
        unless { context.program.name == "cat" };"#;
    scene.policy(&[CHANGES, only_cat]);
    let mut strict = scene.actor();
    for _ in 0..3 {
        always(&mut generous, "read open/x", "ok x");
        always(&mut strict, "read open/x", "EACCES");
        always(&mut strict, "run cat open/x", "ok x");
    }
    for actor in [generous, strict] {
        actor.finish().exited(0);
    }
}
