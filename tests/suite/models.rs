//! The story and the budget of a program that cerco doesn't know, with a model on loopback.

use std::process::Command;

use cerco_test_servers::{Model, Step};
use cerco_tests::{Finish, Scene, User};
use serde_json::json;

/// It has `agent.py`, and a model that takes `steps`.
pub(crate) struct Stage {
    pub(crate) scene: Scene,
    pub(crate) model: Model,
    url: String,
}

impl Stage {
    pub(crate) fn new(model: Model) -> Self {
        let (mut scene, server) = (Scene::new(User::Normal), model.serve());
        let url = format!("http://{}", server.address);
        scene.option(&["--allow-host", &server.address.to_string()]);
        scene.keep(server);
        scene.write("agent.py", include_str!("agent.py"));
        scene.write(".env", "TOKEN=made-up-token\n");
        Self { scene, model, url }
    }

    pub(crate) fn agent(&self, prompts: &[&str]) -> Command {
        let mut command = self.scene.guarded(&[&["python3", "-S", "agent.py"], prompts].concat());
        command.env("ANTHROPIC_BASE_URL", &self.url);
        command
    }
}

#[test]
fn each_prompt_has_its_calls_and_its_checkpoint_until_the_budget_is_spent() {
    let mut stage = Stage::new(Model::deciding(|question| {
        let run = |command: &str| Step::Run(command.into());
        match (question.messages.as_array().unwrap().len(), question.results) {
            (1, _) => Step::All(vec![run("echo one >notes"), run("cat .env")]),
            (3, _) => Step::finish(),
            (_, results) => run(&format!("echo {results} >>notes")),
        }
    }));
    stage.scene.option(&["--budget", "1200tokens"]);
    let run = stage.agent(&["Take notes.", "Go on for ever."]).finish();
    run.exited(1)
        .said("of this run's budget of 1200 tokens is spent")
        .said("so this request was not sent");
    let (scene, usage, last) =
        (&stage.scene, stage.model.usage(), stage.model.asked().pop().unwrap().1);
    assert!(
        (1200..1200 + last.input + last.output).contains(&(usage.input + usage.output)),
        "{usage:?}"
    );
    let sums = "SELECT sum(input_tokens) AS fresh, sum(cache_read_tokens) AS cached, sum(output_tokens) AS output FROM turns";
    assert_eq!(
        scene.sql(sums),
        [
            json!({"fresh": usage.input - usage.cached, "cached": usage.cached, "output": usage.output})
        ]
    );

    let behind =
        "SELECT arguments ->> 'command' AS command, text FROM events JOIN calls USING (run, call)
        JOIN prompts USING (run, prompt) WHERE decision = 'deny' AND resource LIKE '%/.env'";
    assert_eq!(scene.sql(behind), [json!({"command": "cat .env", "text": "Take notes."})]);
    let shown = scene.cerco(&["show", "last"]).succeed();
    assert!(shown.contains("1 Bash  echo one >notes\n          created ./notes"), "{shown}");
    scene.cerco(&["undo", "--to", "prompt-2"]).succeed();
    assert_eq!(scene.read("notes"), "one\n");
}
