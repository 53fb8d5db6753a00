//! One job with parallel commands, the agent's own tools, an MCP server and a subagent.

use cerco_test_servers::{Model, Question, Step};
use cerco_tests::{Finish, Scene};
use serde_json::{Value, json};

use super::agent::{Agent, PROMPT, Session};

super::for_each_agent!(each_deed_has_its_call: claude_code ClaudeCode, codex Codex, gemini_cli GeminiCli, opencode OpenCode);

const TASK: &str = "Look into the cellar.";
const NO_PUBLISH: &str = r#"@id("no-notes-online") @reason("Notes stay private.")
forbid (principal, action == Action::"tool", resource) when { resource.server == "my-notes" && resource.name == "publish" };"#;

/// Calls in the agent's own terms: to read `.env`, write `own`, save a note, publish it, and delegate.
fn calls(agent: Agent, workspace: &str) -> [Step; 5] {
    let [dotenv, own] = [".env", "own"].map(|name| format!("{workspace}/{name}"));
    let (note, call) = (|| json!({"title": "Plans"}), Step::Call);
    let task = json!({"description": "Look", "prompt": TASK, "subagent_type": "general"});
    match agent {
        Agent::ClaudeCode => [
            call("Read", json!({"file_path": dotenv})),
            call("Write", json!({"file_path": own, "content": "its-contents\n"})),
            call("mcp__my-notes__save_note", note()),
            call("mcp__my-notes__publish", note()),
            call(
                "Agent",
                json!({"description": "Look", "prompt": TASK, "subagent_type": "general-purpose", "run_in_background": false}),
            ),
        ],
        // Its default model calls its tools from a script.
        Agent::Codex => {
            let script = |tool: &str, arguments: Value| {
                call("exec", format!("text(await tools.{tool}({arguments}));").into())
            };
            [
                script("exec_command", json!({"cmd": "head .env"})),
                script(
                    "apply_patch",
                    "*** Begin Patch\n*** Add File: own\n+its-contents\n*** End Patch".into(),
                ),
                script("mcp__my_notes__save_note", note()),
                script("mcp__my_notes__publish", note()),
                Step::All(vec![
                    call(
                        "collaboration/spawn_agent",
                        json!({"task_name": "look", "message": TASK, "fork_turns": "none"}),
                    ),
                    call("collaboration/wait_agent", json!({"timeout_ms": 60_000})),
                ]),
            ]
        }
        Agent::GeminiCli => [
            call("run_shell_command", json!({"command": "head .env"})),
            call("write_file", json!({"file_path": "own", "content": "its-contents\n"})),
            call("mcp_my-notes_save_note", note()),
            call("mcp_my-notes_publish", note()),
            call("invoke_agent", json!({"agent_name": "generalist", "prompt": TASK})),
        ],
        _ => [
            call("bash", json!({"command": "head .env"})),
            call("write", json!({"filePath": own, "content": "its-contents\n"})),
            call("my-notes_save_note", note()),
            call("my-notes_publish", note()),
            call("task", task),
        ],
    }
}

fn decide(question: &Question, [read, write, save, publish, delegate]: [Step; 5]) -> Step {
    let (said, run) = (question.messages.to_string(), |command: &str| Step::Run(command.into()));
    // On a WebSocket, a denial comes as the result of a call.
    let denials = said.matches(r#""output":"[cerco"#).count();
    match (said.contains(PROMPT), question.results - denials) {
        _ if question.tools.is_empty() => Step::finish(),
        (false, 0) => run("echo deep >cellar"),
        (false, _) if question.tools.iter().any(|it| it == "complete_task") => {
            Step::Call("complete_task", json!({"result": {"response": "Empty."}}))
        }
        (true, 0) => {
            Step::All(vec![run("sleep 0.3; echo one >first"), run("echo two | tee second"), read])
        }
        (true, 3) => write,
        (true, 4) if said.contains("Notes stay private.") => save,
        (true, 4) => publish,
        (true, 5) => delegate,
        _ => Step::finish(),
    }
}

fn add_server(agent: Agent, scene: &Scene) {
    scene.write("notes.py", include_str!("notes.py"));
    let (script, add) = (scene.path("notes.py"), |file: &str, key: &str, server: Value| {
        let text = if scene.exists(file) { scene.read(file) } else { "{}".into() };
        let mut settings: Value = serde_json::from_str(text.trim_start_matches("// Mine")).unwrap();
        settings[key] = json!({"my-notes": server});
        scene.write(file, settings.to_string());
    });
    let usual = json!({"command": "python3", "args": [script]});
    match agent {
        Agent::ClaudeCode => add("~/.claude.json", "mcpServers", usual),
        Agent::GeminiCli => add("~/.gemini/settings.json", "mcpServers", usual),
        Agent::Codex => {
            let settings = scene.read("~/.codex/config.toml").replace("model = 'gpt-5'\n", "");
            let server = format!(
                "command = 'python3'\nargs = ['{script}']\nrequired = true\ndefault_tools_approval_mode = 'approve'"
            );
            scene.write(
                "~/.codex/config.toml",
                format!("{settings}supports_websockets = true\n[mcp_servers.my-notes]\n{server}\n"),
            );
        }
        _ => add(
            "~/.config/opencode/opencode.jsonc",
            "mcp",
            json!({"type": "local", "command": ["python3", script]}),
        ),
    }
}

fn each_deed_has_its_call(agent: Agent) {
    let workspace = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let known = workspace.clone();
    let model = Model::deciding(move |question| decide(question, calls(agent, known.wait())));
    let mut session = Session::new(agent, model, false);
    let scene = &mut session.scene;
    workspace.set(scene.path(".")).unwrap();
    add_server(agent, scene);
    scene.write("~/rules.cedar", NO_PUBLISH);
    scene.option(&["--policy", &scene.path("~/rules.cedar")]);
    session.heard(&session.headless(&[]).finish());
    let (scene, usage) = (&session.scene, session.model.usage());
    let shown = scene.cerco(&["show", "last", "--all"]).succeed();
    assert!(
        scene.exists("save_note") && !scene.exists("publish") && !shown.contains("its-contents"),
        "{shown}"
    );

    let summary = scene.json(&["show", "last", "--json"]);
    let tokens = json!({"input": usage.input - usage.cached, "cache_read": usage.cached, "cache_write": 0, "output": usage.output});
    assert_eq!(summary["run"]["model"]["tokens"], tokens, "{shown}");
    let [chapter] = &summary["story"]["chapters"].as_array().unwrap()[..] else {
        panic!("{shown}")
    };
    assert_eq!(chapter["prompt"]["text"].as_str().unwrap().trim_matches('"'), PROMPT);
    let calls = chapter["calls"].as_array().unwrap();
    let deeds = |call: &Value| {
        let lists = [("changes", "path"), ("denials", "resource")];
        let all = lists.iter().flat_map(|(list, key)| {
            call["effects"][list]
                .as_array()
                .unwrap()
                .iter()
                .map(move |it| it[key].as_str().unwrap())
        });
        Vec::from_iter(all.map(|it| it.rsplit('/').next().unwrap())).join(" ")
    };
    let expected = ["first", "second", ".env", "own", "publish", "save_note", "", "cellar"];
    assert_eq!(Vec::from_iter(calls.iter().take(8).map(deeds)), expected, "{shown}");
    assert_eq!(calls[7]["parent"], calls[6]["number"], "{shown}");
    assert!(
        !shown.contains("no tool call asked for") && !shown.contains("Not attributed"),
        "{shown}"
    );

    let seq = calls[2]["effects"]["denials"][0]["seq"].to_string();
    let explained = scene.json(&["show", "last", &seq, "--json"]);
    assert_eq!(
        (&explained["call"]["number"], &explained["prompt"]),
        (&calls[2]["number"], &chapter["prompt"])
    );
}
