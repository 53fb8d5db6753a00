//! What is saved and what isn't, how changes are shown, and the store.

use cerco_tests::{Finish, Scene, User};

use super::undo::{STORE, run};
use crate::undo::dirty_repository;

#[test]
fn what_can_be_rebuilt_is_left_out_and_never_removed() {
    let scene = Scene::new(User::Normal);
    scene.files([
        "package.json",
        "node_modules/a",
        "target/CACHEDIR.TAG",
        "src/target/mod.rs",
        "build/script",
    ]);
    let script =
        "rm -r node_modules target build; touch src/target/CACHEDIR.TAG; rm src/target/mod.rs
        mkdir -p app/.venv; touch app/.venv/pyvenv.cfg app/main.py";
    run(&scene, script).said("can be rebuilt: app/.venv, node_modules, target");
    assert_eq!(scene.shell(&format!("grep -rlx a {STORE}/objects || [ $? = 1 ]")), "");
    scene.cerco(&["undo"]).finish().exited(0).said("node_modules").said("more in it: app");
    let left = scene.shell("find * -type f | sort");
    assert_eq!(left, "app/.venv/pyvenv.cfg\nbuild/script\npackage.json\nsrc/target/mod.rs\n");
}

#[test]
fn what_doesnt_fit_is_closed_until_a_flag_opens_it() {
    let mut scene = Scene::new(User::Normal);
    (0..600).for_each(|it| scene.write(&format!("data/images/{it}"), format!("{it}")));
    scene.write("src/large.c", vec![b'x'; 9000]);
    scene.files(["data/README", "unreadable"]);
    scene.command("sh").args(["-c", "chown 0 unreadable; chmod 600 unreadable"]).succeed();
    scene.option(&["--snapshot-limit", "1M"]);
    let script =
        "! rm -r data/images 2>&1; ! rm -f unreadable; ! mv data elsewhere; rm -rf src data/README";
    run(&scene, script).said("can't save").said("builtin:unsaved").said("--no-snapshot lifts");
    scene.cerco(&["undo"]).succeed();
    assert_eq!(
        scene.shell("ls . data src; ls data/images | wc -l"),
        ".:\ndata\nsrc\nunreadable\n\ndata:\nREADME\nimages\n\nsrc:\nlarge.c\n600\n"
    );

    run(&scene, "head -c 3000000 /dev/zero >made");
    scene.cerco(&["diff"]).finish().exited(0).said("left out made: it was too large");
    let said = scene.cerco(&["undo"]).finish().exited(0).stderr;
    scene
        .cerco(&["undo", said.split("`cerco undo ").nth(1).unwrap().split('`').next().unwrap()])
        .succeed();
    assert_eq!(scene.read("made").len(), 3_000_000);

    scene.options = vec!["--no-snapshot".into()];
    run(&scene, "rm -rf data unreadable");
    scene.cerco(&["undo"]).finish().exited(2).said("--no-snapshot");
}

#[test]
fn places_outside_are_saved_as_they_are_opened_or_else_named() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/flag/a", "~/rule/a", "~/single", "~/later", "~/anywhere"]);
    scene.write("~/rule.cedar", r#"permit (principal, action, resource in Path::"~/rule");"#);
    scene.option(&[
        "--write",
        "~/flag",
        "--write",
        "~/single",
        "--policy",
        &scene.path("~/rule.cedar"),
    ]);
    let mut actor = scene.actor();
    assert_eq!(
        actor.ask("unlink ~/flag/a ; rmdir ~/flag ; unlink ~/rule/a ; save ~/single run"),
        "ok"
    );
    scene.write("~/single", "mine");
    assert_eq!(actor.ask("write ~/later run"), "EACCES");
    let mut denials = Vec::new();
    cerco_tests::eventually("it is stored", || {
        denials = scene.events("last").into_iter().filter(|it| it.decision == "deny").collect();
        !denials.is_empty()
    });
    scene.cerco(&["allow", "last", &denials[0].json["seq"].to_string()]).succeed();
    assert_eq!(actor.ask("write ~/later run"), "ok");
    actor.finish().exited(0);
    scene.cerco(&["diff"]).finish().exited(0).said("outside the work tree");
    assert!(scene.cerco(&["undo"]).finish().exited(1).stdout.contains("/single "));
    scene.cerco(&["undo", "--force"]).succeed();
    assert_eq!(scene.shell("cd; cat flag/a rule/a single later"), "aasinglelater");

    scene.options = ["--preset", "full-access"].map(String::from).into();
    run(&scene, "rm ~/anywhere").said(&format!("can't be undone: {}", scene.path("~/anywhere")));
}

#[test]
fn git_applies_the_patch_and_no_secret_is_in_it() {
    let mut scene = dirty_repository(User::Normal);
    scene.write("src/binary", [0, 1, 2, 255].repeat(500));
    scene.write("src/dos", "one\r\ntwo\r\n");
    scene.write("src/long", String::from_iter((0..100).map(|it| format!("{it}\n"))));
    scene.files(["src/customers/list", "src/.env"]);
    scene.write(
        "~/rule.cedar",
        r#"forbid (principal, action == Action::"read", resource in Path::"./customers");"#,
    );
    scene.option(&["--policy", &scene.path("~/rule.cedar")]);
    scene.shell("cp -a . ~/copy");
    let script = r#"printf '\0made' >>binary; printf 'one\r\n2\r\n' >dos; sed -i '3d;50s/$/x/;99a end' long; chmod -x tool
        rm link; echo file >link; ln -sf tool main.c; : >empty.c; rm -r deep; echo folder >deep
        echo x >'with space'; echo x >"$(printf 'odd\n"\377\033[2J')"
        echo KEY=made-up >>.env; echo made-up >>customers/list; echo ghp_0123456789madeUp0123456789abcdefABCD >token.txt"#;
    let ran =
        scene.guarded(&["sh", "-ec", script]).current_dir(scene.path("src")).finish().exited(0);
    assert!(!ran.stderr.contains('\x1b'));
    let shown = scene
        .unguarded(&[
            "sh",
            "-ec",
            "cerco diff last >~/patch; cerco diff last --stat; cerco diff last --json",
        ])
        .finish();
    let shown = shown
        .exited(0)
        .said("left out .env: it holds secrets")
        .said("customers/list")
        .said("looks like a key");
    assert!(shown.stdout.contains("+2 -2") && !shown.stdout.contains('\x1b'), "{}", shown.stdout);
    assert!(!(shown.stdout + &scene.read("~/patch")).contains("made-up"));
    scene.shell("cd ~/copy/src; git apply --whitespace=nowarn ~/patch; git apply -R --check ~/patch; cp ~/project/src/.env ~/project/src/token.txt .; cp ~/project/src/customers/list customers");
    scene.assert_has("~/copy/src", &scene.listing("src"));
    scene.cerco(&["undo", "last"]).succeed();
    assert_eq!(scene.read("src/.env"), ".env");
}

#[test]
fn runs_share_the_store_and_pruning_empties_it() {
    let scene = Scene::new(User::Normal);
    scene.write("large", (0..2_000_000).map(|it| it as u8).collect::<Vec<_>>());
    scene.shell("cp -a . ~/other");
    let size = || scene.shell(&format!("du -sm {STORE} | cut -f1"));
    run(&scene, "cp large again");
    scene.guarded(&["rm", "large"]).current_dir(scene.path("~/other")).succeed();
    assert_eq!(size(), "2\n");
    scene.cerco(&["prune", "--older-than", "1d"]).succeed();
    scene.cerco(&["undo", "last"]).succeed();
    assert!(scene.exists("~/other/large"));

    scene.shell(&format!("find {STORE}/objects -size +1M -exec truncate -s 5 {{}} +"));
    scene.guarded(&["true"]).succeed();
    scene.shell("touch large");
    run(&scene, "rm large");
    scene.cerco(&["undo"]).succeed();
    scene.cerco(&["prune", "--older-than", "0s"]).finish().exited(0).said("the snapshots of");
    assert_eq!(scene.shell(&format!("find {STORE}/objects {STORE}/records -type f")), "");
}
