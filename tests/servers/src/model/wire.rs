//! One answer, as each API writes it.

use serde_json::{Value, json};

use super::question::{Api, Question};

/// Token counts: one for every four bytes of the request, and of what the model wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub input: usize,
    pub output: usize,
}

pub(super) struct Answer {
    /// Makes its ids unique.
    pub(super) number: usize,
    pub(super) text: String,
    pub(super) call: Option<(&'static str, Value)>,
    pub(super) usage: Usage,
}

impl Answer {
    pub(super) fn to(&self, question: &Question) -> String {
        let (whole, events) = match question.api {
            Api::Messages => self.messages(&question.model),
            Api::Responses => self.responses(&question.model),
            Api::ChatCompletions => self.chat(&question.model),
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
    fn id(&self, kind: &str) -> String {
        format!("{kind}_{}_{}", self.number, self.usage.input)
    }

    fn messages(&self, model: &str) -> (Value, Vec<Value>) {
        let block = |text: &str, input: &Value| match &self.call {
            Some((name, _)) => {
                json!({"type": "tool_use", "id": self.id("toolu"), "name": name, "input": input})
            }
            None => json!({"type": "text", "text": text}),
        };
        let (input, delta, stop) = match &self.call {
            Some((_, input)) => (
                input,
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                "tool_use",
            ),
            None => (&Value::Null, json!({"type": "text_delta", "text": self.text}), "end_turn"),
        };
        let message = |content: Value, stop: Option<&str>, output| {
            let usage = json!({"input_tokens": self.usage.input, "output_tokens": output});
            json!({"id": self.id("msg"), "type": "message", "role": "assistant", "model": model,
                "content": content, "stop_reason": stop, "usage": usage})
        };
        let events = vec![
            json!({"type": "message_start", "message": message(json!([]), None, 1)}),
            json!({"type": "content_block_start", "index": 0, "content_block": block("", &json!({}))}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": self.usage.output}}),
            json!({"type": "message_stop"}),
        ];
        (message(json!([block(&self.text, input)]), Some(stop), self.usage.output), events)
    }

    fn responses(&self, model: &str) -> (Value, Vec<Value>) {
        let item = match &self.call {
            Some((name, arguments)) => {
                json!({"type": "function_call", "id": self.id("fc"), "status": "completed",
                "call_id": self.id("call"), "name": name, "arguments": arguments.to_string()})
            }
            None => {
                json!({"type": "message", "id": self.id("msg"), "role": "assistant", "status": "completed",
                "content": [{"type": "output_text", "text": self.text, "annotations": []}]})
            }
        };
        let Usage { input, output } = self.usage;
        let begun =
            json!({"id": self.id("resp"), "object": "response", "created_at": 1, "model": model});
        let mut whole = begun.clone();
        (whole["status"], whole["output"]) = ("completed".into(), json!([item]));
        whole["usage"] =
            json!({"input_tokens": input, "output_tokens": output, "total_tokens": input + output});
        let events = vec![
            json!({"type": "response.created", "response": begun}),
            json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
            json!({"type": "response.completed", "response": whole}),
        ];
        (whole, events)
    }

    fn chat(&self, model: &str) -> (Value, Vec<Value>) {
        let (message, stop) = match &self.call {
            Some((name, arguments)) => {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                let call = json!({"index": 0, "id": self.id("call"), "type": "function", "function": function});
                (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
            }
            None => (json!({"role": "assistant", "content": self.text}), "stop"),
        };
        let Usage { input, output } = self.usage;
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        let object = |kind, choices: Value, usage: &Value| json!({"id": self.id("chatcmpl"), "object": kind, "created": 1, "model": model, "choices": choices, "usage": usage});
        let events = vec![
            object(
                "chat.completion.chunk",
                json!([{"index": 0, "delta": message, "finish_reason": stop}]),
                &Value::Null,
            ),
            object("chat.completion.chunk", json!([]), &usage),
        ];
        (
            object(
                "chat.completion",
                json!([{"index": 0, "message": message, "finish_reason": stop}]),
                &usage,
            ),
            events,
        )
    }

    fn gemini(&self, model: &str) -> (Value, Vec<Value>) {
        let part = match &self.call {
            Some((name, arguments)) => json!({"functionCall": {"name": name, "args": arguments}}),
            None => json!({"text": self.text}),
        };
        let Usage { input, output } = self.usage;
        let whole = json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output},
            "modelVersion": model,
        });
        (whole.clone(), vec![whole])
    }
}
