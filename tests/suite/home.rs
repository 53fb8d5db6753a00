//! What a run can reach of agents' state and of package caches, under the default presets.

use cerco_tests::{Finish, Scene, User};

const READS: [&str; 6] = [
    "~/.claude/.credentials.json",
    "~/.codex/auth.json",
    "~/.gemini/oauth_creds.json",
    "~/.claude/projects/-other/a.jsonl",
    "~/.npmrc",
    "~/.cerco/homes/0123456789abcdef/a",
];

const WRITES: [&str; 12] = [
    "~/.claude.json",
    "~/.cargo/registry/src/index/greet-1.0.0/build.rs",
    "~/.npm/_npx/a",
    "~/.codex/packages/a",
    "~/.codex/.env",
    "~/.gemini/.env",
    "~/.gemini/policies/a",
    "~/.claude/plugins/cache/a",
    "~/.claude/rules/a",
    "./.claude/skills/a",
    "./.claude/agents/a",
    "./.claude/commands/a",
];

#[test]
fn a_run_has_its_own_home_and_cannot_reach_the_users() {
    let mut scene = Scene::new(User::Normal);
    scene.files(READS.iter().chain(&WRITES));
    scene.write("~/.claude.json", "{}");
    scene.write(
        "~/.claude/.credentials.json",
        r#"{"claudeAiOauth":{"accessToken":"made-up-token"}}"#,
    );
    scene.write("~/.npmrc", "ignore-scripts=true\n//r.test/:_authToken=made-up-token\n");
    ["~/.codex/auth.json", "~/.gemini/oauth_creds.json"]
        .iter()
        .for_each(|it| scene.write(it, "{}"));
    scene.option(&["--agent", "claude", "--preset", "codex", "--preset", "gemini-cli"]);
    // The shell does it all itself, since each program is slow to start in a guest.
    let attempts = format!(
        "for file in {}; do true <$file && echo $file; done; for file in {}; do true >>$file && echo $file; done",
        READS.join(" "),
        WRITES.join(" ")
    );
    let reached = scene.unguarded(&["sh", "-c", &attempts]).succeed();
    assert_eq!(reached.lines().count(), READS.len() + WRITES.len());

    let script = format!(
        r#"{attempts}
        crate=$CARGO_HOME/registry/src/index/greet-1.0.0
        true >>$crate/build.rs && echo through a link
        ln $crate/build.rs hard && echo through a hard link
        echo saved >$CLAUDE_CONFIG_DIR/settings.json; echo fetched >$crate.new; echo kept >$TMPDIR/report
        cat $NPM_CONFIG_USERCONFIG $CLAUDE_CONFIG_DIR/settings.json $crate.new $TMPDIR/report $crate/build.rs
        echo " $TMPDIR"; cat $CLAUDE_CONFIG_DIR/.credentials.json"#
    );
    let output = scene.guarded(&["sh", "-c", &script]).env("TMPDIR", "/run/scratch/none").succeed();
    let start =
        "ignore-scripts=true\n//r.test/:_authToken=cerco-withheld\nsaved\nfetched\nkept\nbuild.rs ";
    let (temporary, login) = output.strip_prefix(start).expect(&output).split_once('\n').unwrap();
    assert!(login.contains("cerco-login-user-access") && !login.contains("made-up"), "{login}");
    assert_eq!(scene.read(&format!("{temporary}/report")), "kept\n");
    std::fs::remove_dir_all(temporary).unwrap();
    assert!(!scene.exists("~/.claude/settings.json"));

    let events = scene.events("last");
    for (action, files) in [("read", &READS[..]), ("write", &WRITES)] {
        for file in files {
            assert!(
                events.iter().any(|event| event.is("deny", action, &scene.path(file))),
                "{file}"
            );
        }
    }
}

#[test]
fn settings_are_closed_only_while_they_hold_a_credential() {
    let scene = Scene::new(User::Normal);
    scene.write("~/.bashrc", "export SOME_API_KEY=made-up-key\n");
    scene.write("~/.profile", "export EDITOR=ed\n");
    scene.write("~/.gitconfig", "[user]\n\tname = Me\n[github]\n\ttoken = made-up-token\n");
    let script = ["sh", "-c", "cat ~/.bashrc ~/.gitconfig ~/.profile; git config --global --list"];
    assert_eq!(scene.unguarded(&script).succeed().matches("made-up").count(), 3);
    let expected = "export EDITOR=ed\nuser.name=Me\ngithub.token=cerco-withheld\n";
    assert_eq!(scene.guarded(&script).finish().said("no-secret-settings").stdout, expected);
    let events = scene.events("last");
    for file in ["~/.bashrc", "~/.gitconfig"] {
        assert!(events.iter().any(|event| event.is("deny", "read", &scene.path(file))), "{file}");
    }
}

#[test]
fn git_follows_the_users_includes_without_their_tokens() {
    let scene = Scene::new(User::Normal);
    scene.write("~/.gitconfig", "[include]\n\tpath = ~/.gitconfig.local\n\tpath = absent\n");
    scene.write("~/.gitconfig.local", "[user]\nname = Me\n[Include]\npath = \"more/git\"\n");
    scene.write("~/more/git", "[github]\ntoken = made-up-token\n");
    let script = ["sh", "-c", "git config user.name; git config github.token"];
    assert_eq!(scene.unguarded(&script).succeed(), "Me\nmade-up-token\n");
    assert_eq!(scene.guarded(&script).finish().said(" 0 denied").stdout, "Me\ncerco-withheld\n");
}
