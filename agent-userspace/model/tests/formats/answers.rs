//! Tokens, prices and calls, however an answer is framed and cut.

use std::collections::BTreeMap;

use cerco_core::story::Tokens;
use cerco_model::{Api, Edits, Prices, RawCall, Reply};
use serde_json::{Value, json};

use crate::fuzzing::{pick, rounds};

const HOLDING: Edits = Edits { holds_calls: true, drops_usage: false };

fn stream(events: &[Value]) -> String {
    events.iter().map(|event| format!("event: x\n: a comment\ndata: {event}\n\n")).collect()
}

/// Each says "Hello", calls `run` with `{"command": "ls"}`, and has 10, 20, 30 and 40 tokens, or as
/// many of those as it can tell apart.
fn samples() -> [(Api, Vec<Value>, [u64; 4]); 4] {
    let item = json!({"type": "function_call", "call_id": "c", "name": "run", "arguments": r#"{"command":"ls"}"#});
    let delta = |delta: Value| json!({"model": "gpt-5", "choices": [{"index": 0, "delta": delta}], "usage": null});
    let messages = vec![
        json!({"type": "message_start", "message": {"model": "claude-sonnet-4-5-20250929", "content": [], "usage":
            {"input_tokens": 10, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 30, "output_tokens": 1,
            "cache_creation": {"ephemeral_1h_input_tokens": 10}}}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}}),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "c", "name": "run", "input": {}}}),
        json!({"type": "content_block_delta", "index": 1, "delta": {"partial_json": r#"{"comm"#}}),
        json!({"type": "content_block_delta", "index": 1, "delta": {"partial_json": r#"and": "ls"}"#}}),
        json!({"type": "content_block_stop", "index": 1}),
        json!({"type": "message_delta", "usage": {"output_tokens": 40, "input_tokens": null}}),
    ];
    let responses = vec![
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": "Hello"}),
        json!({"type": "response.output_item.done", "output_index": 1, "item": item}),
        json!({"type": "response.completed", "response": {"model": "gpt-5-2025-08-07", "error": null, "output": [item], "service_tier": "priority",
            "usage": {"input_tokens": 60, "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 30}, "output_tokens": 40}}}),
    ];
    let chat = vec![
        delta(json!({"content": "Hello", "tool_calls": null})),
        delta(
            json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "r", "arguments": ""}}]}),
        ),
        delta(
            json!({"tool_calls": [{"index": 0, "function": {"name": "un", "arguments": r#"{"command""#}}]}),
        ),
        delta(
            json!({"tool_calls": [{"index": 0, "id": "c", "function": {"arguments": r#":"ls"}"#}}]}),
        ),
        json!({"choices": [], "usage": {"prompt_tokens": 30, "prompt_tokens_details": {"cached_tokens": 20}, "completion_tokens": 40}}),
    ];
    let gemini = vec![
        json!({"response": {"candidates": [{"content": {"parts": [{"text": "Hello"}]}}], "usageMetadata": {"promptTokenCount": 30}}}),
        json!({"response": {"candidates": [{"content": {"parts": [{"functionCall": {"id": "c", "name": "run", "args": {"command": "ls"}}}]},
            "finishReason": "STOP"}], "modelVersion": "gemini-2.5-flash", "usageMetadata":
            {"promptTokenCount": 30, "cachedContentTokenCount": 20, "candidatesTokenCount": 15, "thoughtsTokenCount": 25}}}),
    ];
    [
        (Api::Messages, messages, [10, 20, 30, 40]),
        (Api::Responses, responses, [10, 20, 30, 40]),
        (Api::ChatCompletions, chat, [10, 20, 0, 40]),
        (Api::Gemini, gemini, [10, 20, 0, 40]),
    ]
}

/// Gives the bytes that passed before the end too.
fn read(api: Api, edits: Edits, bytes: &[u8], size: usize) -> (Reply, Vec<RawCall>, String) {
    let mut reply = Reply::new(api, edits);
    let mut passed =
        Vec::from_iter(bytes.chunks(size).flat_map(|piece| reply.push(piece).unwrap()));
    passed.extend(reply.end().unwrap());
    let calls = reply.take_calls();
    (reply, calls, String::from_utf8(passed.concat()).unwrap())
}

#[test]
fn each_format_gives_its_tokens_and_calls_in_any_pieces_and_line_endings() {
    for (api, events, [input, cache_read, cache_write, output]) in samples() {
        let plain = stream(&events);
        let forms = [
            plain.replace('\n', "\r\n"),
            plain.replace('\n', "\r"),
            format!("\u{feff}{}", plain.trim_end()),
            plain,
        ];
        let array = (api == Api::Gemini).then(|| serde_json::to_string_pretty(&events).unwrap());
        for (text, size) in
            forms.iter().chain(&array).flat_map(|text| [1, 7, 1 << 20].map(|size| (text, size)))
        {
            let (reply, calls, _) = read(api, Edits::default(), text.as_bytes(), size);
            assert_eq!(
                reply.answer.usage(0).tokens,
                Tokens { input, cache_read, cache_write, output },
                "{api:?}"
            );
            let calls = Vec::from_iter(calls.iter().map(|it| (&*it.id, &*it.name, &it.arguments)));
            assert_eq!(calls, [("c", "run", &json!({"command": "ls"}))], "{api:?}");
            assert!(reply.answer.is_counted);
        }
    }
}

#[test]
fn a_held_answer_passes_its_text_at_once_and_loses_no_byte() {
    for (api, events, _) in samples() {
        let text = stream(&events);
        let (mut reply, calls, passed) = read(api, HOLDING, text.as_bytes(), 5);
        assert!(
            passed.contains("Hello") && !passed.contains("\"c\"") && calls.len() == 1,
            "{passed}"
        );
        assert_eq!(passed + str::from_utf8(&reply.release().concat()).unwrap(), text);
    }
}

#[test]
fn costs_follow_the_table_its_tiers_and_the_users_own() {
    let prices = Prices::with(&BTreeMap::new());
    // In billionths of a dollar, worked out by hand.
    let expected = [
        30_000 + 6_000 + 75_000 + 60_000 + 600_000,
        2 * (12_500 + 2_500 + 37_500 + 400_000),
        415_000,
        103_600,
    ];
    for ((api, events, _), expected) in samples().into_iter().zip(expected) {
        let answer = read(api, Edits::default(), stream(&events).as_bytes(), 99).0.answer;
        assert_eq!(
            prices.cost([&answer.model, ""], &[], &answer.usage(0)).unwrap().0,
            expected,
            "{api:?}"
        );
    }
    let mut usage = cerco_model::Usage::default();
    usage.tokens = Tokens { input: 1_000_000, output: 1_000_000, ..Tokens::default() };
    assert_eq!(
        prices.cost(["", "models/gemini-2.5-pro"], &[], &usage),
        Some(17.5.into()),
        "a long request"
    );
    assert!(
        prices.knows("anthropic/claude-sonnet-4.5", &[])
            && prices.knows("claude-opus-4-5@20251101", &[])
    );
    assert!(
        !prices.knows("gpt-5-ultra", &[])
            && !prices.knows("", &[])
            && !prices.knows("gpt-5", &["ultrafast".into()])
    );
    let own = serde_json::from_value(json!({"GPT-5": {"input": 0, "output": 2}})).unwrap();
    assert_eq!(Prices::with(&own).cost(["gpt-5", ""], &[], &usage), Some(2.0.into()));
}

#[test]
fn an_answer_that_is_cut_short_is_never_free() {
    for (api, events, _) in samples() {
        let answer =
            read(api, Edits::default(), stream(&events[..events.len() - 1]).as_bytes(), 9).0.answer;
        let tokens = answer.usage(4000).tokens;
        assert!(!answer.is_counted && tokens.given() > 0 && tokens.output > 0, "{api:?}");
    }
}

#[test]
fn an_endless_answer_is_relayed_or_refused() {
    let call = json!({"choices": [{"delta": {"tool_calls": [{"id": "c", "function": {"name": "a", "arguments": "{}"}}]}}]});
    let floods = [
        ("data: {\"a\": \"", "x".into()),
        ("data: ", "[".into()),
        ("", "{\"a\":1,".into()),
        ("", stream(&[call])),
    ];
    for (start, piece) in floods {
        let piece = piece.repeat((1 << 16) / piece.len());
        let pieces = |count| {
            [start].into_iter().chain(std::iter::repeat_n(&*piece, count)).map(str::as_bytes)
        };
        let mut relayed = Reply::new(Api::ChatCompletions, Edits::default());
        assert!(
            pieces(140).all(|piece| relayed.push(piece) == Ok(vec![])) && relayed.end().is_ok()
        );
        assert!(relayed.take_calls().len() <= 1024);
        let mut held = Reply::new(Api::ChatCompletions, HOLDING);
        assert!(pieces(140).any(|piece| held.push(piece).is_err()) || held.end().is_err());
    }
}

#[test]
fn fuzz_damaged_answers_panic_nothing() {
    let samples = samples();
    let odd =
        [json!(null), json!(7), json!("é"), json!([[]]), json!({}), json!(u64::MAX), json!(-1.5)];
    let (tools, prices) =
        (cerco_model::Tools::new("codex", vec![]), Prices::with(&BTreeMap::new()));
    rounds(2000, |random| {
        let (api, mut events, _) = random.choice(&samples).unwrap().clone();
        let place = random.usize(..events.len());
        let mut part = &mut events[place];
        while random.u8(..4) > 0
            && part.as_object().map(|it| it.len()).or(part.as_array().map(Vec::len)).unwrap_or(0)
                > 0
        {
            part = match part {
                Value::Object(members) => random.choice(members.values_mut()).unwrap(),
                other => &mut other[0],
            };
        }
        *part = random.choice(&odd).unwrap().clone();
        let mut bytes = stream(&events).into_bytes();
        for _ in 0..random.u8(..3) {
            let place = random.usize(..bytes.len());
            bytes[place] = pick(random, b"\"\\{}[]\n\r:\xff");
        }
        let mut reply =
            Reply::new(api, Edits { holds_calls: random.bool(), drops_usage: random.bool() });
        let _ =
            bytes.chunks(random.usize(1..200)).try_for_each(|piece| reply.push(piece).map(drop));
        let _ = reply.end();
        assert!(reply.take_calls().iter().all(|call| !tools.name(call).is_empty()));
        let notice = reply.replace("no".into());
        assert!(!notice.ending().is_empty() && notice.events().len() <= 6);
        assert!(prices.cost(["gpt-5", ""], &[], &reply.answer.usage(u64::MAX)).is_some());
    });
}
