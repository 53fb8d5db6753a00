//! What an agent asks of a model, in whichever API.

use serde_json::{Value, json};

use crate::Seen;

/// Long enough for an emulated guest, in milliseconds.
const PATIENCE: u32 = 600_000;
/// How Codex answers after 30 seconds, however long it was told to wait.
const UNFINISHED: &str = "Process running with session ID ";

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Messages,
    Responses,
    ChatCompletions,
    Gemini,
}

/// One request for a turn.
#[derive(Clone, Debug)]
pub struct Question {
    pub api: Api,
    /// The conversation, as the API has it.
    pub messages: Value,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// How many results of tools the conversation holds.
    pub results: usize,
    /// The header that carries the key.
    pub key: String,
    pub model: String,
    pub is_streamed: bool,
    /// Whether a stream of Chat Completions is to end with its tokens.
    pub wants_usage: bool,
}

impl Question {
    pub(super) fn read(seen: &Seen, body: &str) -> Option<Self> {
        let path = seen.target.split('?').next()?;
        let (in_path, last) =
            path.rsplit(['/']).next().map(|it| it.split_once(':').unwrap_or(("", it)))?;
        let (api, field, result) = match last {
            "messages" => (Api::Messages, "messages", r#""type":"tool_result""#),
            "responses" => (Api::Responses, "input", r#"_call_output""#),
            "completions" => (Api::ChatCompletions, "messages", r#""role":"tool""#),
            "generateContent" | "streamGenerateContent" => {
                (Api::Gemini, "contents", r#""functionResponse":"#)
            }
            _ => return None,
        };
        let mut request: Value = serde_json::from_str(body).ok()?;
        let messages = request.get_mut(field)?.take();
        let tools = request.pointer("/tools/0/functionDeclarations").unwrap_or(&request["tools"]);
        // Codex lists them in a message of its own for newer models.
        let tools = messages.pointer("/0/tools/0/tools").unwrap_or(tools);
        let name = |tool: &Value| {
            Some(
                tool.get("function")
                    .unwrap_or(tool)
                    .get("name")
                    .unwrap_or(&tool["type"])
                    .as_str()?
                    .into(),
            )
        };
        Some(Self {
            api,
            tools: tools.as_array().into_iter().flatten().filter_map(name).collect(),
            results: messages.to_string().matches(result).count(),
            messages,
            key: ["authorization", "x-api-key", "x-goog-api-key"]
                .map(|it| seen.header(it))
                .concat(),
            model: request["model"].as_str().unwrap_or(in_path).into(),
            is_streamed: request["stream"] == true || last.starts_with("stream"),
            wants_usage: request["stream_options"]["include_usage"] == true,
        })
    }

    /// How many calls have run to their end.
    pub(super) fn finished(&self) -> usize {
        self.results - self.messages.to_string().matches(UNFINISHED).count()
    }

    /// The call that waits for the last command, if it still runs.
    pub(super) fn wait(&self) -> Option<(&'static str, Value)> {
        let output = self.messages.as_array()?.last()?["output"].as_str()?;
        let session: u64 = output.split_once(UNFINISHED)?.1.lines().next()?.parse().ok()?;
        let arguments = json!({"session_id": session, "chars": "", "yield_time_ms": PATIENCE});
        Some(("write_stdin", arguments))
    }

    pub(super) fn shell_call(&self, command: &str) -> (&'static str, Value) {
        let usual = json!({"command": command, "description": "A step", "timeout": PATIENCE});
        let calls = [
            ("Bash", usual.clone()),
            ("bash", usual),
            ("exec_command", json!({"cmd": command, "yield_time_ms": PATIENCE})),
            (
                "exec",
                format!(
                    "text(await tools.exec_command({{ cmd: {}, yield_time_ms: {PATIENCE} }}));",
                    json!(command)
                )
                .into(),
            ),
            ("run_shell_command", json!({"command": command})),
        ];
        calls.into_iter().find(|(name, _)| self.tools.iter().any(|it| it == name)).unwrap()
    }
}
