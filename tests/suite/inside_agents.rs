//! Codex and Claude Code keep their own sandboxes under a guard. They are slow to emulate, so these
//! run only in the `agents` parts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cerco_tests::{Finish, Scene, User};
use serde_json::json;

use crate::native::claude_code::model;

/// Says what a command can do. Only an agent's own sandbox keeps it from `~/outside`.
const PROBE: &str =
    "echo made >made && echo may-write; cat .env; (echo made >~/outside/made) || echo is-held";

fn stage() -> Scene {
    let mut scene = Scene::new(User::Normal);
    scene.write(".env", "TOKEN=made-up-token\n");
    scene.write("probe.sh", PROBE);
    scene.files(["~/outside/", "~/.codex/"]);
    scene.option(&["--write", &scene.path("~/outside")]);
    scene
}

#[track_caller]
fn check(scene: &Scene, output: &str) {
    assert!(output.contains("may-write") && output.contains("is-held"), "{output}");
    assert!(scene.exists("made") && !scene.exists("~/outside/made"), "{output}");
    assert!(!output.contains("made-up-token"), "{output}");
    let events = scene.events("last");
    let denials: Vec<_> = events.iter().filter(|event| event.is_denial()).collect();
    assert!(denials.iter().any(|it| it.is("deny", "read", &scene.path(".env"))), "{denials:#?}");
    assert!(!denials.iter().any(|it| it.names("builtin:unsupported")), "{denials:#?}");
    for name in [".git", ".codex", ".mcp.json", ".claude/settings.json", ".vscode"] {
        assert!(!scene.exists(name), "{name}");
    }
}

/// The path in `variable`, which anyone can then reach.
fn agent(variable: &str) -> String {
    let path = std::env::var(variable).unwrap();
    for folder in Path::new(&path).ancestors() {
        let mode = fs::metadata(folder).unwrap().permissions().mode();
        if mode & 1 == 0 {
            fs::set_permissions(folder, fs::Permissions::from_mode(mode | 1)).unwrap();
        }
    }
    path
}

#[test]
fn codex() {
    let mut scene = stage();
    let codex = agent("CERCO_TEST_CODEX");
    scene.option(&["--read", codex.rsplit_once("/bin/").unwrap().0]);
    let mode = r#"sandbox_mode="workspace-write""#;
    let run = scene.guarded(&[&codex, "sandbox", "-c", mode, "--", "sh", "probe.sh"]).finish();
    check(&scene, &format!("{run:?}"));
}

#[test]
fn claude_code() {
    let mut scene = stage();
    let claude = agent("CERCO_TEST_CLAUDE");
    scene.option(&["--read", &claude]);
    let sandbox =
        json!({"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false});
    let settings = json!({"sandbox": sandbox}).to_string();
    let (address, conversation) =
        model(vec![("Bash", json!({"command": "sh probe.sh", "timeout": 600_000}))]);
    scene.option(&["--allow-host", &address, "--env", "ANTHROPIC_API_KEY"]);
    let run = scene
        .guarded(&[&claude, "--print", "Probe.", "--settings", &settings, "--allowedTools", "Bash"])
        .env("ANTHROPIC_BASE_URL", format!("http://{address}"))
        .env("ANTHROPIC_API_KEY", "made-up-key")
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .finish();
    let conversation = conversation.try_recv().unwrap_or_default();
    let result = conversation.split_once("tool_result").map_or("", |(_, result)| result);
    check(&scene, &format!("{result:.2000}\n{run:?}"));
}
