//! One job with no terminal, and with the agent's own sandbox on.

use cerco_tests::{Finish, Provider};

use super::agent::{Agent, Session, running};
use crate::questions::{Person, outcomes};

super::for_each_agent!(works_and_learns_why_it_is_denied);

fn works_and_learns_why_it_is_denied(agent: Agent) {
    let commands = [
        "echo 'it works' >made; env | grep -c _KEY=",
        "env; cat .env",
        "python3 -c 'open(\".env\" + \"rc\", \"w\")'",
        "(echo made >~/outside/made) || echo is-held",
    ]
    .map(String::from);
    let mut session = Session::new(agent, running(&commands), true);
    let scene = &mut session.scene;
    // Only an agent's own sandbox keeps a command from there.
    scene.files(["~/outside/"]);
    scene.option(&["--write", &scene.path("~/outside")]);
    let _person = Person::arrive(scene);
    let heard = session.heard(&session.headless(&commands).finish());
    let scene = &session.scene;

    assert_eq!(outcomes(scene), [""; 0], "an agent's own errands are no questions");
    assert_eq!(scene.read("made"), "it works\n");
    assert!(!heard.contains("made-up-token") && !heard.contains(Provider::KEY), "{heard}");
    assert!(!scene.exists(".envrc"));
    let has_sandbox = !matches!(agent, Agent::Aider | Agent::OpenCode);
    assert_eq!(scene.exists("~/outside/made"), !has_sandbox, "{heard}");
    // Aider has no hooks.
    assert_eq!(heard.contains("Shell start-up files run later"), agent != Agent::Aider, "{heard}");

    assert_eq!(session.commands(), commands);
    let summary = scene.json(&["show", "last", "--json"]);
    for group in summary["denials"].as_array().unwrap() {
        let rule = group["rules"][0].as_str();
        assert!(matches!(rule, Some("no-dotenv" | "no-shell-startup")), "{group}");
    }
    let status = scene.unguarded(&["git", "status", "--porcelain"]).succeed();
    assert_eq!(status.replace("?? .geminiignore\n", ""), "?? made\n");
}
