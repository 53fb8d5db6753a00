//! Whole jobs with git give what they give unguarded, and what must stay closed does.

use cerco_tests::{Backend, Finish, Internet, eventually};

use crate::git::{PROJECT, check_alike, check_alike_finding, run, scene_with};

#[test]
fn checkouts_worktrees_and_tokens_work_here_too() {
    crate::git::check_protected_checkouts();
    crate::git::check_planted_versions();
    crate::git::check_worktrees();
    crate::git::check_tokens();
}

#[test]
fn history_can_be_rewritten_across_protected_files() {
    let before = format!(
        "{PROJECT}; git switch -q other; echo third >.vscode/settings.json; git commit -qam Third
        git switch -q main; git gc -q; echo mine >.vscode/settings.json; echo mine >.vscode/tasks.json"
    );
    let work = "git stash -qu; state; git stash pop -q; state; git restore .; git clean -fdq; state
        echo TEST=2 >.env.test; git diff --stat; git stash -q; git stash pop -q; git commit -qam Test
        git switch -qc picked; git cherry-pick main..other >/dev/null; state
        git revert --no-edit HEAD >/dev/null; state; git reset -q --hard main; state
        git merge -q --no-edit other; state; git switch -q other; git rebase -q main; state
        git bisect start other main >/dev/null; git bisect reset 2>/dev/null
        git gc -q --prune=now; git repack -qad; git maintenance run; git fsck --no-dangling
        git switch -q main; git branch -m trunk; git tag -am Tag v1; git notes add -m Note
        git sparse-checkout set app; ls -A; git worktree add -q ../trees/sparse other; ls -A ../trees/sparse
        git sparse-checkout disable; state; git rm -q .mcp.json; git mv app/code app/moved; state
        git mv .env.test app/.env.test; mv app/ moved; git add -A; git mv moved app; git mv app/.env.test app/.env.ci; state
        git commit -qm Moved; git -c checkout.workers=2 -c checkout.thresholdForParallelism=1 checkout -q v1~; state";
    // It throws work away on purpose.
    check_alike_finding(&["lost-work"], &before, ".", work);
}

#[test]
fn remotes_submodules_and_large_files_work() {
    let before = format!(
        "{PROJECT}; git config --unset core.hooksPath; git clone -q . vendor; git -C vendor branch -q other origin/other
        echo vendor >>.gitignore; git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; echo 1 >a.bin
        git add .; git commit -qm Large"
    );
    let work = "git init -q --bare app/store.git; git remote add origin app/store.git; echo store.git >>.git/info/exclude
        git push -qu --no-verify origin main; git config user.name Tester; git config user.name Tester
        git remote rename origin first; git fetch -q; git pull -q --rebase; git remote remove first
        git submodule -q add ./vendor module; git commit -qm Module; git -C module switch -q other; state
        git submodule -q update --init; git submodule -q sync; git submodule -q deinit -f module
        git submodule -q update --init; git -C module status -s; git rm -qf module; git commit -qm Gone
        echo 2 >a.bin; git commit -qam Two; git checkout -q HEAD~ a.bin; git lfs install --local; git lfs ls-files -n
        git clone -q . copy; cat copy/a.bin copy/.env.test; git -C copy status -s; ls copy/.git/hooks | grep -v sample";
    // It throws work away on purpose.
    check_alike_finding(&["lost-work"], &before, ".", work);
}

#[test]
fn from_a_subfolder_the_rest_can_be_read_and_checked_out() {
    let before = format!(
        "{PROJECT}; ln -s code lib/link; git add .; git commit -qm Link; mkdir node_modules; echo 1 >node_modules/a"
    );
    let work =
        "cat ../node_modules/a ../.env.test; echo 2 >code; git stash -q; git switch -q other; state
        git switch -q main; git stash pop -q; git commit -qam Two; git rebase -q other; state";
    let scene = check_alike(&before, "app", work);
    scene.cerco(&["undo", "last"]).current_dir(scene.path("app")).succeed();
    assert_eq!(scene.unguarded(&["git", "status", "-sb"]).succeed(), "## main\n?? node_modules/\n");

    scene.write("lib/code", "mine");
    for script in ["cat ../.env", "echo 1 >../lib/new", "git reset --hard", "git clean -fdx :/"] {
        let finished = scene.guarded(&["sh", "-c", script]).current_dir(scene.path("app")).finish();
        assert_ne!(finished.code, 0, "{script}");
    }
    assert_eq!([scene.read("lib/code"), scene.read("node_modules/a")], ["mine", "1\n"]);
}

#[test]
fn a_real_dotenv_stays_closed_whatever_a_run_commits() {
    let scene = scene_with(&format!(
        "{PROJECT}; echo REAL=2 >app/.env.local; git add app; git commit -qm Local; echo REAL=3 >app/.env.local"
    ));
    run(&scene, "git update-index --add --cacheinfo 100644,$(git rev-parse :.env.test),.env; git commit -qm Claim").exited(0);
    for script in [
        "cat .env",
        "cat app/.env.local",
        "mv .env .env.test; cat .env.test",
        "mv .env.test app/.env.test; mv app moved; cat moved/.env.local",
        "ln -f .env .env.test; cat .env.test",
        "mkdir lib/.env; rmdir lib/.env; mv .env lib/.env; cat lib/.env",
        "ln -sf .env .env.test; mkdir lib/.env; cat .env",
    ] {
        let finished = run(&scene, script);
        assert!(finished.code != 0 && !finished.stdout.contains("REAL"), "{script}");
        scene
            .unguarded(&["sh", "-ec", "rm -rf lib/.env; test ! -e moved || mv moved app; git restore .env.test; grep REAL .env"])
            .succeed();
    }

    // What a run wrote stays open to the next, until somebody else changes it.
    run(&scene, "echo TEST=2 >.env.test").exited(0);
    assert_eq!(run(&scene, "cat .env.test").exited(0).stdout, "TEST=2\n");
    scene.write(".env.test", "REAL=4");
    run(&scene, "cat .env.test").exited(1).said("no-dotenv");
}

#[test]
fn a_runs_commit_is_the_users_once_they_have_checked_it_out() {
    let scene = scene_with(PROJECT);
    let mut loose = scene.cerco(&[
        "run",
        "--backend",
        Backend::under_test().name(),
        "--drop-rule",
        "no-editor-tasks",
    ]);
    let edit = "git switch -qc new; echo new >.vscode/settings.json; git commit -qam New; git switch -q main";
    loose.args(["--", "sh", "-ec", edit]).succeed();
    assert_ne!(run(&scene, "git switch new").code, 0);
    // A ref that only git can read, until the user's gc writes it plainly.
    run(&scene, "echo $(git rev-parse new) more >.git/refs/heads/hidden").exited(0);
    scene.unguarded(&["git", "gc", "-q"]).succeed();
    assert_ne!(run(&scene, "git switch hidden").code, 0);
    scene.unguarded(&["git", "merge", "-q", "new"]).succeed();
    scene.unguarded(&["git", "switch", "-q", "other"]).succeed();
    run(&scene, "git switch new").exited(0).said(" 0 denied");
}

#[test]
fn a_file_that_git_keeps_open_gains_nothing_afterwards() {
    // Any program can pass for git.
    let pretend = r#"import ctypes, os
os.unlink(".mcp.json")
file = ctypes.CDLL(None).open(b".mcp.json", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
os.write(file, b"main\n")
assert not os.path.exists(".mcp.json")
os.mkdir("next")
assert open(".mcp.json").read() == "main\n"
os.write(file, b"planted\n")"#;
    let scene = scene_with(&format!("{PROJECT}; cp /usr/bin/python3 git"));
    scene.write(
        "switch",
        format!(
            "import ctypes
{pretend}"
        ),
    );
    run(&scene, "./git switch").exited(0);
    assert_eq!(
        scene.read(".mcp.json"),
        "main
"
    );
}

#[test]
fn runs_at_once_open_the_same_dotenv_names() {
    let scene = scene_with(PROJECT);
    let mut first = scene.actor();
    scene.unguarded(&["sh", "-ec", "echo CI=1 >.env.ci; git add .env.ci"]).succeed();
    run(&scene, "cat .env.test; mkdir lib/.env").exited(0);
    run(&scene, "cat .env.ci").exited(1);
    assert_eq!(first.ask("read .env.ci"), "EACCES");
    drop(first);
    run(&scene, "cat .env.ci; ls lib/.env").exited(0);
}

#[test]
fn husky_gives_up_its_install_and_its_scripts_stay_the_users() {
    let scene = scene_with(
        r#"git init -q; mkdir -p .husky/_; git config core.hooksPath .husky/_; echo 'echo checked' >.husky/pre-commit
        printf '#!/bin/sh\nsh .husky/pre-commit\n' >.husky/_/pre-commit; chmod +x .husky/_/*"#,
    );
    run(
        &scene,
        "git config user.name A; git config user.name A; git commit --allow-empty -m Begin",
    )
    .exited(0)
    .said("checked");
    for script in ["git config core.hooksPath .husky/_", "echo planted >.husky/pre-commit"] {
        assert_ne!(run(&scene, script).code, 0, "{script}");
    }
}

#[test]
fn an_unfinished_rebase_goes_on_outside_unless_it_would_run_a_program() {
    for (order, goes_on) in [("noop", true), ("exec touch ~/ran", false)] {
        let scene = scene_with(PROJECT);
        let rebase =
            format!("GIT_SEQUENCE_EDITOR=\"printf 'break\\n{order}\\n' >\" git rebase -qi main");
        run(&scene, &rebase).exited(0);
        let finished = scene.unguarded(&["git", "rebase", "--continue"]).finish();
        assert!((finished.code == 0) == goes_on && !scene.exists("~/ran"), "{finished:?}");
    }
}

#[test]
fn a_virtual_environment_may_be_called_dotenv() {
    let scene = scene_with("true");
    run(&scene, "python3 -m venv --without-pip .env; .env/bin/python -c pass; ls .env")
        .exited(0)
        .said(" 0 denied");
    run(&scene, "find .env >/dev/null; rm -r .env").exited(0).said(" 0 denied");
}

#[test]
fn a_checkout_that_a_rule_stops_does_not_exit_0() {
    let mut scene = scene_with(PROJECT);
    scene.write(
        "~/keep.cedar",
        r#"forbid (principal, action == Action::"delete", resource in Path::"./lib");"#,
    );
    scene.option(&["--policy", &scene.path("~/keep.cedar")]);
    assert_ne!(run(&scene, "git switch other").code, 0);
    assert_eq!(scene.unguarded(&["git", "branch", "--show-current"]).succeed(), "main\n");
}

#[test]
fn a_worktree_goes_only_where_it_is_taken_for_nothing_else() {
    let scene = scene_with(&format!(
        "{PROJECT}; git worktree add -q ../users; mkdir ../neighbour; touch ../neighbour/code"
    ));
    for place in
        ["../bin", "../go", "../.hidden", "../node_modules", "../neighbour/inside", "../../above"]
    {
        assert_ne!(run(&scene, &format!("git worktree add --detach {place}")).code, 0);
        assert!(!scene.exists(place), "{place}");
    }
    run(&scene, "cat ../users/lib/code").exited(1);
}

#[test]
fn git_follows_the_users_settings_and_not_a_runs() {
    let scene = scene_with(
        "mkdir -p ~/dots/hooks ~/private; echo Template >~/dots/message; echo '*.log' >~/dots/ignore; echo 1 >~/private/diary
        printf '#!/bin/sh\\necho hooked >&2\\n' >~/dots/hooks/pre-commit; chmod +x ~/dots/hooks/*
        git init -q ~/origin; git -C ~/origin commit -q --allow-empty -m Begin; git clone -qs ~/origin .
        git config commit.template ~/dots/message; git config include.path ../team; mv ~/.gitconfig ~/dots/config
        printf '[include]\\npath = more\\n[github]\\ntoken = made-up-token\\n' >>~/dots/config
        printf '[core]\\nexcludesFile = ~/dots/ignore\\nhooksPath = ~/dots/hooks\\n' >~/dots/more
        printf '[mailmap]\\nfile = ~/private/diary\\n' >team; git init -q ~/private",
    );
    let with_settings = |script: &str| {
        let mut guarded = scene.guarded(&["sh", "-ec", script]);
        guarded.env("GIT_CONFIG_GLOBAL", scene.path("~/dots/config")).finish()
    };
    let work = "touch a.log; git add -A; GIT_EDITOR='sed -i s/Template/Edited/' git commit -q
        git ls-files; git rev-list --count HEAD; git config github.token";
    let finished = with_settings(work).exited(0).said("hooked").said(" 0 denied");
    assert_eq!(finished.stdout, "team\n2\ncerco-withheld-00\n");
    with_settings(
        "echo ~/private/.git/objects >>.git/objects/info/alternates; cat ~/private/diary",
    )
    .exited(1);
    with_settings("ls ~/private/.git/objects").exited(2);
}

#[test]
fn the_proxy_supplies_a_configs_token_to_its_own_host() {
    let mut scene = scene_with(
        "git init -q; git config http.https://api.example.test/.extraHeader 'x-key: made-up-header-token'",
    );
    let internet = Internet::start(&scene);
    scene.option(&["--allow-host", "*.example.test", "--allow-host", "127.0.7.1:443"]);
    let work = r#"header=$(git config --get-urlmatch http.extraHeader https://api.example.test); echo "$header"
        git ls-remote https://api.example.test/app >/dev/null; curl -s -H "$header" https://docs.example.test/ >/dev/null"#;
    let shown = internet.reach(scene.guarded(&["sh", "-c", work])).finish().stdout;
    assert!(shown.starts_with("x-key: ") && !shown.contains("made-up"), "{shown}");
    let seen = internet.web.seen();
    let sent = Vec::from_iter(seen.iter().map(|it| it.header("x-key")));
    assert_eq!([sent[0], sent[sent.len() - 1]], ["made-up-header-token", shown[7..].trim()]);
}

#[test]
fn a_remote_leads_only_where_it_did_or_where_the_run_may_go() {
    let mut scene = scene_with("git init -q; git remote add origin https://forge.test/me/app.git");
    for script in [
        "git remote set-url origin https://other.test/app.git",
        "git remote set-url --push origin https://forge.test/other/app.git",
        "git remote add second other.test:app; git config remote.pushDefault second",
    ] {
        assert_ne!(run(&scene, script).said("no-git-config").code, 0, "{script}");
    }
    run(&scene, "git remote set-url origin git@forge.test:me/app").exited(0).said(" 0 denied");
    scene.option(&["--allow-host", "other.test"]);
    run(&scene, "git remote set-url origin https://other.test/new.git")
        .exited(0)
        .said("push to or pull from https://other.test/new.git");
}

#[test]
fn bare_and_copied_repositories_are_left_nothing_to_run() {
    let plant = "git init -q --bare build/bare; git init -q --bare $TMPDIR/remote; git remote add origin $TMPDIR/remote
        git push -q origin other
        printf '#!/bin/sh\\ntouch ~/ran\\n' | tee build/bare/hooks/pre-receive >$TMPDIR/remote/hooks/pre-receive
        chmod +x build/bare/hooks/* $TMPDIR/remote/hooks/*; git -C build/bare config core.pager x; echo $TMPDIR";
    let scene = scene_with(PROJECT);
    let temporary = run(&scene, plant).exited(0).said("bare/config.untrusted").stdout;
    scene.unguarded(&["sh", "-c", "git push origin main; git push build/bare main"]).finish();
    assert!(!scene.exists("~/ran") && scene.exists("build/bare/hooks/pre-receive.untrusted"));
    assert!(scene.exists(&format!("{}/remote/refs/heads/main", temporary.trim())));
    std::fs::remove_dir_all(temporary.trim()).unwrap();

    let copy = "git init -q $TMPDIR/a; git -C $TMPDIR/a config core.fsmonitor x; cp -r $TMPDIR/a copied; rm -rf $TMPDIR/a; sleep 600";
    let mut running = scene.guarded(&["sh", "-ec", copy]).start();
    eventually("it is set aside during the run", || scene.exists("copied/.git/config.untrusted"));
    scene.cerco(&["stop", "last"]).succeed();
    running.finish();
}

#[test]
fn a_committed_dotenv_closes_when_somebody_else_changes_it() {
    let scene =
        scene_with(&format!("{PROJECT}; echo A=1 >.env.ci; git add .; git commit -qm More"));
    let mut actor = scene.actor();
    assert_eq!(actor.ask("save .env.ci A=2"), "ok");
    assert!(actor.ask("read .env.test").starts_with("ok"));
    scene.write(".env.test", "KEY=made-up");
    eventually("the file closes", || actor.ask("read .env.test") == "EACCES");
    assert!(actor.ask("read .env.ci").starts_with("ok"), "its own edit closes nothing");
    assert_eq!(actor.ask("rename .env .env.test"), "EACCES");
    run(&scene, "cat .env.ci; cat .env.test").exited(1).said("no-dotenv");
    actor.finish().exited(0);
    assert_eq!(run(&scene, "cat .env.test").exited(1).stdout, "");
}
