//! A run's story as spans, in OpenTelemetry's conventions for generative AI.

use std::collections::HashMap;

use cerco_core::story::{Call, Fate, Outcome, Prompt, Step, Thread, Turn, fingerprint, tool_name};
use cerco_trace::{Run, Told};
use serde_json::json;

use super::logs::{attributes, integer, text};
use super::protobuf::{Span, SpanStatus, Value};
use crate::words;

const INTERNAL: i32 = 1;
const CLIENT: i32 = 3;
const ERROR: i32 = 2;

/// What a span's id is made of, so that a second export gives the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Run,
    Prompt(u64),
    Turn(u64),
    Call(u64),
}

impl Name {
    fn id(self) -> Vec<u8> {
        let (kind, number) = match self {
            Self::Run => (1_u64, 0),
            Self::Prompt(number) => (2, number),
            Self::Turn(number) => (3, number),
            Self::Call(number) => (4, number),
        };
        (kind << 56 | number).to_be_bytes().into()
    }

    fn above(thread: Thread) -> Self {
        thread.parent.map(Self::Call).or(thread.prompt.map(Self::Prompt)).unwrap_or(Self::Run)
    }
}

/// A span but for its ids and times.
fn span(
    operation: &str,
    subject: &str,
    mut pairs: Vec<(&str, Value)>,
    error: Option<(&str, &str)>,
) -> Span {
    pairs.push(("gen_ai.operation.name", text(operation)));
    pairs.extend(error.map(|(kind, _)| ("error.type", text(kind))));
    Span {
        name: format!("{operation} {subject}").trim_end().into(),
        kind: INTERNAL,
        attributes: attributes(pairs),
        status: error.map(|(_, message)| SpanStatus { message: message.into(), code: ERROR }),
        ..Span::default()
    }
}

fn prompt(prompt: &Prompt, run: &Run, with_text: bool) -> Span {
    let mut pairs = vec![
        ("gen_ai.agent.name", text(&run.agent)),
        ("gen_ai.conversation.id", text(&run.id)),
        ("cerco.prompt", integer(prompt.number)),
    ];
    pairs.extend(prompt.text.as_ref().filter(|_| with_text).map(|said| {
        let messages =
            json!([{"role": "user", "parts": [{"type": "text", "content": words::lines(said)}]}]);
        ("gen_ai.input.messages", text(&messages.to_string()))
    }));
    span("invoke_agent", &run.agent, pairs, None)
}

fn turn(turn: &Turn) -> Span {
    let (provider, operation) = match turn.api.split('-').next().unwrap_or_default() {
        "gemini" => ("gcp.gemini", "generate_content"),
        "" => ("unknown", "chat"),
        maker => (maker, "chat"),
    };
    let (host, port) = turn.host.rsplit_once(':').unwrap_or((&turn.host, "443"));
    let mut pairs = vec![
        ("gen_ai.provider.name", text(provider)),
        ("gen_ai.request.model", text(&turn.model)),
        ("gen_ai.usage.input_tokens", integer(turn.tokens.given())),
        ("gen_ai.usage.cache_read.input_tokens", integer(turn.tokens.cache_read)),
        ("gen_ai.usage.cache_creation.input_tokens", integer(turn.tokens.cache_write)),
        ("gen_ai.usage.output_tokens", integer(turn.tokens.output)),
        ("server.address", text(host)),
        ("server.port", integer(port.parse::<u16>().unwrap_or_default())),
        ("cerco.turn", integer(turn.number)),
        ("cerco.outcome", text(json!(turn.outcome).as_str().unwrap_or_default())),
    ];
    pairs.extend(turn.cost.map(|cost| ("cerco.cost_usd", Value::Double(cost.into()))));
    let error = match turn.outcome {
        Outcome::Failed => Some(("failed", &*turn.reason)),
        Outcome::Refused => Some(("refused", &*turn.reason)),
        _ => None,
    };
    Span { kind: CLIENT, ..span(operation, &turn.model, pairs, error) }
}

fn call(call: &Call, with_text: bool) -> Span {
    let name = tool_name(&call.server, &call.tool);
    let mut pairs = vec![("gen_ai.tool.name", text(&name)), ("cerco.call", integer(call.number))];
    pairs.extend((!call.id.is_empty()).then(|| ("gen_ai.tool.call.id", text(&call.id))));
    let arguments = call.arguments.as_ref().filter(|_| with_text);
    pairs.extend(arguments.map(|it| ("gen_ai.tool.call.arguments", text(&json!(it).to_string()))));
    let error = match call.fate {
        Fate::Denied => Some(("denied", "a rule forbids this tool")),
        Fate::Withheld => Some(("withheld", "a rule forbids another tool in the same answer")),
        _ => None,
    };
    span("execute_tool", &name, pairs, error)
}

/// One trace for the run, in which each span lasts as long as those beneath it.
pub(super) fn of(run: &Run, steps: &[Told], with_text: bool) -> Vec<Span> {
    let began = run.started.as_nanosecond() as u64;
    let trace_id = [began, fingerprint(&run.id)].map(u64::to_be_bytes).concat();
    let ended = began + run.duration().as_nanos() as u64;
    let whole = Span {
        name: format!("cerco run {}", run.agent),
        kind: INTERNAL,
        start_time_unix_nano: began,
        end_time_unix_nano: ended,
        ..Span::default()
    };
    let mut spans = vec![Span { trace_id: trace_id.clone(), span_id: Name::Run.id(), ..whole }];
    // Each span's place, and its parent's.
    let mut places = HashMap::from([(Name::Run, (0, None))]);
    for Told { time, call: maker, step } in steps {
        let time = time.as_nanosecond() as u64;
        let (name, new) = match step {
            Step::Prompt(it) => (
                Name::Prompt(it.number),
                Some((prompt(it, run, with_text), maker.map_or(Name::Run, Name::Call), 0)),
            ),
            Step::Turn(it) => {
                (Name::Turn(it.number), Some((turn(it), Name::above(it.thread), it.microseconds)))
            }
            Step::Call(it) => {
                (Name::Call(it.number), Some((call(it, with_text), Name::above(it.thread), 0)))
            }
            Step::Result { call } => (Name::Call(*call), None),
            Step::Server { .. } => continue,
        };
        if let Some((span, parent, microseconds)) = new.filter(|_| !places.contains_key(&name)) {
            let parent = if places.contains_key(&parent) { parent } else { Name::Run };
            places.insert(name, (spans.len(), Some(parent)));
            let start_time_unix_nano = time.saturating_sub(microseconds.saturating_mul(1000));
            spans.push(Span {
                trace_id: trace_id.clone(),
                span_id: name.id(),
                parent_span_id: parent.id(),
                start_time_unix_nano,
                ..span
            });
        }
        let mut next = Some(name);
        while let Some(&(place, parent)) = next.and_then(|name| places.get(&name)) {
            (spans[place].end_time_unix_nano, next) =
                (spans[place].end_time_unix_nano.max(time), parent);
        }
    }
    spans
}
