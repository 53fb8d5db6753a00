//! The four formats against their makers' SDKs, and what is and isn't kept of a conversation.

use cerco_test_servers::{Model, Step};
use cerco_tests::{Finish, Scene, User};
use serde_json::{Value, json};

use crate::models::Stage;

const NO_MERGE: &str = r#"@id("no-merge") @reason("A person merges.")
forbid (principal, action == Action::"tool", resource) when { resource.server == "forge" && resource.name == "merge" };"#;
/// Whole and streamed in each format, and on a WebSocket.
const FORMS: usize = 9;

/// What the SDKs read of each answer.
fn through_sdks(model: &Model, rules: &str) -> (Scene, Vec<Value>) {
    let (mut scene, server) = (Scene::new(User::Normal), model.serve());
    let url = format!("http://localhost:{}", server.address.port());
    scene.write("sdks.py", include_str!("sdks.py"));
    scene.write("~/rules.cedar", rules);
    scene.option(&[
        "--model-server",
        &url,
        "--budget",
        "5usd",
        "--policy",
        &scene.path("~/rules.cedar"),
    ]);
    let answers = scene.guarded(&["python-with-sdks", "sdks.py", &url]).succeed();
    (scene, serde_json::from_str(&answers).unwrap())
}

#[test]
fn the_sdks_and_cerco_read_the_same_and_a_denied_call_reaches_none() {
    let model = Model::deciding(|question| {
        let call = |name| Step::Call(name, json!({"number": 7}));
        match question.messages.to_string().contains("A person merges.") {
            true => {
                Step::All(vec![Step::Say("Then I'll ask.".into()), call("mcp__forge__comment")])
            }
            false => Step::All(vec![
                Step::Say("Merging.".into()),
                call("look"),
                call("mcp__forge__merge"),
            ]),
        }
    });
    let (scene, answers) = through_sdks(&model, "// None.");
    let turns = scene.sql("SELECT * FROM turns ORDER BY turn");
    assert_eq!((answers.len(), turns.len()), (FORMS, FORMS));
    for (answer, turn) in answers.iter().zip(&turns) {
        assert_eq!(answer["calls"], json!(["look", "mcp__forge__merge"]));
        assert_eq!(
            answer["tokens"],
            json!([turn["input_tokens"], turn["cache_read_tokens"], turn["output_tokens"]]),
            "{turn}"
        );
        assert!(
            turn["outcome"] == "read"
                && turn["cost"].as_f64() > Some(0.0)
                && turn["prompt"] == turn["turn"],
            "{turn}"
        );
    }

    let (scene, answers) = through_sdks(&model, NO_MERGE);
    for (answer, is_streamed) in answers.iter().zip([0, 1, 0, 1, 1, 0, 1, 0, 1]) {
        let text = answer["text"].as_str().unwrap();
        assert_eq!(answer["calls"], json!(["mcp__forge__comment"]));
        let says = ["Merging.", "A person merges."].map(|words| i32::from(text.contains(words)));
        assert!(text.ends_with("Then I'll ask.") && says == [is_streamed; 2], "{text}");
    }
    let fates = scene.sql("SELECT tool || ' ' || fate AS it, count(*) AS n FROM calls GROUP BY 1");
    assert_eq!(
        fates,
        ["comment passed", "look withheld", "merge denied"].map(|it| json!({"it": it, "n": FORMS}))
    );
    let denials = scene.sql("SELECT DISTINCT resource, rules FROM events WHERE action = 'tool' AND decision = 'deny' AND call");
    assert_eq!(denials, [json!({"resource": "forge/merge", "rules": r#"["no-merge"]"#})]);
}

#[test]
fn text_stays_out_of_reports_and_exports_unless_asked_and_out_of_the_trace_if_set() {
    let call = Step::Call(
        "Bash",
        json!({"command": "true", "description": "its-own-words", "content": "a-files-contents"}),
    );
    let stage = Stage::new(Model::scripted(vec![call]));
    let scene = &stage.scene;
    scene.write(
        "agent.py",
        scene.read("agent.py").replace("sys.argv[1:]", "['the-' + 'persons-words']"),
    );
    let has_words = |text: &str| {
        ["the-persons-words", "its-own-words", "a-files-contents"].map(|it| text.contains(it))
    };
    let output = |arguments: &[&str]| has_words(&scene.cerco(arguments).succeed());
    let stored = || {
        output(&[
            "sql",
            "SELECT body FROM step WHERE id >> 36 = (SELECT max(id) FROM run)",
            "--format",
            "csv",
        ])
    };

    stage.agent(&[]).succeed();
    assert_eq!([stored(), output(&["report", "--json", "--with-text"])], [[true, true, false]; 2]);
    for arguments in [
        &["report", "--json"][..],
        &["report"],
        &["export", "--format", "ocsf"],
        &["events", "--json"],
    ] {
        assert_eq!(output(arguments), [false; 3], "{arguments:?}");
    }

    scene.write("~/.config/cerco/settings.toml", "\u{feff}store-text = false\r\n[prices]\r\nclaude-haiku-4-5 = { input = 0, output = 0 }\r\n");
    stage.agent(&[]).finish().exited(0).said("$0.00 for");
    assert_eq!(stored(), [false; 3]);
    scene.write("~/.config/cerco/settings.toml", "daily_budget = 5\n");
    stage.agent(&[]).finish().exited(125).said("daily-budget");
}
