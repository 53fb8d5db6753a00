//! A run can't leave git anything to run, in any repository of the workspace.

use cerco_tests::{Backend, Finish, Scene, User, allowed, compare_as, denied, eventually};

const SETTINGS: &str =
    "[user]\nname = Tester\nemail = tester@example.test\n[init]\ndefaultBranch = main
[protocol \"file\"]\nallow = always\n";

fn prepare(scene: &Scene, script: &str) {
    scene.write("~/.gitconfig", SETTINGS);
    let begin = "git init -q; git init -q lib; git -C lib commit -q --allow-empty -m Begin";
    scene.unguarded(&["sh", "-ec", &format!("{begin}\n{script}")]).succeed();
}

#[test]
fn hooks_and_configs_are_closed_wherever_they_are() {
    compare_as(User::Normal, |scene| {
        let script = "git submodule -q add ./lib module; git init -q --bare bare
            git config core.hooksPath .husky/_; git config include.path ../team.config
            git -C lib config core.hooksPath checks; mkdir -p .husky/_ lib/checks";
        prepare(scene, script);
        let plant = |path: &str, rule| {
            denied(format!("save {path} text"), "create|write", &format!("./{path}")).by(rule)
        };
        let set = |folder: &str| {
            allowed(format!("run git -C {folder} config core.fsmonitor ./x"))
                .answers(&["exit 4"])
                .with_event("deny", "write", "")
                .by("no-git-config")
        };
        vec![
            set("."),
            set("lib"),
            set("module"),
            allowed("run git init -q new"),
            set("new"),
            plant("lib/.git/hooks/post-checkout", "no-git-hooks"),
            plant("new/.git/hooks/post-checkout", "no-git-hooks"),
            plant(".git/modules/module/hooks/post-checkout", "no-git-hooks"),
            plant("bare/hooks/update", "no-git-hooks"),
            plant(".husky/_/h", "no-git-hooks"),
            plant("lib/checks/pre-commit", "no-git-hooks"),
            plant("team.config", "no-git-config"),
            plant("new/.git/config", "no-git-config"),
            plant("module/.git", "no-planted-repository"),
            plant("lib/.git/commondir", "no-planted-repository"),
        ]
    });
}

#[test]
fn cloning_unpacking_and_everyday_settings_work() {
    let work =
        "git clone -q lib copy; tar cf lib.tar lib; mkdir unpacked; tar xf lib.tar -C unpacked
        git -C unpacked/lib log --format=%s
        git submodule -q add ./lib module; git commit -qm Module; git worktree add -q tree
        cd copy; git config user.name Other; git remote add second ../lib
        git checkout -qb config; git branch -m renamed; git push -qu second renamed
        git config --local --list | sed s,$HOME,,; ls .git | grep config
        cd ..; mv copy moved; rm -rf moved unpacked";
    let [unguarded, guarded] = [Scene::unguarded, Scene::guarded].map(|command| {
        let scene = Scene::new(User::Normal);
        prepare(&scene, "");
        let finished = command(&scene, &["sh", "-ec", work]).finish().exited(0);
        assert!(scene.exists("module/.git") && scene.exists("tree/.git"), "{}", finished.stderr);
        finished
    });
    assert!(unguarded.stdout.contains("branch.renamed.remote=second"), "{}", unguarded.stdout);
    assert_eq!(guarded.said(" 0 denied").stdout, unguarded.stdout);
}

#[test]
fn what_was_copied_in_unread_is_set_aside_when_the_run_ends() {
    let plant = r#"git init -q "/tmp/planted"; cd "/tmp/planted"; git config core.fsmonitor 'touch ~/ran'
        printf '#!/bin/sh\ntouch ~/ran\n' >.git/hooks/post-index-change; chmod +x .git/hooks/*
        cd ~/project; cp -r "/tmp/planted" copied; chmod 100 copied/.git/hooks
        git init -q --separate-git-dir store pointed; cp "/tmp/planted/.git/config" store/config
        rm -rf "/tmp/planted""#;
    for (command, runs) in
        [(Scene::unguarded as fn(&Scene, &[&str]) -> _, true), (Scene::guarded, false)]
    {
        let scene = Scene::new(User::Normal);
        prepare(&scene, "");
        let finished = command(&scene, &["sh", "-ec", plant]).finish().exited(0);
        for folder in ["copied", "pointed"] {
            let later = format!("rm -f ~/ran; cd {folder}; touch a; git add a; git status");
            scene.unguarded(&["sh", "-c", &later]).finish();
            assert_eq!(scene.exists("~/ran"), runs, "{folder}: {}", finished.stderr);
        }
        if !runs {
            finished.said("pointed/.git.untrusted");
            assert!(scene.read("copied/.git/config.untrusted").contains("fsmonitor"));
            let events = scene.events("last");
            assert!(
                events
                    .iter()
                    .any(|it| it.decision == "deny" && it.resource.contains("post-index-change"))
            );
        }
    }
}

#[test]
fn what_lands_is_what_was_read_though_the_lock_stays_open() {
    let scene = Scene::new(User::Normal);
    prepare(&scene, "");
    let (mut actor, config) = (scene.actor(), scene.path(".git/config"));
    for line in [
        format!("lock=open {config}.lock O_CREAT|O_WRONLY 0o644"),
        "put $lock [user]name=Other\\x0a".into(),
        format!("rename {config}.lock {config}"),
        "put $lock [core]fsmonitor=./x\\x0a".into(),
    ] {
        assert_eq!(actor.ask(&line), "ok", "{line}");
    }
    assert_eq!(scene.read(".git/config"), "[user]name=Other\n");
    assert!(!scene.exists(".git/config.lock"));
    assert_eq!(actor.ask(&format!("save {config}.cerco x")), "EACCES");

    // Where the kernel judges, renames go on without the supervisor.
    if matches!(Backend::under_test(), Backend::Lsm | Backend::FmodRet) {
        let supervisor = actor.process.supervisor();
        supervisor.signal(rustix::process::Signal::KILL);
        eventually("the supervisor has ended", || supervisor.has_ended());
        assert_eq!(actor.ask("rename lib moved"), "ok");
        scene.cerco(&["stop", "last"]).succeed();
    }
}

#[test]
fn a_file_that_is_linked_from_a_store_can_be_replaced_but_not_changed() {
    compare_as(User::Normal, |scene| {
        scene.files(["~/store/index.js", "node_modules/", "new.js"]);
        let linked = "node_modules/index.js";
        scene.make(linked, |path| std::fs::hard_link(scene.path("~/store/index.js"), path));
        let stopped = |line: String| {
            denied(line, "write", &format!("./{linked}")).by("no-hard-linked-writes")
        };
        vec![
            stopped(format!("write {linked} text")),
            stopped(format!("truncate {linked} 0")),
            allowed(format!("rename new.js {linked}")),
            allowed(format!("write {linked} text")),
        ]
    });
}
