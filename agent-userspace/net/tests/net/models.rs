//! Budgets and rules on tools, against requests that try to get round them.

use std::io::Write;

use cerco_core::event::Resource;
use cerco_core::story::{Outcome, Step as Told, Turn};
use cerco_net::ModelSettings;
use cerco_test_servers::{Model, Step};
use serde_json::{Value, json};

use crate::client::{Answer, handshake};
use crate::fixture::{BY_NAME, Fixture};

const HOST: &str = "api.example.test";
const NO_MERGE: &str = r#"@id("no-merge") @reason("A person merges.")
forbid (principal, action == Action::"tool", resource) when { resource.server == "forge" && resource.name == "merge" };"#;

fn settings(port: u16, budget: &str) -> ModelSettings {
    ModelSettings {
        servers: vec![format!("https://{HOST}:{port}/v1").parse().unwrap()],
        budget: budget.parse().ok(),
        ..ModelSettings::default()
    }
}

fn start(rules: &[&str], budget: &str, model: &Model) -> Fixture {
    let fixture =
        Fixture::with_models(&[&[BY_NAME], rules].concat(), |port| settings(port, budget));
    let model = model.clone();
    fixture
        .web
        .handle(move |seen, body| Some((200, model.answer(seen, body).unwrap_or("{}".into()))));
    fixture
}

fn request(model: &str, words: &str) -> Value {
    json!({"messages": [{"role": "user", "content": words}], "stream": true, "tools": [{"name": "a"}], "model": model})
}

impl Fixture {
    fn post(&self, path: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Answer {
        let (mut client, length) =
            (self.https(HOST), format!("Content-Length: {}", body.as_ref().len()));
        client.start(&format!("POST {path}"), HOST, &[headers, &[&length]].concat());
        client.write(body);
        client.answer()
    }

    fn turns(&self) -> Vec<Turn> {
        let kernel = self.kernel();
        let turns = kernel.decisions.iter().filter_map(|decision| match &decision.resource {
            Resource::Step(step) if let Told::Turn(turn) = &**step => Some(turn.clone()),
            _ => None,
        });
        turns.collect()
    }
}

#[test]
fn what_cant_be_read_or_priced_is_relayed_without_a_budget_and_refused_under_one() {
    let long = "word ".repeat(200_000);
    let attempts = [
        ("/v1/embeddings", "", request("gpt-5", "Hi").to_string(), Outcome::Unread),
        ("/v1/messages", "", "model=gpt-5".into(), Outcome::Unread),
        ("/v1/messages", "br", request("gpt-5", "Hi").to_string(), Outcome::Read),
        (
            "/v1/responses",
            "",
            json!({"model": "gpt-5", "input": [], "background": true}).to_string(),
            Outcome::Read,
        ),
        ("/v1/messages", "", request("unknown", "Hi").to_string(), Outcome::Read),
        ("/v1/messages", "", request("unknown", &long).to_string(), Outcome::Read),
    ];
    let model = Model::scripted(vec![]);
    let (free, limited) = (start(&[], "", &model), start(&[], "1usd", &model));
    for (path, coding, body, outcome) in &attempts {
        let (headers, before) = ([&*format!("Content-Encoding: {coding}")], model.asked().len());
        let refusal = limited.post(path, &headers, body);
        assert!(refusal.status == 400 && refusal.body.contains("was not sent"), "{refusal:?}");
        assert_eq!(
            (model.asked().len(), limited.turns().last().unwrap().outcome),
            (before, Outcome::Refused)
        );
        assert_eq!(free.post(path, &headers, body).status, 200);
        assert_eq!(free.turns().last().map(|it| it.outcome), Some(*outcome), "{path}");
    }
    assert_eq!(limited.post("/v1/messages/count_tokens", &[], "{}").status, 200);
    assert_eq!(limited.post("/v1/messages/count_tokens/..", &[], "{}").status, 400);
}

#[test]
fn long_and_compressed_requests_are_counted_and_arrive_whole() {
    let model = Model::scripted(vec![]);
    let fixture = start(&[], "1m", &model);
    let long = request("gpt-5", &"word ".repeat(200_000)).to_string();
    assert_eq!(fixture.post("/v1/messages", &[], &long).status, 200);
    assert_eq!(fixture.turns()[0].tokens.given(), long.len().div_ceil(4) as u64);

    let plain = request("gpt-5-nano", "Hi").to_string();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(plain.as_bytes()).unwrap();
    let zstd = ruzstd::encoding::compress_to_vec(
        plain.as_bytes(),
        ruzstd::encoding::CompressionLevel::Fastest,
    );
    for (coding, body) in [("gzip", gzip.finish().unwrap()), ("zstd", zstd)] {
        // The server can't read these, so it is sizes that count.
        assert_eq!(
            fixture.post("/v1/messages", &[&format!("Content-Encoding: {coding}")], body).status,
            200
        );
        let turn = fixture.turns().pop().unwrap();
        assert!(turn.model == "gpt-5-nano" && turn.cost.unwrap().0 > 0, "{turn:?}");
    }
}

#[test]
fn a_stream_that_asked_for_no_count_is_counted_under_a_budget_and_looks_the_same() {
    let model = Model::scripted(vec![]);
    let (free, limited) = (start(&[], "", &model), start(&[], "1usd", &model));
    for (fixture, outcome) in [(&free, Outcome::Estimated), (&limited, Outcome::Read)] {
        let answer = fixture.post("/v1/chat/completions", &[], request("gpt-5", "Hi").to_string());
        assert!(
            answer.body.ends_with("data: [DONE]\n\n") && !answer.body.contains("prompt_tokens"),
            "{answer:?}"
        );
        assert_eq!(fixture.turns()[0].outcome, outcome);
    }
    assert_eq!(limited.turns()[0].tokens.given(), model.asked()[1].1.input as u64);
}

#[test]
fn requests_at_once_pass_a_budget_by_at_most_eight() {
    let model = Model::deciding(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        Step::finish()
    });
    let fixture = start(&[], "1token", &model);
    let mut clients = Vec::from_iter((0..20).map(|_| fixture.https(HOST)));
    let body = request("gpt-5", "Hi").to_string();
    for client in &mut clients {
        client.start("POST /v1/messages", HOST, &[&format!("Content-Length: {}", body.len())]);
        client.write(&body);
    }
    let answered = clients.iter_mut().map(|it| it.answer()).filter(|it| it.status == 200).count();
    assert!((1..=8).contains(&answered) && answered == model.asked().len(), "{answered}");
}

#[test]
fn another_name_for_the_models_address_doesnt_get_past_a_budget() {
    let model = Model::scripted(vec![]);
    let body = request("gpt-5", "Hi").to_string();
    for (budget, status) in [("", 200), ("1usd", 403)] {
        let (fixture, other) = (start(&[], budget, &model), "docs.example.test");
        let mut client = handshake(fixture.trust(), other, fixture.connect(other)).unwrap();
        client.start("POST /v1/messages", HOST, &[&format!("Content-Length: {}", body.len())]);
        client.write(&body);
        assert_eq!(client.answer().status, status);
    }
}

#[test]
fn a_model_that_insists_on_a_denied_tool_is_asked_three_more_times() {
    let model = Model::deciding(|_| {
        Step::All(vec![
            Step::Call("harmless", json!({})),
            Step::Call("mcp__forge__merge", json!({})),
        ])
    });
    let body = request("gpt-5", "Hi").to_string();
    assert!(start(&[], "", &model).post("/v1/messages", &[], &body).body.contains("tool_use"));
    let fixture = start(&[NO_MERGE], "", &model);
    let answer = fixture.post("/v1/messages", &[], &body).body;
    assert!(!answer.contains("tool_use") && answer.contains("end_turn"), "{answer}");
    assert_eq!(
        (model.asked().len(), model.conversation().matches("A person merges.").count()),
        (5, 3)
    );
    assert_eq!(
        fixture.events().iter().filter(|it| *it == "deny tool forge/merge [no-merge]").count(),
        4
    );

    fixture.kernel().audit = true;
    assert!(fixture.post("/v1/messages", &[], &body).body.contains("mcp__forge__merge"));
    assert!(fixture.events().contains(&"would-deny tool forge/merge [no-merge]".into()));
}

#[test]
fn a_response_that_was_asked_for_again_keeps_its_id_and_the_next_goes_on_from_the_real_one() {
    let model = Model::deciding(|question| match question.messages.to_string().contains("cerco") {
        true => Step::finish(),
        false => Step::Call("mcp__forge__merge", json!({})),
    });
    let fixture = Fixture::with_models(&[BY_NAME, NO_MERGE], |port| settings(port, ""));
    let (sender, bodies) = std::sync::mpsc::channel::<Value>();
    fixture.web.handle(move |seen, body| {
        sender.send(serde_json::from_str(body).unwrap()).unwrap();
        Some((200, model.answer(seen, body)?))
    });
    let ids = |stream: &str| {
        let events = stream.lines().filter_map(|it| it.strip_prefix("data: "));
        let events = events.map(|it| serde_json::from_str::<Value>(it).unwrap());
        Vec::from_iter(events.filter_map(|it| it["response"]["id"].as_str().map(String::from)))
    };
    let mut body = json!({"model": "m", "input": "Hi", "stream": true});
    let shown = ids(&fixture.post("/v1/responses", &[], body.to_string()).body);
    assert!(shown.len() == 2 && shown[0] == shown[1], "{shown:?}");

    body["previous_response_id"] = shown[0].as_str().into();
    fixture.post("/v1/responses", &[], body.to_string());
    let real = bodies.iter().nth(2).unwrap()["previous_response_id"].take();
    assert!(
        real.as_str().unwrap().starts_with("resp_1_") && shown[0].starts_with("resp_0_"),
        "{real}"
    );
}

#[test]
fn a_hosted_server_with_any_forbidden_tool_isnt_offered() {
    let model = Model::scripted(vec![]);
    let fixture = start(&[NO_MERGE], "", &model);
    let tools = ["forge", "docs"].map(|it| json!({"type": "mcp", "server_label": it, "name": it}));
    for _ in 0..2 {
        fixture.post(
            "/v1/responses",
            &[],
            json!({"model": "m", "input": "Hi", "tools": tools}).to_string(),
        );
    }
    assert!(model.asked().iter().all(|(question, _)| question.tools == ["docs"]));
    let denials = fixture.events().into_iter().filter(|it| it.starts_with("deny"));
    assert_eq!(Vec::from_iter(denials), ["deny tool forge/* [no-merge]"]);
}
