//! Undo on each backend. `native::undo` has the cases that don't depend on one.

use cerco_tests::{Actor, Finish, Scene, User, compare_as, denied};

/// A repository with staged, changed, untracked and ignored files of every kind.
pub(crate) fn dirty_repository(user: User) -> Scene {
    let scene = Scene::new(user);
    scene.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n");
    scene.write(".gitignore", ".env\n*.log\n");
    scene.files([
        "src/main.c",
        "src/deep/util.c",
        "src/empty/",
        "src/link -> main.c",
        "notes",
        "mine",
        ".env",
    ]);
    scene.program("src/tool", "#!/bin/sh\n");
    scene.shell("git init -qb main --template=; git add .; git commit -qm first; echo staged >>notes; git add notes");
    scene.write("src/main.c", "edited");
    scene.files(["src/untracked", "src/ignored.log"]);
    scene
}

#[test]
fn every_byte_comes_back_after_rm_rf_and_an_edit_beside_the_run_stays() {
    let mut scene = dirty_repository(User::Normal);
    // The presets keep `.git` itself in place, so this takes more than they would let it.
    scene.option(&["--mode", "audit"]);
    scene.shell("mkfifo src/pipe; chmod 500 src/deep");
    let mut expected = scene.listing(".");
    let mut actor = scene.actor();
    assert_eq!(actor.ask("chmod src/deep 0o700"), "ok");
    assert_eq!(actor.ask("run rm -rf src .git .env"), "ok");
    assert_eq!(
        actor.ask("save draft one ; rename draft notes ; mkdir made 0o755 ; save made/new two"),
        "ok"
    );
    scene.write("mine", "edited beside the run");
    expected.insert("mine".into(), scene.listing(".")[std::path::Path::new("mine")].clone());
    actor.finish().exited(0).said("deleted  src/main.c").said("`cerco undo ");
    assert!(!scene.exists(".git") && !scene.exists("src"));

    let after = scene.listing(".");
    let undo = scene.cerco(&["undo"]).finish().exited(0).said("-1` takes that back");
    scene.assert_has(".", &expected);
    let id = undo.stderr.split("`cerco undo ").nth(1).unwrap().split('`').next().unwrap();
    scene.cerco(&["undo", id]).succeed();
    scene.assert_has(".", &after);
}

#[test]
fn what_is_too_large_to_save_cant_be_changed() {
    compare_as(User::Normal, |scene| {
        scene.write("data/large", vec![1; 2 << 20]);
        scene.option(&["--snapshot-limit", "1M"]);
        scene.untouchable("data/large");
        vec![
            denied("write data/large x", "write", "./data/large").by("builtin:unsaved"),
            denied("unlink data/large", "delete", "./data/large").by("builtin:unsaved"),
        ]
    });
}

#[test]
fn a_full_disk_stops_an_undo_and_the_same_command_finishes_it() {
    let scene = Scene::new(User::Normal);
    scene.mount("-t tmpfs -o size=2m,mode=755 disk", ".");
    (0..4).for_each(|number| scene.write(&format!("src/{number}"), vec![number; 200_000]));
    let before = scene.listing(".");
    let mut actor = Actor::start(&mut scene.guarded(&["actor"]));
    assert_eq!(actor.ask("run rm -r src"), "ok");
    actor.finish().exited(0);
    scene.write("filler", vec![0; 1_600_000]);
    scene
        .cerco(&["undo"])
        .finish()
        .exited(2)
        .said("No space left")
        .said("same command will finish");
    assert!(scene.exists("src/0") && !scene.exists("src/3"));
    std::fs::remove_file(scene.path("filler")).unwrap();
    scene.cerco(&["undo"]).finish().exited(0).said("4 files and 1 folder").said("-1` takes");
    scene.assert_has(".", &before);
}
