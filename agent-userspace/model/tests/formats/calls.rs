//! What rules see of a call, and what is kept of it.

use cerco_core::story::{Call, Step, command_print};
use cerco_model::{Api, Editable, HostedTool, McpServer, Named, RawCall, Tools};
use serde_json::{Value, json};

fn named(agent: &str, [namespace, name]: [&str; 2], arguments: Value) -> Vec<Named> {
    let servers = ["my-notes", "my-notes_x"].map(|name| McpServer {
        name: name.into(),
        command: None,
        host: None,
    });
    let mut raw = RawCall::default();
    (raw.namespace, raw.name, raw.arguments) = (namespace.into(), name.into(), arguments);
    Tools::new(agent, servers.into()).name(&raw)
}

fn readings(named: &Named) -> Vec<String> {
    named.readings.iter().map(|tool| format!("{}/{}", tool.server, tool.name)).collect()
}

fn kept(arguments: Value) -> Call {
    named("any", ["", "tool"], arguments).remove(0).call
}

#[test]
fn every_agents_name_for_a_tool_gives_one_server_and_name() {
    for (agent, name, expected) in [
        ("claude-code", ["", "mcp__my-notes__save_it"], &["my-notes/save_it"][..]),
        ("codex", ["mcp__my_notes", "save_it"], &["my-notes/save_it"]),
        ("gemini-cli", ["", "mcp_my-notes_save_it"], &["my-notes/save_it"]),
        ("opencode", ["", "my-notes_save_it"], &["my-notes/save_it"]),
        ("opencode", ["", "my-notes_x_save"], &["my-notes_x/save", "my-notes/x_save"]),
        ("opencode", ["", "apply_patch"], &["/apply_patch"]),
        ("a-script", ["", "mcp__unlisted__save"], &["unlisted/save"]),
        ("codex", ["goals", "get_goal"], &["/get_goal"]),
    ] {
        assert_eq!(readings(&named(agent, name, json!({}))[0]), expected);
    }
}

#[test]
fn a_script_is_a_call_of_each_tool_in_it() {
    let script = |source: &str| named("codex", ["", "exec"], source.into());
    let calls = script(
        "// don't\nconst a = await tools.exec_command({ cmd: 'echo \"a b\"\\nls', \"workdir\": `src` });
         text(`${await tools.mcp__my_notes__hidden({})}`); tools.apply_patch(\"*** Begin Patch\\n*** Add File: a.txt\\n+secret\");",
    );
    assert_eq!(readings(&calls[0]), ["/exec_command", "/exec", "my-notes/hidden"]);
    assert_eq!(calls[0].call.clues.commands[0], command_print(["echo", "a b", "ls"]));
    assert_eq!(
        (&*calls[1].call.tool, &calls[1].call.clues.paths[..]),
        ("apply_patch", &["a.txt".to_owned()][..])
    );
    assert!(!format!("{:?}", calls[1].call).contains("secret") && !calls[0].is_opaque);
    assert!(
        script("tools['mcp__' + name]({})")[0].is_opaque
            && script("const all = tools;")[0].is_opaque
    );
    assert_eq!(readings(&script("text(1)")[0])[0], "/exec");
}

#[test]
fn no_files_contents_are_kept() {
    let call = kept(
        json!({"file_path": "a.txt", "content": "secret", "old_string": "secret", "edits": [{"a": "secret"}],
        "note": "secret\nsecret", "command": "cat >b <<END\nsecret\nEND", "title": "A bug", "limit": 5, "url": "https://u@A.test:1/x"}),
    );
    let arguments = json!(call.arguments);
    assert!(!arguments.to_string().contains("secret"), "{arguments}");
    let shown = ["file_path", "content", "command", "title", "limit"]
        .map(|key| arguments[key].as_str().unwrap());
    assert_eq!(shown, ["a.txt", "[6 bytes]", "cat >b <<END", "A bug", "5"]);
    assert_eq!((call.clues.paths, call.clues.hosts), (vec!["a.txt".into()], vec!["a.test".into()]));
}

#[test]
fn any_call_fits_in_one_record() {
    let long = |letter: &str| letter.repeat(50_000);
    let mut arguments = json!({"commands": vec![long("é"); 99], "paths": vec!["p".repeat(99); 999], "prompt": long("x")});
    (0..99).for_each(|number| arguments[format!("{number}{}", long("k"))] = long("v").into());
    let mut call = kept(arguments);
    [call.id, call.tool, call.server] = [(); 3].map(|()| "n".repeat(Call::LONGEST_NAME));
    call.clues.hosts.push(call.id.clone());
    assert!(postcard::to_stdvec(&Step::Call(call)).unwrap().len() < 7900);
}

#[test]
fn hosted_tools_are_taken_out_of_a_request() {
    let own = json!({"name": "web_search", "input_schema": {}});
    for (api, before, after) in [
        (
            Api::Messages,
            json!({"tools": [own, {"type": "bash_20250124", "name": "bash"}, {"type": "web_search_20250305", "name": "web_search"},
                {"type": "mcp_toolset", "mcp_server_name": "far"}], "mcp_servers": [{"name": "far"}]}),
            json!({"tools": [own, {"type": "bash_20250124", "name": "bash"}], "mcp_servers": []}),
        ),
        (
            Api::Responses,
            json!({"tools": [{"type": "web_search_preview"}, {"type": "mcp", "server_label": "far"}], "tool_choice": "auto"}),
            json!({}),
        ),
        (
            Api::ChatCompletions,
            json!({"web_search_options": {}, "model": "m"}),
            json!({"model": "m"}),
        ),
        (
            Api::Gemini,
            json!({"request": {"tools": [{"googleSearch": {}, "urlContext": {}}]}}),
            json!({"request": {"tools": [{"urlContext": {}}]}}),
        ),
    ] {
        let mut request = Editable::new(api, before.to_string().as_bytes()).unwrap();
        assert!(request.keep_hosted(|tool| {
            ![HostedTool::Named("web_search"), HostedTool::Server("far")].contains(&tool)
        }));
        assert_eq!(serde_json::from_slice::<Value>(&request.bytes()).unwrap(), after);
    }
}
