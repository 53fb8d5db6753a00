//! The rules follow the places and servers that the user's set-up names.

use std::process::Command;

use cerco_tests::{Finish, Scene, User};

/// `script` under guard, with variables whose `~` is the scene's home.
fn guarded(scene: &Scene, variables: &[(&str, &str)], script: &str) -> Command {
    let mut command = scene.guarded(&["bash", "-ec", script]);
    command
        .envs(variables.iter().map(|(name, value)| (name, value.replace('~', &scene.path("~")))));
    command
}

fn outside(scene: &Scene, script: &str) -> String {
    scene.unguarded(&["bash", "-ec", script]).succeed()
}

/// Those of `files` that a run can read.
fn readable(scene: &Scene, variables: &[(&str, &str)], files: &[&str]) -> String {
    let script = format!(
        "for file in {}; do cat \"$file\" 2>/dev/null && echo || true; done",
        files.join(" ")
    );
    guarded(scene, variables, &script).succeed().replace('\n', " ")
}

#[test]
fn moved_places_are_opened_and_closed_as_the_usual_ones_are() {
    let mut scene = Scene::new(User::Normal);
    let files = [
        "~/rust/bin/tool",
        "~/rust/credentials.toml",
        "~/conf/git/ignore",
        "~/conf/gh/hosts.yml",
        "~/conf/other/a",
        "~/npm cache/package",
        "~/claude/skills/skill",
        "~/claude/.credentials.json",
        "./kube/config",
    ];
    scene.files(files);
    scene.write("~/.npmrc", "\u{feff}; mine\r\ncache = \"~/npm cache\"\r\n");
    scene.option(&["--agent", "claude"]);
    let files = files.map(|file| file.replace(' ', "?"));
    let files = Vec::from_iter(files.iter().map(String::as_str));
    let variables = [
        ("CARGO_HOME", "~/rust"),
        ("XDG_CONFIG_HOME", "~/conf"),
        ("CLAUDE_CONFIG_DIR", "~/claude"),
        ("KUBECONFIG", "~/absent:~/project/kube/config"),
    ];
    assert_eq!(readable(&scene, &[], &files), "package config ");
    assert_eq!(readable(&scene, &variables, &files), "tool ignore package skill ");
    assert!(scene.events("last").iter().any(|it| it.names("no-cloud-credentials")));
}

#[test]
fn programs_on_the_path_run_with_their_libraries_and_nothing_more() {
    let scene = Scene::new(User::Normal);
    scene.program("~/tools/a/bin/hello", "#!/bin/sh\ncat \"${0%/*}/../lib/word\"");
    let files = [
        "~/tools/a/lib/word",
        "~/tools/a/diary",
        "~/tools/b/pyvenv.cfg",
        "~/tools/b/share/data",
        "~/notes",
    ];
    scene.files(files.into_iter().chain(["~/tools/b/bin/"]));
    let path = [("PATH", "~:~/tools/a/bin:~/tools/b/bin:/usr/local/bin:/usr/bin:/bin")];
    assert_eq!(guarded(&scene, &path, "hello").succeed(), "word");
    assert_eq!(readable(&scene, &path, &files), "word pyvenv.cfg data ");
}

#[test]
fn what_a_run_could_have_written_is_not_followed() {
    let scene = Scene::new(User::Normal);
    scene.files(["~/private/diary", "~/.npmrc -> ~/project/npmrc", "bin -> ~/private"]);
    scene.write("npmrc", "cache=~/private\n");
    let path = [("PATH", "~/project/bin:/usr/local/bin:/usr/bin:/bin")];
    assert_eq!(readable(&scene, &path, &["~/private/diary"]), "");
    // Nor from another workspace.
    scene.files(["~/other/"]);
    let mut command = guarded(&scene, &path, "cat ~/private/diary");
    command.current_dir(scene.path("~/other")).finish().exited(1).said("Permission denied");
}

#[test]
fn what_the_shell_sources_is_readable_unless_it_holds_a_credential() {
    let scene = Scene::new(User::Normal);
    scene.write(
        "~/.bashrc",
        "for f in ~/.bashrc.d/*; do . $f; done\n. ~/.keys\n. \"$HOME/.work\"\n. ~/project/init.sh",
    );
    scene.write("~/.bashrc.d/a", "[ -f ~/.more ] && source ~/.more; echo a");
    scene.write("~/.more", "echo more");
    scene.write("~/.keys", "echo keys");
    scene.write("~/.work", "export WORK_TOKEN=made-up-token; echo work");
    scene.write("init.sh", "echo init");
    let script = "set +e; . ~/.bashrc; echo planted >init.sh; true";
    assert_eq!(guarded(&scene, &[], script).succeed(), "more\na\ninit\n");
    assert_eq!(scene.read("init.sh"), "echo init");
}

#[test]
fn cargo_builds_without_the_token_in_its_settings_and_beside_a_shared_target() {
    let scene = Scene::new(User::Root);
    let settings = "[registry]\ntoken = \"made-up-token\"\n[registries]\nb = { token = 'made-up-other' }\n\
        [env]\nWORD = \"hello\"\n[build]\ntarget-dir = \"/run/scratch/shared-target\"\n";
    scene.write("~/.cargo/config.toml", settings);
    scene.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n");
    scene.write("src/main.rs", r#"fn main() { println!("{}", env!("WORD")) }"#);
    let path =
        format!("{}/bin:/usr/local/bin:/usr/bin", std::env::var("CERCO_TEST_SYSROOT").unwrap());
    let script = "cargo run --quiet; cat ~/.cargo/config.toml $CARGO_HOME/config.toml || true";
    let output = guarded(&scene, &[("PATH", &path)], script).succeed();
    assert!(
        output.starts_with("hello\n") && output.contains("WORD") && !output.contains("made-up"),
        "{output}"
    );
    assert!(!scene.exists("/run/scratch/shared-target"));
}

#[test]
fn hooks_that_were_installed_outside_run_and_installing_again_does_not_fail() {
    let scene = Scene::new(User::Normal);
    scene.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n");
    scene.program("~/hooks/check", "#!/bin/sh\necho from the cache");
    scene.write(
        "~/hooks/.pre-commit-hooks.yaml",
        "- {id: a, name: a, entry: check, language: script, verbose: true}",
    );
    let hooks =
        format!("repos: [{{repo: {}, rev: v1, hooks: [{{id: a}}]}}]", scene.path("~/hooks"));
    scene.write(".pre-commit-config.yaml", hooks);
    scene.write("package.json", r#"{"scripts": {"prepare": "husky"}}"#);
    scene.write(".npmrc", "audit=false");
    scene.write(".husky/pre-commit", "pre-commit run");
    outside(
        &scene,
        "cd ~/hooks; git init -q; git add -A; git commit -qm Hook; git tag v1
        cd ~/project; git init -q; npm install; git add -A; git commit -qm Begin",
    );
    let script = "npm install; echo a >a; git add a; git commit -qm A 2>&1";
    let run = guarded(&scene, &[], script).finish().exited(0).said(" 0 denied");
    assert!(run.stdout.contains("from the cache"), "{run:?}");
}

#[test]
fn pnpm_adds_to_a_project_that_was_installed_outside_from_the_users_own_store() {
    for settings in ["", "storeDir: ~/store\n"] {
        let scene = Scene::new(User::Normal);
        scene.write("~/.config/pnpm/config.yaml", settings);
        scene.write("package.json", "{}");
        for name in ["a", "b", "c"] {
            scene.write(
                "package/package.json",
                format!(r#"{{"name": "{name}", "version": "1.0.0"}}"#),
            );
            outside(&scene, &format!("tar czf {name}.tgz package"));
        }
        outside(&scene, "pnpm add ./a.tgz");
        guarded(&scene, &[], "pnpm add ./b.tgz").finish().exited(0).said(" 0 denied");
        assert_eq!(outside(&scene, "pnpm add ./c.tgz >&2; ls node_modules"), "a\nb\nc\n");
    }
}

#[test]
fn a_run_cannot_take_the_place_of_a_model_server_that_gets_its_key() {
    let mut scene = Scene::new(User::Normal);
    scene.option(&["--agent", "claude"]);
    let variables =
        [("ANTHROPIC_BASE_URL", "http://127.0.0.1:7200"), ("ANTHROPIC_API_KEY", "made-up-key")];
    let listen = |port| format!("python3 -c 'import socket; socket.create_server((\"\", {port}))'");
    guarded(&scene, &variables, &listen(7201)).succeed();
    guarded(&scene, &variables, &listen(7200)).finish().exited(1).said("no-claude-code-server");
}
