//! What undo keeps, refuses and says.

use std::path::Path;

use cerco_tests::{Finish, Finished, Scene, User, eventually};
use rustix::process::Signal;

use crate::undo::dirty_repository;

/// From the workspace.
pub(super) const STORE: &str = "../../state/snapshots";

#[track_caller]
pub(super) fn run(scene: &Scene, script: &str) -> Finished {
    scene.guarded(&["sh", "-ec", script]).finish().exited(0)
}

#[track_caller]
fn undo(scene: &Scene, words: &[&str]) -> Finished {
    scene.cerco(&["undo"]).args(words).finish()
}

#[test]
fn it_agrees_with_the_model() {
    (100..if crate::runs_everything() { 400 } else { 116 }).for_each(crate::undo_model::check_undo);
}

#[test]
fn the_default_rules_and_a_bare_undo_survive_rm_rf() {
    let scene = dirty_repository(User::Normal);
    let before = scene.listing(".");
    scene.guarded(&["sh", "-c", "rm -rf src .git notes .env"]).finish();
    assert!(!scene.exists("src") && !scene.exists(".git/objects"));
    let listed = undo(&scene, &["--dry-run"]).exited(0).said("would change");
    assert!(listed.stdout.contains("added    src/main.c") && !scene.exists("src"));
    undo(&scene, &["src/deep/util.c"]).exited(0);
    assert_eq!(scene.shell("find src"), "src\nsrc/deep\nsrc/deep/util.c\n");
    undo(&scene, &["last"]).exited(0);
    scene.assert_has(".", &before);
    undo(&scene, &[]).exited(0).said("nothing to undo");
    undo(&scene, &["typo"]).exited(2).said("neither a run nor a path");
    let store = scene.shell(&format!("stat -c %a {STORE}"));
    assert_eq!(store, "700\n");
    run(&scene, &format!("! ls {STORE}/objects")).said("builtin:cerco-files");
}

#[test]
fn an_edit_to_the_same_file_is_a_conflict_whenever_it_came() {
    let scene = Scene::new(User::Normal);
    scene.files(["before", "after", "since", "removed", "moved/inner", "other", "log"]);
    let mut actor = scene.actor();
    assert_eq!(actor.ask("log=open log O_WRONLY"), "ok");
    scene.write("before", "mine");
    scene.write("removed", "mine");
    scene.write("moved/inner", "mine");
    let line = "save before run ; save after run ; save since run ; save other run ; unlink removed ; rename moved there ; mkdir new 0o755";
    assert_eq!(actor.ask(line), "ok");
    scene.write("after", "mine");
    scene.cerco(&["checkpoint", "last"]).succeed();
    scene.write("new/mine", "mine");
    assert_eq!(actor.ask("save new/runs x ; put $log written-much-later"), "ok");
    actor.finish().exited(0);
    scene.write("since", "mine");

    let before = scene.listing(".");
    let listed = undo(&scene, &[]).exited(1).said("nothing was changed").stdout;
    let names = Vec::from_iter(listed.lines().map(|line| line.split_whitespace().nth(1).unwrap()));
    assert_eq!(names, ["after", "before", "moved/inner", "removed", "since"], "{listed}");
    scene.assert_has(".", &before);
    undo(&scene, &["other", "log", "new"]).exited(0).said("more in it: new");
    assert_eq!(scene.shell("cat other log; ls new"), "otherlogmine\n");
    undo(&scene, &["--force"]).exited(0);
    assert_eq!(scene.shell("cat after since new/mine"), "aftersincemine");
}

#[test]
fn two_runs_at_once_are_undone_apart() {
    let scene = Scene::new(User::Normal);
    scene.files(["src/one", "src/two"]);
    let mut actors = [scene.actor(), scene.actor()];
    assert_eq!([actors[0].ask("unlink src/one"), actors[1].ask("save src/two changed")], ["ok"; 2]);
    actors.into_iter().for_each(|actor| _ = actor.finish().exited(0).said("changed 1 file;"));
    undo(&scene, &["last"]).exited(0);
    assert_eq!(scene.shell("ls src; cat src/two"), "two\ntwo");
}

#[test]
fn a_commit_is_undone_though_git_has_refreshed_its_index() {
    let scene = dirty_repository(User::Normal);
    let state = "git status --short; git log --oneline --all; git config branch.topic.remote || :; git fsck --no-dangling";
    let before = scene.shell(state);
    run(&scene, "sleep 0.1; touch mine; git status").said("0 denied");
    assert_eq!(scene.json(&["diff", "--json"])["files"], serde_json::json!([]));
    let script = "git switch -qc topic; git config branch.topic.remote origin; git add -A; git commit -qm run; git gc -q";
    run(&scene, script).said("it changed the repository;");
    scene.shell("sleep 0.1; touch mine notes; git status");
    undo(&scene, &[]).exited(0);
    assert_eq!(scene.shell(state), before);
}

#[test]
fn a_session_goes_back_by_steps_while_it_lasts() {
    let scene = Scene::new(User::Normal);
    scene.files(["notes"]);
    let mut actor = scene.actor();
    let count = || scene.json(&["checkpoint", "last", "--json"]).as_array().unwrap().len();
    assert_eq!(actor.ask("save notes one"), "ok");
    let taken = || scene.shell(&format!("stat -c %s {STORE}/records/*/record"));
    let first = taken();
    eventually("a checkpoint is taken unasked", || taken() != first);
    assert_eq!(actor.ask("save notes two ; save new x"), "ok");
    assert_eq!(scene.cerco(&["checkpoint", "last", "tests pass"]).succeed(), "2\n");
    scene.cerco(&["checkpoint", "last", "7"]).finish().exited(2).said("can't be a number");
    assert_eq!(actor.ask("save notes three"), "ok");
    assert!(scene.cerco(&["diff"]).succeed().contains("\n+three\n"));
    undo(&scene, &["--to", "tests pass"]).exited(0);
    assert_eq!(actor.ask("read notes ; save notes four"), "ok");
    actor.finish().exited(0);
    assert_eq!(count(), 6);
    undo(&scene, &["--to", "nowhere"]).exited(2).said("no checkpoint");
    undo(&scene, &["--to", "1"]).exited(0);
    assert_eq!(scene.shell("ls; cat notes"), "notes\none");
    undo(&scene, &[]).exited(0);
    assert_eq!(scene.read("notes"), "notes");
}

#[test]
fn no_link_leads_it_outside_and_no_mode_keeps_it_out() {
    let scene = Scene::new(User::Normal);
    scene.files([
        "src/file",
        "docs/deep/file",
        "single",
        "fixed/file",
        "~/outside/file",
        "~/diary",
    ]);
    scene.shell("chmod 555 fixed");
    let before = scene.listing("~/outside");
    let workspace = scene.listing(".");
    let script = "rm -r src single; ln -s ~/outside src; ln -s ~/diary single; echo run >fixed/file
        echo run >docs/deep/file; mkdir -p hidden/in; echo x >hidden/in/x; chmod 0 docs/deep/file docs/deep docs hidden/in hidden";
    run(&scene, script);
    assert_eq!(scene.shell("stat -c %a docs hidden"), "0\n0\n");
    undo(&scene, &[]).exited(0);
    scene.assert_has(".", &workspace);

    run(&scene, "rm src/file");
    scene.shell("rmdir src; ln -s ~/outside src; rm ~/outside/file");
    assert!(undo(&scene, &[]).exited(1).stdout.contains("in the way"));
    undo(&scene, &["--force"]).exited(0);
    scene.assert_has(".", &workspace);
    assert_eq!(
        (scene.listing("~/outside").len(), scene.read("~/diary")),
        (before.len() - 1, "diary".into())
    );
}

#[test]
fn a_kill_at_any_point_is_finished_by_the_same_command() {
    let scene = Scene::new(User::Normal);
    scene.files(
        (0..300).flat_map(|it| [format!("src/{}/{it}", it % 30), format!("file-{}", it % 30)]),
    );
    scene.shell("chmod 555 src/7");
    let before = scene.listing(".");
    run(
        &scene,
        "chmod 755 src/7; for n in $(seq 0 9); do rm -r src/$n file-$n; echo >src/$n; mkdir file-$n; done; rm -r src/1?",
    );
    let after = scene.listing(".");
    let id = scene.json(&["diff", "--json"])["run"].as_str().unwrap().to_owned();
    let is_killed_at = |call: &str, count: u32| {
        let inject = format!("inject={call}:signal=KILL:when={count}");
        let code = scene
            .unguarded(&["strace", "-fo", "/dev/null", "-e", &inject, "cerco", "undo"])
            .finish()
            .code;
        assert!([0, 137].contains(&code), "{call}: {code}");
        code != 0
    };
    for (call, count) in [
        ("fsync", 1),
        ("fsync", 2),
        ("unlinkat", 7),
        ("mkdirat", 9),
        ("renameat", 20),
        ("write", 20),
    ] {
        assert!(is_killed_at(call, count), "{call}");
    }
    while is_killed_at("fchmodat", 12) {}
    scene.assert_has(".", &before);
    undo(&scene, &[&format!("{id}-1")]).exited(0);
    scene.assert_has(".", &after);
}

#[test]
fn a_run_whose_supervisor_was_killed_is_undone_too() {
    let scene = Scene::new(User::Normal);
    scene.files(["src/file", "mine"]);
    let mut actor = scene.actor();
    assert_eq!(actor.ask("unlink src/file ; rmdir src"), "ok");
    actor.process.supervisor().signal(Signal::KILL);
    actor.finish();
    scene.write("mine", "edited");
    eventually("the run is closed", || scene.json(&["runs", "--json"])[0]["sealed"] == true);
    undo(&scene, &[]).exited(0);
    assert_eq!([scene.read("src/file"), scene.read("mine")], ["file", "edited"]);
}

#[test]
fn with_a_gap_it_says_what_it_cant_attribute() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["early", "late"]);
    scene.option(&["--trace-limit", "1M"]);
    let script = "rm early; long=$(printf %0100000d 0); for n in $(seq 14); do /bin/true $n $long; done; sleep 0.5; rm late";
    run(&scene, script).said("lost");
    let listed = undo(&scene, &[]).exited(1).stdout;
    assert!(
        listed.lines().count() == 1 && listed.contains("late  the record has a gap"),
        "{listed}"
    );
    undo(&scene, &["--force"]).exited(0);
    assert!(["early", "late"].iter().all(|name| Path::new(&scene.path(name)).exists()));
}
