//! Dry runs, which mount, and so are tried only in guests.

use std::os::unix::net::UnixListener;

use cerco_test_servers::Echo;
use cerco_tests::{Actor, Backend, Finish, Running, Scene, User};

use crate::undo::dirty_repository;

fn dry(scene: &Scene, options: &[&str], script: &str) -> std::process::Command {
    let mut cerco = scene.cerco(&["run", "--backend", Backend::under_test().name(), "--dry-run"]);
    cerco.args(&scene.options).args(options).args(["--", "sh", "-ec", script]);
    cerco
}

#[test]
fn it_has_the_workspace_at_its_path_under_the_same_rules() {
    let mut scene = dirty_repository(User::Normal);
    scene.shell("mkfifo src/pipe");
    let socket = scene.make("src/socket", |path| UnixListener::bind(path));
    scene.keep(socket);
    // Unlike the others here, cerco starts as the user, and so needs a user namespace.
    let words =
        ["cerco", "run", "--backend", Backend::under_test().name(), "--dry-run", "--", "actor"];
    let (before, mut actor) = (scene.listing("."), Actor::start(&mut scene.unguarded(&words)));
    for (line, answer) in [
        ("run pwd -P", &*format!("ok {}", scene.path("."))),
        ("read src/main.c", "ok edited"),
        ("read src/ignored.log", "ok ignored.log"),
        ("read .env", "EACCES"),
        ("save .git/config x", "EACCES"),
        ("rmdir src", "ENOTEMPTY"),
        ("run cp /bin/true notes", "ok"),
        ("chmod notes 0o755 ; run ./notes", "ok"),
        ("rename src lib ; read lib/deep/util.c", "ok util.c"),
        ("renameat2 AT_FDCWD lib/deep AT_FDCWD deep 0 ; list deep", "ok util.c"),
        ("run git mv .gitignore ignored", "ok"),
        ("mkdir src 0o755 ; list src", "ok"),
        ("mkdir .cerco-moving 0o755", "EACCES"),
        ("symlink ~ out ; save out/planted x", "EACCES"),
        ("save mine changed", "ok"),
    ] {
        assert_eq!(actor.ask(line).trim_end_matches("\\n"), answer, "{line}");
    }
    scene.cerco(&["pause", "last"]).succeed();
    scene.cerco(&["resume", "last"]).succeed();
    actor.finish().exited(0).said("the workspace won't change").said("`cerco apply ");
    scene.assert_has(".", &before);
    let denied = scene.events("last").into_iter().find(|event| event.rules == ["no-dotenv"]);
    assert_eq!(denied.unwrap().resource, scene.path(".env"));
    let hash = &scene.sql("SELECT sha256 FROM processes WHERE program LIKE '%/notes'")[0]["sha256"];
    assert!(scene.shell("sha256sum /bin/true").starts_with(hash.as_str().unwrap()));

    scene.cerco(&["apply", "last"]).succeed();
    assert_eq!(
        [scene.read("deep/util.c"), scene.read("lib/main.c"), scene.read("mine")],
        ["util.c", "edited", "changed"]
    );
    assert_eq!(
        scene.shell("ls -A src; test -p lib/pipe; git ls-files ignored; cmp notes /bin/true"),
        "ignored\n"
    );
}

#[test]
fn a_run_of_roots_cant_get_beneath_its_overlay() {
    let scene = Scene::new(User::Root);
    scene.files(["notes", "~/view/"]);
    let script = "cd /; umount -l ~/project || mount --bind ~ ~/view || :
        for folder in ~/project ~/view/project; do echo changed >$folder/notes || :; done; cat ~/project/notes";
    let run = dry(&scene, &[], script).finish().exited(0);
    assert_eq!([run.stdout, scene.read("notes")], ["changed\n", "notes"]);
    scene.cerco(&["discard", "last"]).succeed();
    assert_eq!(scene.shell("find ~ -path '*/layers/*'"), "");
}

#[test]
fn one_goes_on_from_another_and_becomes_a_branch() {
    let mut scene = dirty_repository(User::Normal);
    scene.shell("git worktree add -q ~/tree; mv ~/project ~/main; mv ~/tree ~/project; git -C ~/main worktree repair ~/project 2>&1");
    scene.files(["package.json"]);
    let server = Echo::start("127.0.0.1:0");
    scene.option(&["--allow-host", &server.address.to_string()]);
    let before = ["~/main", "."].map(|folder| scene.listing(folder));
    let first = format!(
        "echo one >first; git add first; git commit -qm by-the-run; mkdir node_modules; echo kept >node_modules/a
         actor 'dial stream {}'", server.address
    );
    dry(&scene, &["--name", "first"], &first)
        .finish()
        .exited(0)
        .said("data went to: localhost")
        .said("rebuilt: node_modules");
    let second = "cat first node_modules/a; echo two >>first; echo x >built.log; rm notes";
    assert_eq!(dry(&scene, &["--from", "first"], second).succeed(), "one\nkept\n");
    scene.cerco(&["discard", "first"]).succeed();
    scene.assert_has("~/main", &before[0]);
    scene.assert_has(".", &before[1]);

    scene
        .cerco(&["apply", "last", "--branch", "result", "-m", "second"])
        .finish()
        .exited(0)
        .said("built.log");
    assert_eq!(
        scene.shell("git log --format=%s result; git show result:first"),
        "second\nby-the-run\nfirst\none\ntwo\n"
    );
    assert_eq!(scene.shell("git diff --name-status HEAD result"), "A\tfirst\nD\tnotes\n");
    scene.assert_has(".", &before[1]);
    scene.cerco(&["apply", "last", "--branch", "result"]).finish().exited(2).said("already");
}

#[test]
fn one_starts_where_a_real_run_ended_and_outlasts_pruning() {
    let scene = Scene::new(User::Normal);
    scene.files(["notes", "old"]);
    scene.guarded(&["sh", "-ec", "echo run >notes; rm old"]).succeed();
    scene.cerco(&["undo"]).succeed();
    let run = dry(
        &scene,
        &["--from", "last", "--name", "later"],
        "ls; cat notes; echo 1 >one; echo 2 >two",
    )
    .succeed();
    assert_eq!(run, "notes\nrun\n");
    scene.cerco(&["prune", "--older-than", "0s"]).finish().exited(0).said("Kept the dry run");
    scene.cerco(&["discard", "later", "two"]).succeed();
    scene.cerco(&["apply", "later"]).succeed();
    assert_eq!(scene.shell("ls; cat notes"), "notes\nold\none\nnotes");
}

#[test]
fn with_a_mount_inside_it_works_in_a_copy_and_says_so() {
    let mut scene = dirty_repository(User::Normal);
    scene.mount("-t tmpfs -o mode=755 inner", "inner");
    scene.files(["inner/data", "private/key"]);
    let rule = format!(
        r#"forbid (principal, action == Action::"read", resource in Path::"{}");"#,
        scene.path("private")
    );
    scene.write("~/rule.cedar", rule);
    scene.option(&["--policy", &scene.path("~/rule.cedar")]);
    let before = scene.listing(".");
    let script = "cat inner/data; echo new >inner/data; git mv src lib
        for file in .env private/key ~/project/private/key; do ! cat $file; done; ! touch ~/project/notes";
    let run =
        dry(&scene, &[], script).finish().exited(0).said("works in a copy").said("builtin:dry-run");
    assert_eq!(run.stdout, "data");
    scene.assert_has(".", &before);
    scene.cerco(&["apply", "last"]).succeed();
    assert_eq!([scene.read("inner/data"), scene.read("lib/main.c")], ["new\n", "edited"]);
    assert!(!scene.exists("src"));
    scene.cerco(&["discard", "last"]).succeed();
    assert_eq!(scene.shell("ls ~/.local/state/cerco/copies"), "");
}

#[test]
fn several_at_once_become_as_many_branches() {
    let count = if crate::runs_everything() { 10 } else { 3 };
    let scene = dirty_repository(User::Normal);
    let files = |scene: &Scene| scene.listing("src");
    let before = files(&scene);
    let start = |number: usize| {
        let script = format!("echo {number} >src/main.c; echo >src/new-{number}; read _ || :");
        let run = dry(&scene, &["--name", &format!("try-{number}")], &script)
            .stdin(std::process::Stdio::piped())
            .start();
        // In turn, since ten starts at once outlast any patience under emulation.
        cerco_tests::eventually("it is going on beside the others", || {
            let statuses = scene.cerco(&["sql", "SELECT status FROM runs"]).finish().stdout;
            statuses.matches("running").count() > number
        });
        run
    };
    let mut runs: Vec<Running> = (0..count).map(start).collect();
    runs.iter_mut().for_each(|run| _ = run.finish().exited(0));
    for number in 0..count {
        let name = format!("try-{number}");
        scene.cerco(&["apply", &name, "--branch", &name]).succeed();
        let shown =
            scene.shell(&format!("git diff --name-only main {name}; git show {name}:src/main.c"));
        assert_eq!(shown, format!("src/main.c\nsrc/new-{number}\n{number}\n"));
    }
    assert_eq!(files(&scene), before);
}
