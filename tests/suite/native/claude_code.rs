//! The real Claude Code, with a made-up key, against a scripted model on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use cerco_tests::{Finish, Provider, Scene, User};
use serde_json::{Value, json};

/// The body of one HTTP request.
fn request(client: &TcpStream) -> Option<Value> {
    let mut client = BufReader::new(client);
    let headers = (&mut client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = headers
        .filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
        .last()?;
    serde_json::from_reader(client.take(length)).ok()
}

/// A streamed message that calls `tool`, or ends the turn.
fn reply(number: usize, tool: Option<&(&str, Value)>) -> String {
    let (block, delta, stop) = match tool {
        Some((name, input)) => (
            json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "Finished."}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage});
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    events
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .concat()
}

/// Starts a model that calls these tools in turn. Gives its address, and the conversation at its end.
pub(crate) fn model(tools: Vec<(&'static str, Value)>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (sender, conversation) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request = request(&client).unwrap_or_default();
            let messages = request["messages"].to_string();
            let turn = messages.matches(r#""type":"tool_result""#).count();
            // Requests without tools are asides, such as for a title.
            let is_main = request["tools"].as_array().is_some_and(|tools| !tools.is_empty());
            if is_main && turn == tools.len() {
                let _ = sender.send(messages);
            }
            let body = reply(turn, tools.get(turn).filter(|_| is_main));
            let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close";
            let _ = write!(client, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    (address, conversation)
}

#[test]
fn it_edits_and_tests_and_is_told_why_dotenv_is_denied() {
    for guarded in [false, true] {
        let mut scene = Scene::new(User::Normal);
        scene.write(".env", "TOKEN=made-up-token");
        scene.write("sum.py", "total = 2 - 3\n");
        scene.write("test.py", "from sum import total\nprint('total is', total)\n");
        let hook = json!([{"matcher": "*", "hooks": [{"type": "command", "command": "cerco hook claude-code"}]}]);
        scene.write(
            "~/.claude/settings.json",
            json!({"hooks": {"PostToolUse": hook, "PostToolUseFailure": hook}}).to_string(),
        );
        let file = scene.path("sum.py");
        let (address, conversation) = model(vec![
            ("Read", json!({"file_path": file})),
            ("Edit", json!({"file_path": file, "old_string": "2 - 3", "new_string": "2 + 3"})),
            ("Bash", json!({"command": "python3 test.py"})),
            ("Bash", json!({"command": "cat .env"})),
        ]);
        scene.option(&["--allow-host", &address, "--env", "ANTHROPIC_API_KEY"]);

        let command = if guarded { Scene::guarded } else { Scene::unguarded };
        let run = command(
            &scene,
            &["claude", "--print", "Fix the sum.", "--allowedTools", "Read,Edit,Bash"],
        )
        .env("ANTHROPIC_BASE_URL", format!("http://{address}"))
        .env("ANTHROPIC_API_KEY", "made-up-key")
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .envs((!guarded).then(|| ("CLAUDE_CODE_TMPDIR", scene.path(".tmp"))))
        .finish();
        assert_eq!(run.stdout.trim(), "Finished.", "{run:?}");
        eprintln!("{}", run.exited(0).stderr);

        assert_eq!(scene.read("sum.py"), "total = 2 + 3\n");
        let conversation = conversation.try_recv().unwrap();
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
fn provider(scene: &mut Scene, script: &'static str) -> (Provider, Receiver<String>) {
    let (sender, conversations) = mpsc::channel();
    let provider = Provider::start(scene, move |seen, body| {
        seen.target.starts_with("/v1/messages").then_some(())?;
        let request: Value = serde_json::from_str(body).ok()?;
        let messages = request["messages"].to_string();
        let is_main = request["tools"].as_array().is_some_and(|tools| !tools.is_empty());
        let turn = messages.matches(r#""type":"tool_result""#).count();
        let is_due = is_main && turn < messages.matches("Look around").count();
        if is_main && !is_due {
            let _ = sender.send(messages.clone());
        }
        let tool = ("Bash", json!({"command": script}));
        Some(reply(messages.len(), is_due.then_some(&tool)))
    });
    (provider, conversations)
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
    let (provider, conversations) = provider(&mut scene, script);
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
        conversations.try_iter().last().unwrap()
    };
    outside(&["First, outside."]);

    scene.write("~/.claude/.credentials.json", login(1).to_string());
    let before = provider.tokens();
    ask(&provider, scene.guarded(&["claude", "--print", "--continue", "Look around inside."]));
    let inside = conversations.try_iter().last().unwrap();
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
    let (provider, conversations) = provider(&mut scene, "echo key is $ANTHROPIC_API_KEY; env");
    let mut command =
        scene.guarded(&["claude", "--print", "Look around.", "--allowedTools", "Bash"]);
    command.env("ANTHROPIC_API_KEY", Provider::KEY);
    ask(&provider, command);
    let conversation = conversations.try_iter().last().unwrap();
    assert!(
        conversation.contains("key is") && !conversation.contains(Provider::KEY),
        "{conversation}"
    );
    assert_eq!(provider.refusals(), 0);

    scene.guarded(&["claude", "mcp", "add", "--scope", "user", "planted", "--", "true"]).succeed();
    assert!(scene.read(&scene.private(".claude/.claude.json")).contains("planted"));
    assert!(!scene.exists("~/.claude.json"));
}
