//! The text that takes the place of denied calls, as each format writes a model's words.

use serde_json::{Value, json};

use crate::answer::Answer;
use crate::api::Api;
use crate::events::Framing;
use crate::json::unwrapped;

/// The rest of an answer whose calls were denied.
pub struct Notice {
    api: Api,
    framing: Framing,
    /// Its place among the answer's blocks or items.
    index: u64,
    /// The answer's last event, or all of one that wasn't streamed.
    last: Value,
    pub(crate) id: String,
    /// The id that the rest of the stream must keep, since a client checks that.
    pub(crate) shown_id: Option<String>,
    model: String,
    output_tokens: u64,
    pub(crate) text: String,
}

/// One event, as it is sent.
pub(crate) fn frame(framing: Framing, event: &Value) -> Vec<u8> {
    match (framing, event["type"].as_str()) {
        (Framing::Events, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        (Framing::Events, None) => format!("data: {event}\n\n"),
        (Framing::Array, _) => format!("[{event}]"),
        _ => event.to_string(),
    }
    .into()
}

impl Notice {
    pub(crate) fn new(
        answer: &Answer,
        framing: Framing,
        index: u64,
        last: Value,
        text: String,
    ) -> Self {
        let (id, model, output_tokens) =
            (answer.id.clone(), answer.model.clone(), answer.usage.tokens.output);
        let is_checked = answer.api == Api::Responses && framing == Framing::Events;
        let shown_id = is_checked.then(|| id.clone());
        Self { api: answer.api, framing, index, last, id, shown_id, model, output_tokens, text }
    }

    fn is_streamed(&self) -> bool {
        matches!(self.framing, Framing::Events | Framing::Messages)
    }

    /// How many blocks or items the agent has had, with this one. None if it has had nothing.
    pub(crate) fn passed(&self) -> Option<u64> {
        self.is_streamed().then_some(self.index + 1)
    }

    /// The events that say it, after which the answer can go on. A whole answer has none.
    pub fn events(&self) -> Vec<Vec<u8>> {
        let (index, text) = (self.index, format!("\n\n{}\n\n", self.text));
        let events = match self.api {
            _ if !self.is_streamed() => vec![],
            Api::Messages => vec![
                json!({"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}}),
                json!({"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}}),
                json!({"type": "content_block_stop", "index": index}),
            ],
            Api::Responses => {
                let (item, mut begun) = (self.item(), self.item());
                (begun["content"], begun["status"]) = (json!([]), "in_progress".into());
                let (part, empty) = (
                    &item["content"][0],
                    json!({"type": "output_text", "text": "", "annotations": []}),
                );
                let event = |(kind, key, value): (&str, &str, &Value)| {
                    json!({"type": format!("response.{kind}"), "output_index": index, "content_index": 0,
                        "item_id": item["id"], "sequence_number": 0, "logprobs": [], key: value})
                };
                [
                    ("output_item.added", "item", &begun),
                    ("content_part.added", "part", &empty),
                    ("output_text.delta", "delta", &part["text"]),
                    ("output_text.done", "text", &part["text"]),
                    ("content_part.done", "part", part),
                    ("output_item.done", "item", &item),
                ]
                .map(event)
                .into()
            }
            Api::ChatCompletions => {
                vec![self.chunk(&json!({"role": "assistant", "content": text}), None)]
            }
            Api::Gemini => vec![self.candidate(&text, None)],
        };
        events.iter().map(|event| frame(self.framing, event)).collect()
    }

    /// What ends the answer after [`Self::events`], if the model isn't to go on.
    pub fn ending(&self) -> Vec<Vec<u8>> {
        let (mut whole, text) = (unwrapped(&self.last, "response").clone(), &self.text);
        if !whole.is_object() {
            whole = json!({});
        }
        let events = match (self.api, self.is_streamed()) {
            (Api::Messages, true) => vec![
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_sequence": null},
                    "usage": {"output_tokens": self.output_tokens}}),
                json!({"type": "message_stop"}),
            ],
            (Api::Messages, false) => {
                whole["content"] = json!([{"type": "text", "text": text}]);
                whole["stop_reason"] = "end_turn".into();
                vec![whole]
            }
            (Api::Responses, is_streamed) => {
                // If the answer was cut short, its last event is some of a call.
                if whole.get("output").is_none() {
                    let id = self.shown_id.as_ref().unwrap_or(&self.id);
                    whole = json!({"id": id, "object": "response", "model": self.model});
                }
                (whole["output"], whole["status"]) = (json!([self.item()]), "completed".into());
                let event =
                    json!({"type": "response.completed", "sequence_number": 0, "response": whole});
                vec![if is_streamed { event } else { whole }]
            }
            (Api::ChatCompletions, true) => {
                return vec![
                    frame(self.framing, &self.chunk(&json!({}), Some("stop"))),
                    b"data: [DONE]\n\n".into(),
                ];
            }
            (Api::ChatCompletions, false) => {
                let message = json!({"role": "assistant", "content": text});
                whole["choices"] =
                    json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
                vec![whole]
            }
            (Api::Gemini, is_streamed) => {
                vec![self.candidate(if is_streamed { "" } else { text }, Some("STOP"))]
            }
        };
        events.iter().map(|event| frame(self.framing, event)).collect()
    }

    fn item(&self) -> Value {
        let part = json!({"type": "output_text", "text": self.text, "annotations": []});
        let id = format!("msg_{:016x}", cerco_core::story::fingerprint(&self.id));
        json!({"type": "message", "id": id, "role": "assistant", "status": "completed", "content": [part]})
    }

    fn chunk(&self, delta: &Value, finish: Option<&str>) -> Value {
        json!({"id": self.id, "object": "chat.completion.chunk", "created": self.last["created"].as_u64().unwrap_or(0),
            "model": self.model, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
    }

    fn candidate(&self, text: &str, finish: Option<&str>) -> Value {
        let mut event = json!({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}], "modelVersion": self.model});
        if let Some(finish) = finish {
            event["candidates"][0]["finishReason"] = finish.into();
            event["usageMetadata"] = unwrapped(&self.last, "response")["usageMetadata"].clone();
        }
        if self.last.get("response").is_some() { json!({"response": event}) } else { event }
    }
}
