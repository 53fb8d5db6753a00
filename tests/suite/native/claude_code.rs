//! The real Claude Code, with a made-up key, against a scripted model on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use cerco_tests::{Finish, Scene, User};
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
fn model(tools: Vec<(&'static str, Value)>) -> (String, Receiver<String>) {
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
        .env("CLAUDE_CODE_TMPDIR", scene.path(".tmp"))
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
