//! Which of a request's words are the person's, and what it goes on from.

use cerco_core::story::{Call, Thread};
use cerco_model::{Api, Conversations, Placed, RawCall, Request, RequestReader};
use serde_json::{Value, json};

fn read(api: Api, body: &str) -> Result<Request, &'static str> {
    let mut reader = RequestReader::new(api);
    body.as_bytes().chunks(1000).for_each(|piece| reader.push(piece));
    reader.finish("")
}

fn place(all: &mut Conversations, messages: Value) -> Placed {
    let body = json!({"messages": messages, "tools": [{}], "model": "m"});
    all.place(1, &read(Api::Messages, &body.to_string()).unwrap())
}

fn user(parts: &[&str]) -> Value {
    let part = |text: &&str| match text.strip_prefix("result:") {
        Some(id) => json!({"type": "tool_result", "tool_use_id": id, "content": "output"}),
        None => json!({"type": "text", "text": text}),
    };
    json!({"role": "user", "content": Value::from_iter(parts.iter().map(part))})
}

fn call(all: &mut Conversations, thread: Thread, id: &str, arguments: Value) -> u64 {
    let (mut call, mut raw) =
        (Call { id: id.into(), thread, ..Call::default() }, RawCall::default());
    (raw.name, raw.arguments) = ("tool".into(), arguments);
    all.add_call(&mut call, &raw);
    all.note_answer(thread);
    call.number
}

#[test]
fn only_what_the_person_typed_is_a_prompt() {
    let reminder = format!("<system-reminder>{}</system-reminder>", "a file ".repeat(5000));
    let (earlier, model) = (user(&["Earlier"]), json!({"role": "assistant", "content": "Yes"}));
    for (messages, expected) in [
        (
            json!([user(&[&reminder, "Fix it", "the file that it named"]), {"role": "system", "content": "Today"}]),
            Some("Fix it"),
        ),
        (
            json!([earlier, model, user(&["<a_note>x</a_note>\n<div> is broken"])]),
            Some("<div> is broken"),
        ),
        (json!([earlier, model, user(&["result:a", "A skill's text"])]), None),
        (
            json!([earlier, model, user(&["result:a", "[Request interrupted by user]", "Stop"])]),
            Some("Stop"),
        ),
        (json!([earlier, model, user(&["<task-notification>Done</task-notification>"])]), None),
        (json!([user(&["This session is being continued from another"])]), None),
        (json!([earlier, model]), None),
    ] {
        let prompt = place(&mut Conversations::new("claude-code"), messages).prompt;
        assert_eq!(prompt.and_then(|it| it.text).as_deref(), expected);
    }
    let aside =
        read(Api::Messages, &json!({"messages": [user(&["A page to sum up"])]}).to_string())
            .unwrap();
    assert!(Conversations::new("claude-code").place(1, &aside).prompt.is_none());
    assert!(Conversations::new("a-script").place(1, &aside).prompt.is_some());
}

#[test]
fn retries_and_subagents_are_no_new_prompts() {
    let all = &mut Conversations::new("claude-code");
    let [first, retry] = [(); 2].map(|()| place(all, json!([user(&["Go"])])));
    assert_eq!((first.thread, retry.prompt), (retry.thread, None));
    let task = call(all, first.thread, "task", json!({"prompt": "Look around"}));
    let below = place(all, json!([user(&["<system-reminder>x</system-reminder>", "Look around"])]));
    assert_eq!(
        (below.thread, below.prompt),
        (Thread { prompt: Some(1), parent: Some(task) }, None)
    );
    let inner = call(all, below.thread, "inner", json!({}));

    let second = place(all, json!([user(&["Go"])]));
    assert_eq!(
        second.thread,
        Thread { prompt: Some(2), parent: None },
        "the same words after an answer"
    );
    let resumed = place(all, json!([{"role": "assistant"}, user(&["result:inner"])]));
    assert_eq!((resumed.thread, resumed.ended), (below.thread, vec![inner]));
}

#[test]
fn a_call_with_no_id_is_known_by_its_arguments() {
    let all = &mut Conversations::new("gemini-cli");
    let threads = [1, 2].map(|prompt| Thread { prompt: Some(prompt), parent: None });
    let numbers = [("a", threads[0]), ("b", threads[1])]
        .map(|(path, thread)| call(all, thread, "", json!({"path": path})));
    let contents = json!([{"role": "model", "parts": [{"functionCall": {"id": "made-up", "name": "tool", "args": {"path": "a"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "tool"}}]}]);
    let request = read(
        Api::Gemini,
        &json!({"model": "m", "request": {"contents": contents, "tools": [{}]}}).to_string(),
    )
    .unwrap();
    let placed = all.place(1, &request);
    assert_eq!((&*request.model, placed.thread, placed.ended), ("m", threads[0], vec![numbers[0]]));
}

#[test]
fn a_request_that_a_server_could_read_another_way_is_unreadable() {
    assert_eq!(
        read(Api::Responses, r#" {"input": "Hi", "mod\u0065l": "m", "tools": null} "#)
            .unwrap()
            .model,
        "m"
    );
    for body in [
        r#"{"model": "a", "model": "b"}"#,
        r#"{"model": "a"} {"model": "b"}"#,
        r#"{"model": "a""#,
        r#"["a"]"#,
        "",
    ] {
        assert!(read(Api::Responses, body).is_err(), "{body}");
    }
}
