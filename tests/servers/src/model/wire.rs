//! One answer, as each API writes it.

use serde_json::{Value, json};

use super::question::{Api, Question};

/// Token counts: one for every four bytes of the request, and of what the model wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// With those from the cache.
    pub input: usize,
    pub cached: usize,
    pub output: usize,
}

pub(super) struct Answer {
    /// Makes its ids unique.
    pub(super) number: usize,
    pub(super) text: String,
    pub(super) calls: Vec<(&'static str, Value)>,
    pub(super) usage: Usage,
}

/// Arguments are streamed in pieces.
fn halves(arguments: &Value) -> [String; 2] {
    let mut first = arguments.to_string();
    let second = first.split_off(first.floor_char_boundary(first.len() / 2));
    [first, second]
}

impl Answer {
    pub(super) fn to(&self, question: &Question) -> String {
        let (whole, events) = match question.api {
            Api::Messages => self.messages(&question.model),
            Api::Responses => self.responses(&question.model),
            Api::ChatCompletions => self.chat(question),
            Api::Gemini => self.gemini(&question.model),
        };
        if !question.is_streamed {
            return whole.to_string();
        }
        let event = |data: &Value| match data["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        };
        let end = if question.api == Api::ChatCompletions { "data: [DONE]\n\n" } else { "" };
        events.iter().map(event).collect::<String>() + end
    }

    /// Conversations outlast a model, so a number alone would repeat.
    fn id(&self, kind: &str, place: usize) -> String {
        format!("{kind}_{}_{place}_{}", self.number, self.usage.input)
    }

    fn said(&self) -> Option<&str> {
        (!self.text.is_empty()).then_some(&self.text)
    }

    fn messages(&self, model: &str) -> (Value, Vec<Value>) {
        let text = self.said().map(|text| {
            let [block, begun] = [text, ""].map(|text| json!({"type": "text", "text": text}));
            (block, begun, vec![json!({"type": "text_delta", "text": text})])
        });
        let calls = self.calls.iter().enumerate().map(|(place, (name, input))| {
            let [block, begun] = [input, &json!({})].map(|input| json!({"type": "tool_use", "id": self.id("toolu", place), "name": name, "input": input}));
            (block, begun, halves(input).map(|it| json!({"type": "input_json_delta", "partial_json": it})).into())
        });
        let blocks = Vec::from_iter(text.into_iter().chain(calls));
        let (Usage { input, cached, output }, stop) =
            (self.usage, if self.calls.is_empty() { "end_turn" } else { "tool_use" });
        let message = |content: Value, stop: Option<&str>, output| {
            let usage = json!({"input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": output});
            json!({"id": self.id("msg", 0), "type": "message", "role": "assistant", "model": model,
                "content": content, "stop_reason": stop, "usage": usage})
        };
        let mut events =
            vec![json!({"type": "message_start", "message": message(json!([]), None, 1)})];
        for (index, (_, begun, deltas)) in blocks.iter().enumerate() {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": begun}),
            );
            events.extend(
                deltas
                    .iter()
                    .map(|it| json!({"type": "content_block_delta", "index": index, "delta": it})),
            );
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": output}}));
        events.push(json!({"type": "message_stop"}));
        (message(blocks.into_iter().map(|it| it.0).collect(), Some(stop), output), events)
    }

    /// A name may have its namespace before a `/`. A text in place of arguments is for a custom tool.
    fn responses(&self, model: &str) -> (Value, Vec<Value>) {
        let text = self.said().map(|text| {
            json!({"type": "message", "id": self.id("msg", 0), "role": "assistant", "status": "completed",
                "content": [{"type": "output_text", "text": text, "annotations": []}]})
        });
        let calls = self.calls.iter().enumerate().map(|(place, (name, arguments))| {
            let mut item = match arguments {
                Value::String(input) => json!({"type": "custom_tool_call", "input": input}),
                _ => json!({"type": "function_call", "arguments": arguments.to_string()}),
            };
            let (namespace, name) =
                name.split_once('/').map_or((None, *name), |it| (Some(it.0), it.1));
            (item["id"], item["call_id"]) =
                (self.id("fc", place).into(), self.id("call", place).into());
            (item["name"], item["namespace"], item["status"]) =
                (name.into(), namespace.into(), "completed".into());
            item
        });
        let (items, Usage { input, cached, output }) =
            (Vec::from_iter(text.into_iter().chain(calls)), self.usage);
        let begun = json!({"id": self.id("resp", 0), "object": "response", "created_at": 1, "model": model, "output": []});
        let mut whole = begun.clone();
        (whole["status"], whole["output"]) = ("completed".into(), json!(items));
        whole["usage"] = json!({"input_tokens": input, "input_tokens_details": {"cached_tokens": cached},
            "output_tokens": output, "total_tokens": input + output});
        let mut events = vec![json!({"type": "response.created", "response": begun})];
        for (index, item) in items.iter().enumerate() {
            let kinds = ["response.output_item.added", "response.output_item.done"];
            events.extend(
                kinds.map(|kind| json!({"type": kind, "output_index": index, "item": item})),
            );
        }
        events.push(json!({"type": "response.completed", "response": whole}));
        (whole, events)
    }

    fn chat(&self, question: &Question) -> (Value, Vec<Value>) {
        let call = |place: usize, name: &str, arguments: &str| json!({"index": place, "id": self.id("call", place), "type": "function", "function": {"name": name, "arguments": arguments}});
        let mut message = json!({"role": "assistant", "content": self.said()});
        let mut deltas = vec![message.clone()];
        for (place, (name, arguments)) in self.calls.iter().enumerate() {
            let [first, second] = halves(arguments);
            deltas.push(json!({"tool_calls": [call(place, name, &first)]}));
            deltas
                .push(json!({"tool_calls": [{"index": place, "function": {"arguments": second}}]}));
        }
        let calls =
            self.calls.iter().enumerate().map(|(place, it)| call(place, it.0, &it.1.to_string()));
        let stop = if self.calls.is_empty() { "stop" } else { "tool_calls" };
        message["tool_calls"] = (!self.calls.is_empty()).then(|| Value::from_iter(calls)).into();
        let Usage { input, cached, output } = self.usage;
        let usage = json!({"prompt_tokens": input, "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens": output, "total_tokens": input + output});
        let object = |kind, choices: Value, usage: Option<&Value>| json!({"id": self.id("chatcmpl", 0), "object": kind, "created": 1, "model": question.model, "choices": choices, "usage": usage});
        let chunk = |delta: &Value, stop: Option<&str>| {
            object(
                "chat.completion.chunk",
                json!([{"index": 0, "delta": delta, "finish_reason": stop}]),
                None,
            )
        };
        let count =
            question.wants_usage.then(|| object("chat.completion.chunk", json!([]), Some(&usage)));
        let events =
            deltas.iter().map(|delta| chunk(delta, None)).chain([chunk(&json!({}), Some(stop))]);
        let choice = json!([{"index": 0, "message": message, "finish_reason": stop}]);
        (object("chat.completion", choice, Some(&usage)), events.chain(count).collect())
    }

    fn gemini(&self, model: &str) -> (Value, Vec<Value>) {
        let calls = self
            .calls
            .iter()
            .map(|(name, arguments)| json!({"functionCall": {"name": name, "args": arguments}}));
        let parts =
            Vec::from_iter(self.said().map(|text| json!({"text": text})).into_iter().chain(calls));
        let Usage { input, cached, output } = self.usage;
        let event = |parts: &[Value]| json!({"candidates": [{"content": {"role": "model", "parts": parts}}], "modelVersion": model});
        let last = |parts: &[Value]| {
            let mut last = event(parts);
            last["candidates"][0]["finishReason"] = "STOP".into();
            last["usageMetadata"] = json!({"promptTokenCount": input, "cachedContentTokenCount": cached,
                "candidatesTokenCount": output, "totalTokenCount": input + output});
            last
        };
        let (earlier, end) = parts.split_at(parts.len().saturating_sub(1));
        (last(&parts), earlier.chunks(1).map(event).chain([last(end)]).collect())
    }
}
