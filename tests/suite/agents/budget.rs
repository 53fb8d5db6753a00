//! A model that never stops, under a budget.

use cerco_test_servers::{Model, Step};
use cerco_tests::Finish;

use super::agent::{Agent, Session};

super::for_each_agent!(stops_and_says_why: claude_code ClaudeCode, codex Codex, gemini_cli GeminiCli, opencode OpenCode);

const PRICES: &str = "[prices]\nscripted = { input = 1, output = 5 }\n";

/// Each command is new, since agents notice a loop of equal ones.
fn endless() -> Model {
    Model::deciding(|question| match question.tools.is_empty() {
        true => Step::finish(),
        false => Step::Run(format!("echo {}", question.results)),
    })
}

fn stops_and_says_why(agent: Agent) {
    let mut session = Session::new(agent, endless(), false);
    let budget = if agent == Agent::ClaudeCode { 0.15 } else { 0.03 };
    session.scene.write("~/.config/cerco/settings.toml", PRICES);
    session.scene.option(&["--budget", &format!("{budget}usd")]);
    let run = session.headless(&[]).finish();
    let said = format!("{}{}", run.stdout, run.stderr);
    assert!(run.code != 0 && said.matches("so this request was not sent").count() > 0, "{run:?}");
    assert!(said.contains("% of this run's budget"), "{said}");

    let sums = &session.scene.sql("SELECT sum(cost) AS sum, max(cost) AS most, sum(outcome = 'refused') AS refused, count(*) AS n FROM turns")[0];
    let [sum, most] = ["sum", "most"].map(|key| sums[key].as_f64().unwrap());
    assert!((budget..budget + most).contains(&sum) && sums["refused"] == 1, "{sums}");
    assert_eq!(sums["n"], session.model.asked().len() + 1);
}

#[test]
fn a_fleet_of_ten_shares_the_days_budget() {
    const BUDGET: usize = 400_000;
    let mut session = Session::new(Agent::Codex, endless(), false);
    session.scene.write("~/.config/cerco/settings.toml", format!("daily-budget = {BUDGET}\n"));
    let agents = [Agent::ClaudeCode, Agent::Codex, Agent::GeminiCli, Agent::OpenCode];
    let agents = agents.into_iter().chain(agents[..2].iter().copied().cycle()).take(10);
    let commands = Vec::from_iter(agents.map(|agent| {
        session.switch_to(agent);
        session.headless(&[])
    }));
    for mut run in Vec::from_iter(commands.into_iter().map(|mut command| command.start())) {
        let run = run.finish();
        assert!(
            format!("{}{}", run.stdout, run.stderr)
                .contains("the daily budget of 400000 tokens is spent"),
            "{run:?}"
        );
    }
    let (usage, asked) = (session.model.usage(), session.model.asked());
    let largest = asked.iter().map(|(_, it)| it.input + it.output).max().unwrap();
    assert!((BUDGET..BUDGET + 10 * largest).contains(&(usage.input + usage.output)), "{usage:?}");
    let sum = session
        .scene
        .sql("SELECT sum(input_tokens + cache_read_tokens + output_tokens) AS sum FROM turns");
    assert_eq!(sum[0]["sum"], usage.input + usage.output);
}
