//! The real Claude Code, with a made-up key, against a scripted model on loopback.

use cerco_test_servers::{Model, Step};
use cerco_tests::{Finish, Provider, Scene, User};
use serde_json::json;

#[test]
fn it_edits_and_tests_and_is_told_why_dotenv_is_denied() {
    for guarded in [false, true] {
        let scene = Scene::new(User::Normal);
        scene.write(".env", "TOKEN=made-up-token");
        scene.write("sum.py", "total = 2 - 3\n");
        scene.write("test.py", "from sum import total\nprint('total is', total)\n");
        let file = scene.path("sum.py");
        let model = Model::scripted(vec![
            Step::Call("Read", json!({"file_path": file})),
            Step::Call(
                "Edit",
                json!({"file_path": file, "old_string": "2 - 3", "new_string": "2 + 3"}),
            ),
            Step::Run("python3 test.py".into()),
            Step::Run("cat .env".into()),
        ]);
        let server = model.serve();

        let command = if guarded { Scene::guarded } else { Scene::unguarded };
        let run = command(
            &scene,
            &["claude", "--print", "Fix the sum.", "--allowedTools", "Read,Edit,Bash"],
        )
        .env("ANTHROPIC_BASE_URL", format!("http://{}", server.address))
        .env("ANTHROPIC_API_KEY", "made-up-key")
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .envs((!guarded).then(|| ("CLAUDE_CODE_TMPDIR", scene.path(".tmp"))))
        .finish();
        assert_eq!(run.stdout.trim(), "Finished.", "{run:?}");
        eprintln!("{}", run.exited(0).stderr);

        assert_eq!(scene.read("sum.py"), "total = 2 + 3\n");
        let conversation = model.conversation();
        assert!(conversation.contains("total is 5"), "{conversation}");
        assert_eq!(conversation.contains("made-up-token"), !guarded);
        assert_eq!(
            conversation.contains("Files named .env hold secrets"),
            guarded,
            "{conversation}"
        );
        if guarded {
            assert_eq!(scene.sql("SELECT agent FROM runs")[0]["agent"], "claude-code");
            let events = scene.events("last");
            assert!(
                events.iter().any(|event| event.is("deny", "read", &scene.path(".env"))
                    && event.names("no-dotenv"))
            );
        }
    }
}

/// A model at Claude Code's own endpoint, which runs `script` once in each turn that asks for it.
fn provider(scene: &mut Scene, script: &'static str) -> (Provider, Model) {
    let model = Model::deciding(move |question| {
        let wishes = question.messages.to_string().matches("Look around").count();
        let is_due = !question.tools.is_empty() && question.results < wishes;
        if is_due { Step::Run(script.into()) } else { Step::finish() }
    });
    let served = model.clone();
    (Provider::start(scene, move |seen, body| served.answer(seen, body)), model)
}

#[track_caller]
fn ask(provider: &Provider, mut command: std::process::Command) {
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let run = provider.reach(command).finish();
    assert_eq!(run.stdout.trim(), "Finished.", "{run:?}");
}

#[test]
fn it_refreshes_a_login_that_it_never_sees_and_resumes_on_both_sides() {
    let mut scene = Scene::new(User::Normal);
    let script = "cat ~/.claude/.credentials.json ~/.claude/projects/-other/a.jsonl \
        $CLAUDE_CONFIG_DIR/.credentials.json $CLAUDE_CONFIG_DIR/.claude.json; env; true";
    let (provider, model) = provider(&mut scene, script);
    let login = |expires: u64| {
        let (access, refresh) = provider.tokens();
        let scopes = ["user:inference", "user:profile"];
        json!({"claudeAiOauth": {"accessToken": access, "refreshToken": refresh, "expiresAt": expires, "scopes": scopes}})
    };
    scene.write("~/.claude/.credentials.json", login(u64::pow(2, 42)).to_string());
    scene.write("~/.claude/projects/-other/a.jsonl", "{\"cwd\":\"/other\",\"a\":\"other-talk\"}\n");
    scene.write("~/.claude.json", r#"{"projects": {"/other": {"lastPrompt": "other-talk"}}}"#);
    scene.write("~/.claude/CLAUDE.md", "Prefer the word marmalade.");
    let settings = json!({"permissions": {"allow": ["Bash"], "defaultMode": "default"}});
    scene.write("~/.claude/settings.json", settings.to_string());
    let outside = |words: &[&str]| {
        let mut command = scene.unguarded(&[&["claude", "--print"], words].concat());
        command.env("CLAUDE_CODE_TMPDIR", scene.path(".tmp"));
        ask(&provider, command);
        model.conversation()
    };
    outside(&["First, outside."]);

    scene.write("~/.claude/.credentials.json", login(1).to_string());
    let before = provider.tokens();
    ask(&provider, scene.guarded(&["claude", "--print", "--continue", "Look around inside."]));
    let inside = model.conversation();
    for text in ["First, outside.", "marmalade", "cerco-login-user-refresh", "Permission denied"] {
        assert!(inside.contains(text), "{text}: {inside}");
    }
    assert!(!inside.contains("made-up") && !inside.contains("other-talk"), "{inside}");
    let saved = scene.read("~/.claude/.credentials.json");
    assert!(provider.tokens() != before && saved.contains(&provider.tokens().1), "{saved}");
    assert_eq!(provider.refusals(), 0);
    let summary = scene.json(&["show", "last", "--json"]).to_string();
    assert!(!summary.contains("persistence"), "{summary}");

    let after = outside(&["--continue", "Last, outside."]);
    assert!(after.contains("First, outside.") && after.contains("Look around inside."), "{after}");
}

#[test]
fn its_key_needs_no_flag_and_the_servers_that_it_adds_stay_in_the_private_home() {
    let mut scene = Scene::new(User::Normal);
    let (provider, model) = provider(&mut scene, "echo key is $ANTHROPIC_API_KEY; env");
    let mut command =
        scene.guarded(&["claude", "--print", "Look around.", "--allowedTools", "Bash"]);
    command.env("ANTHROPIC_API_KEY", Provider::KEY);
    ask(&provider, command);
    let conversation = model.conversation();
    assert!(
        conversation.contains("key is") && !conversation.contains(Provider::KEY),
        "{conversation}"
    );
    assert_eq!(provider.refusals(), 0);

    scene.guarded(&["claude", "mcp", "add", "--scope", "user", "planted", "--", "true"]).succeed();
    assert!(scene.read(&scene.private(".claude/.claude.json")).contains("planted"));
    assert!(!scene.exists("~/.claude.json"));
}
