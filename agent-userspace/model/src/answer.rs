//! What a model's answer says, event by event. An answer that isn't streamed is one event.

use std::collections::BTreeMap;

use cerco_core::story::{Call, fingerprint};
use serde_json::Value;

use crate::abridge::Abridger;
use crate::api::Api;
use crate::json::{list, number, start, text, unwrapped};
use crate::usage::Usage;

/// Long enough that a patch keeps the names of all its files.
pub(crate) const LONGEST_STRING: usize = 1 << 20;
/// An answer with more calls, or with more bytes in those that are unfinished, isn't followed.
const MOST_CALLS: usize = 1024;
const MOST_OPEN_BYTES: usize = 16 << 20;

/// A call as the model wrote it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RawCall {
    pub id: String,
    pub name: String,
    /// The group of tools, or for a hosted tool the MCP server.
    pub namespace: String,
    /// An object, or the text of a tool that takes any.
    pub arguments: Value,
    /// Whether the provider runs it.
    pub is_hosted: bool,
    /// In the Responses format, the type of its item.
    pub(crate) kind: String,
}

/// What an event is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// It opens the answer.
    Opening,
    /// It has some of a call for the agent.
    Call,
    /// It has nothing but the count of tokens.
    Usage,
    Ping,
    Other,
}

/// As much of an answer as has come.
pub struct Answer {
    pub(crate) api: Api,
    pub(crate) id: String,
    pub model: String,
    pub(crate) usage: Usage,
    /// Whether it has the server's last word on tokens.
    pub is_counted: bool,
    /// Whether anything in it was of the format.
    pub is_understood: bool,
    /// Whether its last event has come, in a format that has one.
    pub has_ended: bool,
    /// The kind of error that it ended with.
    pub error: Option<String>,
    pub(crate) is_too_large: bool,
    /// The bytes that the model has written.
    written: u64,
    /// The place of its first call for the agent among its blocks or items.
    pub(crate) first_call: Option<u64>,
    /// Calls whose arguments are still coming, by their place.
    open: BTreeMap<[u64; 2], (RawCall, Abridger)>,
    open_bytes: usize,
    /// The fingerprints of the ids of those that are complete.
    seen: Vec<u64>,
    pub(crate) calls: Vec<RawCall>,
}

fn short(value: &Value) -> String {
    start(text(value), Call::LONGEST_NAME).into()
}

/// Arguments come as an object, or as the text of one.
fn parsed(arguments: &Value) -> Value {
    let inner = arguments.as_str().and_then(|text| serde_json::from_str(text).ok());
    inner.unwrap_or_else(|| arguments.clone())
}

impl Answer {
    pub(crate) fn new(api: Api) -> Self {
        let (id, model, usage, error, first_call, open, seen, calls) = Default::default();
        let (is_counted, is_understood, has_ended, is_too_large, written, open_bytes) =
            Default::default();
        Self {
            api,
            id,
            model,
            usage,
            is_counted,
            is_understood,
            has_ended,
            error,
            is_too_large,
            written,
            first_call,
            open,
            open_bytes,
            seen,
            calls,
        }
    }

    /// What it is billed for. Without the server's count, `sent` bytes stand for the input.
    pub fn usage(&self, sent: u64) -> Usage {
        let mut usage = self.usage.clone();
        if !self.is_counted {
            usage.estimate(sent, self.written);
        }
        usage
    }

    /// Whether it failed before the model had done anything.
    pub fn is_empty_failure(&self) -> bool {
        self.error.is_some() && self.written == 0 && self.usage.tokens.total() == 0
    }

    pub(crate) fn read(&mut self, event: &Value) -> Part {
        if let Some(error) = event
            .get("error")
            .filter(|it| !it.is_null())
            .or((event["type"] == "error").then_some(event))
        {
            let kind = ["code", "status", "type"].iter().find(|key| error[key].is_string());
            self.error = Some(kind.map_or("error".into(), |key| short(&error[key])));
            self.has_ended = true;
        }
        match self.api {
            Api::Messages => self.messages(event),
            Api::Responses => self.responses(event),
            Api::ChatCompletions => self.chat(event),
            Api::Gemini => self.gemini(unwrapped(event, "response")),
        }
    }

    /// Takes the calls that were never finished for finished, as an agent may.
    pub(crate) fn close_all(&mut self) {
        while let Some(&place) = self.open.keys().next() {
            self.close(place);
        }
    }

    fn note(&mut self, id: &Value, model: &Value) {
        self.is_understood = true;
        for (field, value) in [(&mut self.id, id), (&mut self.model, model)] {
            if !text(value).is_empty() {
                *field = short(value);
            }
        }
    }

    fn count_written<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>) {
        self.written += values.into_iter().map(|it| text(it).len() as u64).sum::<u64>();
    }

    fn begin_call(&mut self, index: u64) -> Part {
        self.first_call.get_or_insert(index);
        Part::Call
    }

    fn open(&mut self, place: [u64; 2], call: RawCall) {
        self.close(place);
        self.is_too_large |= self.open.len() >= MOST_CALLS;
        if !self.is_too_large {
            self.open.insert(place, (call, Abridger::new(LONGEST_STRING)));
        }
    }

    /// An agent may act as soon as the arguments are whole, so the call is complete then.
    fn extend(&mut self, place: [u64; 2], arguments: &str) {
        self.open_bytes += arguments.len();
        self.is_too_large |= self.open_bytes > MOST_OPEN_BYTES;
        let Some((_, text)) = self.open.get_mut(&place).filter(|_| !self.is_too_large) else {
            return;
        };
        text.push(arguments.as_bytes());
        if text.is_complete() {
            self.close(place);
        }
    }

    fn close(&mut self, place: [u64; 2]) {
        let Some((mut call, mut text)) = self.open.remove(&place) else { return };
        let arguments = text.take().and_then(|json| serde_json::from_slice(&json).ok());
        call.arguments = arguments.unwrap_or(call.arguments);
        self.add(call);
    }

    fn add(&mut self, call: RawCall) {
        self.is_too_large |= self.seen.len() >= MOST_CALLS;
        if !self.is_too_large {
            self.usage.searches += u64::from(call.is_hosted && call.name == "web_search");
            self.seen.push(fingerprint(&call.id));
            self.calls.push(call);
        }
    }

    fn messages(&mut self, event: &Value) -> Part {
        let index = number(&event["index"]);
        match text(&event["type"]) {
            kind @ ("message_start" | "message") => {
                let message = unwrapped(event, "message");
                self.note(&message["id"], &message["model"]);
                self.usage.update_messages(&message["usage"]);
                self.is_counted = kind == "message" && message["usage"].is_object();
                let blocks = (0..).zip(list(&message["content"]));
                let calls =
                    blocks.filter(|(index, block)| self.block(*index, block) == Part::Call).count();
                self.close_all();
                return if calls > 0 { Part::Call } else { Part::Opening };
            }
            "content_block_start" => return self.block(index, &event["content_block"]),
            "content_block_delta" => {
                let delta = &event["delta"];
                self.count_written(["text", "thinking", "partial_json"].map(|key| &delta[key]));
                self.extend([0, index], text(&delta["partial_json"]));
            }
            "content_block_stop" => self.close([0, index]),
            "message_delta" => {
                self.usage.update_messages(&event["usage"]);
                self.is_counted = event["usage"].is_object();
            }
            "message_stop" => self.has_ended = true,
            "ping" => return Part::Ping,
            _ => {}
        }
        Part::Other
    }

    fn block(&mut self, index: u64, block: &Value) -> Part {
        self.count_written([&block["text"]]);
        let kind = text(&block["type"]);
        if !kind.ends_with("tool_use") {
            return Part::Other;
        }
        let (id, name, namespace) =
            (short(&block["id"]), short(&block["name"]), short(&block["server_name"]));
        let (arguments, is_hosted) = (block["input"].clone(), kind != "tool_use");
        self.open(
            [0, index],
            RawCall { id, name, namespace, arguments, is_hosted, ..RawCall::default() },
        );
        if is_hosted { Part::Other } else { self.begin_call(index) }
    }

    fn responses(&mut self, event: &Value) -> Part {
        let index = number(&event["output_index"]);
        match text(&event["type"]) {
            "response.created" | "response.in_progress" | "response.queued" => {
                self.note(&event["response"]["id"], &event["response"]["model"]);
                Part::Opening
            }
            "response.output_item.added" => match item_call(&event["item"]) {
                Some(call) if !call.is_hosted => self.begin_call(index),
                _ => Part::Other,
            },
            "response.output_item.done" => self.item(index, &event["item"]),
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.response(&event["response"])
            }
            "" if event["output"].is_array() => self.response(event),
            "keepalive" => Part::Ping,
            _ => {
                self.count_written([&event["delta"]]);
                Part::Other
            }
        }
    }

    fn response(&mut self, response: &Value) -> Part {
        self.note(&response["id"], &response["model"]);
        self.usage.update_openai(&response["usage"], ["input_tokens", "output_tokens"]);
        self.usage.note_tier(&response["service_tier"]);
        (self.is_counted, self.has_ended) = (response["usage"].is_object(), true);
        if response["error"].is_object() {
            self.error = Some(short(&response["error"]["code"]));
        }
        let items = (0..).zip(list(&response["output"]));
        let calls = items.filter(|(index, item)| self.item(*index, item) == Part::Call).count();
        if calls > 0 { Part::Call } else { Part::Other }
    }

    /// The last event repeats every item.
    fn item(&mut self, index: u64, item: &Value) -> Part {
        let Some(call) = item_call(item) else { return Part::Other };
        let part = if call.is_hosted { Part::Other } else { self.begin_call(index) };
        if !self.has_ended || !self.seen.contains(&fingerprint(&call.id)) {
            self.add(call);
        }
        part
    }

    fn chat(&mut self, event: &Value) -> Part {
        let (choices, usage) = (list(&event["choices"]), &event["usage"]);
        if event["choices"].is_array() {
            self.note(&event["id"], &event["model"]);
            self.usage.note_tier(&event["service_tier"]);
        }
        let mut part = Part::Other;
        if usage.is_object() {
            self.usage.update_openai(usage, ["prompt_tokens", "completion_tokens"]);
            self.is_counted = true;
            part = if choices.is_empty() { Part::Usage } else { part };
        }
        for choice in choices {
            let message = choice.get("delta").unwrap_or(&choice["message"]);
            self.count_written(
                ["content", "reasoning", "reasoning_content"].map(|key| &message[key]),
            );
            let old_form = message.get("function_call").filter(|it| it.is_object());
            for (index, call) in (0..).zip(list(&message["tool_calls"]).iter().chain(old_form)) {
                part = self.begin_call(0);
                self.chat_call(
                    [number(&choice["index"]), call["index"].as_u64().unwrap_or(index)],
                    call,
                );
            }
            if !choice["finish_reason"].is_null() && choice["finish_reason"] != "" {
                self.close_all();
            }
        }
        part
    }

    fn chat_call(&mut self, place: [u64; 2], call: &Value) {
        let function = call.get("function").or(call.get("custom")).unwrap_or(call);
        let (id, name) = (short(&call["id"]), short(&function["name"]));
        self.count_written([&function["arguments"]]);
        match self.open.get_mut(&place).filter(|(open, _)| id.is_empty() || id == open.id) {
            // A name may come in pieces, or be repeated.
            Some((open, _)) if open.name != name && open.name.len() < Call::LONGEST_NAME => {
                open.name += &name
            }
            None if !name.is_empty()
                || (!id.is_empty() && !self.seen.contains(&fingerprint(&id))) =>
            {
                let whole =
                    function.get("input").or(function.get("arguments").filter(|it| it.is_object()));
                self.open(
                    place,
                    RawCall {
                        id,
                        name,
                        arguments: whole.cloned().unwrap_or_default(),
                        ..RawCall::default()
                    },
                );
            }
            _ => {}
        }
        self.extend(place, text(&function["arguments"]));
    }

    fn gemini(&mut self, event: &Value) -> Part {
        if event["candidates"].is_array() || event["usageMetadata"].is_object() {
            self.note(&event["responseId"], &event["modelVersion"]);
        }
        if event["usageMetadata"]["promptTokenCount"].is_u64() {
            self.usage.update_gemini(&event["usageMetadata"]);
        }
        let mut part = Part::Other;
        self.has_ended |= event["promptFeedback"].get("blockReason").is_some();
        for candidate in list(&event["candidates"]) {
            for piece in list(&candidate["content"]["parts"]) {
                self.count_written([&piece["text"]]);
                let Some(call) = piece.get("functionCall") else { continue };
                part = self.begin_call(0);
                // Where arguments are streamed, only the first piece has the name.
                if call.get("name").is_some() {
                    let (id, name, arguments) =
                        (short(&call["id"]), short(&call["name"]), call["args"].clone());
                    self.add(RawCall { id, name, arguments, ..RawCall::default() });
                }
            }
            let searches = list(&candidate["groundingMetadata"]["webSearchQueries"]).len();
            self.usage.searches = self.usage.searches.max(searches as u64);
            self.has_ended |= candidate["finishReason"].is_string();
        }
        // Each event has the count so far.
        self.is_counted = self.has_ended && self.usage.tokens.total() > 0;
        part
    }
}

/// The call in an item of the Responses format. Those that the agent must answer have a `call_id`.
fn item_call(item: &Value) -> Option<RawCall> {
    let kind = text(&item["type"]);
    let tool = kind.strip_suffix("_call")?;
    let first =
        |keys: &[&str]| keys.iter().find_map(|key| item.get(key).filter(|it| !it.is_null()));
    let arguments = first(&["arguments"])
        .map(parsed)
        .or_else(|| first(&["input", "action", "operation"]).cloned());
    Some(RawCall {
        id: first(&["call_id", "id"]).map(short).unwrap_or_default(),
        name: first(&["name"]).map_or_else(|| start(tool, Call::LONGEST_NAME).into(), short),
        namespace: first(&["namespace", "server_label"]).map(short).unwrap_or_default(),
        arguments: arguments.unwrap_or_default(),
        is_hosted: !["function", "custom_tool"].contains(&tool)
            && (first(&["call_id"]).is_none() || item["execution"] == "server"),
        kind: start(kind, Call::LONGEST_NAME).into(),
    })
}
