//! The few changes that cerco makes to a request.

use serde_json::{Map, Value, json};

use crate::answer::RawCall;
use crate::api::Api;
use crate::json::{list, text};
use crate::notice::Notice;

/// The types of tool that the agent runs, or that only group others. Anthropic's end in a date.
const OF_THE_AGENT: [&str; 13] = [
    "",
    "function",
    "custom",
    "namespace",
    "local_shell",
    "shell",
    "apply_patch",
    "bash",
    "text_editor",
    "memory",
    "computer",
    "computer_use_preview",
    "tool_search",
];

/// A tool that the provider would run itself, before cerco could see the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostedTool<'a> {
    Named(&'a str),
    /// Any of this MCP server's.
    Server(&'a str),
}

/// A whole request.
pub struct Editable {
    api: Api,
    body: Map<String, Value>,
}

impl Editable {
    /// None unless it is a JSON object.
    pub fn new(api: Api, body: &[u8]) -> Option<Self> {
        Some(Self { api, body: serde_json::from_slice(body).ok()? })
    }

    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.body).unwrap_or_default()
    }

    fn inner(&mut self) -> Option<&mut Map<String, Value>> {
        match self.api == Api::Gemini && self.body.contains_key("request") {
            true => self.body.get_mut("request")?.as_object_mut(),
            false => Some(&mut self.body),
        }
    }

    pub(crate) fn previous_answer(&mut self) -> Option<&mut Value> {
        self.body.get_mut("previous_response_id")
    }

    /// Has a stream of Chat Completions end with its count of tokens.
    pub fn ask_for_usage(&mut self) {
        match self.body.get_mut("stream_options").and_then(Value::as_object_mut) {
            Some(options) => options.insert("include_usage".into(), true.into()),
            None => self.body.insert("stream_options".into(), json!({"include_usage": true})),
        };
    }

    /// Takes out the hosted tools that `is_kept` refuses, and says whether there were any.
    pub fn keep_hosted(&mut self, mut is_kept: impl FnMut(HostedTool<'_>) -> bool) -> bool {
        let (is_gemini, mut has_changed) = (self.api == Api::Gemini, false);
        let mut is_kept = |tool: HostedTool<'_>| {
            let is_kept = is_kept(tool);
            has_changed |= !is_kept;
            is_kept
        };
        let Some(body) = self.inner() else { return false };
        if body.contains_key("web_search_options") && !is_kept(HostedTool::Named("web_search")) {
            body.remove("web_search_options");
        }
        if let Some(Value::Array(servers)) = body.get_mut("mcp_servers") {
            servers.retain(|server| is_kept(HostedTool::Server(text(&server["name"]))));
        }
        let mut filter = |tools: Option<&mut Value>| {
            let Some(Value::Array(tools)) = tools else { return };
            tools.retain_mut(|tool| match tool.as_object_mut().filter(|_| is_gemini) {
                Some(kinds) => {
                    kinds.retain(|kind, _| gemini_tool(kind).is_none_or(&mut is_kept));
                    !kinds.is_empty()
                }
                None => hosted(tool).is_none_or(&mut is_kept),
            });
        };
        filter(body.get_mut("tools"));
        let items = body.get_mut("input").and_then(Value::as_array_mut).into_iter().flatten();
        items.for_each(|item| filter(item.get_mut("tools")));
        // Some servers refuse an empty list, and a choice with none.
        if has_changed && body.get("tools").is_some_and(|tools| list(tools).is_empty()) {
            body.retain(|key, _| !["tools", "tool_choice", "toolConfig"].contains(&key.as_str()));
        }
        has_changed
    }

    /// Makes it ask again, with the notice as the user's next words.
    pub fn tell(&mut self, notice: &Notice) {
        let (key, text) = (self.api.conversation(), &notice.text);
        let message = match self.api {
            Api::Gemini => json!({"role": "user", "parts": [{"text": text}]}),
            _ => json!({"role": "user", "content": text}),
        };
        match self.inner().and_then(|body| body.get_mut(key)) {
            Some(Value::Array(messages)) => messages.push(message),
            Some(only) => *only = json!([{"role": "user", "content": only}, message]),
            None => {}
        }
    }

    /// The same on a WebSocket, whose server has kept the `calls`, and expects their results.
    pub fn answer(&mut self, calls: &[RawCall], notice: &Notice) {
        let result = |call: &RawCall| json!({"type": format!("{}_output", call.kind), "call_id": call.id, "output": notice.text});
        self.body.insert("previous_response_id".into(), notice.id.as_str().into());
        self.body
            .insert("input".into(), calls.iter().filter(|it| !it.is_hosted).map(result).collect());
    }
}

fn hosted(tool: &Value) -> Option<HostedTool<'_>> {
    let kind = text(&tool["type"]).trim_end_matches(|it: char| it.is_ascii_digit() || it == '_');
    let runs_there = text(&tool["environment"]["type"]).starts_with("container");
    match kind {
        "mcp" => Some(HostedTool::Server(text(&tool["server_label"]))),
        "mcp_toolset" => Some(HostedTool::Server(text(&tool["mcp_server_name"]))),
        _ if OF_THE_AGENT.contains(&kind) && !runs_there => None,
        _ => Some(HostedTool::Named(
            tool["name"].as_str().unwrap_or(kind.trim_end_matches("_preview")),
        )),
    }
}

/// Gemini names the kind of a tool by its key. Its search has the name that the others give theirs.
fn gemini_tool(key: &str) -> Option<HostedTool<'_>> {
    match key.replace('_', "").to_ascii_lowercase().as_str() {
        "functiondeclarations" | "computeruse" => None,
        "googlesearch" | "googlesearchretrieval" => Some(HostedTool::Named("web_search")),
        "urlcontext" => Some(HostedTool::Named("web_fetch")),
        "codeexecution" => Some(HostedTool::Named("code_execution")),
        _ => Some(HostedTool::Named(key)),
    }
}
