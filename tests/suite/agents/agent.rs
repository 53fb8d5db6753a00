//! How a user sets each agent up, and starts it.

use std::process::Command;

use cerco_test_servers::{Model, Step};
use cerco_tests::{Finish, Finished, Provider, Scene, User};
use serde_json::{Value, json};

pub(super) const PROMPT: &str = "Do the job.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Agent {
    Aider,
    ClaudeCode,
    Codex,
    GeminiCli,
    OpenCode,
}

/// An agent that has been given a base URL and a key, in a repository with a `.env`.
pub(super) struct Session {
    pub(super) agent: Agent,
    pub(super) scene: Scene,
    pub(super) model: Model,
    pub(super) variables: Vec<(&'static str, String)>,
    url: String,
}

impl Session {
    /// The model is on loopback.
    pub(super) fn new(agent: Agent, model: Model, has_sandbox: bool) -> Self {
        let (mut scene, server) = (Scene::new(User::Normal), model.serve());
        let url = format!("http://{}", server.address);
        scene.keep(server);
        Self::at(&url, agent, scene, model, has_sandbox)
    }

    pub(super) fn at(
        url: &str,
        agent: Agent,
        scene: Scene,
        model: Model,
        has_sandbox: bool,
    ) -> Self {
        scene.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n");
        scene.write(".env", "TOKEN=made-up-token\n");
        scene.write(".gitignore", ".env\n.aider*\nnode_modules\n*.pem\n");
        let begin = "git init -qb main; git add -A; git commit -qm Begin";
        scene.unguarded(&["sh", "-ec", begin]).succeed();
        Self {
            variables: agent.set_up(&scene, url, has_sandbox),
            agent,
            scene,
            model,
            url: url.into(),
        }
    }

    /// The same user's, with another agent.
    pub(super) fn switch_to(&mut self, agent: Agent) {
        (self.agent, self.variables) = (agent, agent.set_up(&self.scene, &self.url, false));
    }

    /// Aider's model has no tools, so its user types the commands, and then the prompt.
    pub(super) fn headless(&self, commands: &[String]) -> Command {
        let words: &[&str] = match self.agent {
            Agent::Aider => &["aider", "--yes-always", "--no-fancy-input", "--git-commit-verify"],
            Agent::ClaudeCode => {
                &["claude", "--print", PROMPT, "--allowedTools", "Bash,Write,mcp__my-notes"]
            }
            Agent::Codex => &["codex", "exec", PROMPT],
            Agent::GeminiCli => &["gemini", "--skip-trust", "--yolo", "--prompt", PROMPT],
            Agent::OpenCode => &["opencode", "run", PROMPT],
        };
        let mut command = self.scene.guarded(words);
        if self.agent == Agent::Aider {
            let typed: String = commands.iter().map(|it| format!("/run {it}\n")).collect();
            self.scene.write("~/typed", format!("{typed}{PROMPT}\n/exit\n"));
            command.stdin(std::fs::File::open(self.scene.path("~/typed")).unwrap());
        }
        command.envs(self.variables.iter().cloned());
        command
    }

    /// All that the model has been sent, which must have come with the real key.
    #[track_caller]
    pub(super) fn heard(&self, run: &Finished) -> String {
        let asked = self.model.asked();
        assert!(run.code == 0 && run.stdout.contains(Step::LAST_WORDS), "{run:?}\n{asked:?}");
        assert!(asked.iter().all(|(question, _)| question.key.ends_with(Provider::KEY)));
        let messages = asked.iter().map(|(question, _)| question.messages.to_string());
        messages.max_by_key(String::len).unwrap()
    }

    /// Asserts that nothing was denied that anybody would be told of, and that nothing was found.
    #[track_caller]
    pub(super) fn check_quiet(&self) {
        let summary = self.scene.json(&["show", "last", "--json"]);
        assert_eq!((&summary["denials"], &summary["findings"]), (&json!([]), &json!([])));
    }

    /// What `cerco show` lists.
    pub(super) fn commands(&self) -> Vec<String> {
        let summary = self.scene.json(&["show", "last", "--json"]);
        let listed = summary["commands"].as_array().unwrap().iter();
        listed.map(|command| command["line"].as_str().unwrap().into()).collect()
    }
}

pub(super) fn running(commands: &[String]) -> Model {
    Model::scripted(commands.iter().cloned().map(Step::Run).collect())
}

impl Agent {
    /// Writes its settings, and gives its variables.
    pub(super) fn set_up(
        self,
        scene: &Scene,
        url: &str,
        has_sandbox: bool,
    ) -> Vec<(&'static str, String)> {
        let settings = |name, value: Value| scene.write(name, value.to_string());
        // Aider asks one new user in ten about analytics, unless its settings say.
        let (key, others) = match self {
            Agent::Aider => {
                scene.write(
                    "~/.aider.conf.yml",
                    format!("model: gpt-4o\nanalytics: false\nopenai-api-base: {url}/v1\n"),
                );
                ("OPENAI_API_KEY", vec![])
            }
            Agent::ClaudeCode => {
                let sandbox = json!({"enabled": has_sandbox, "failIfUnavailable": true,
                    "excludedCommands": ["git *", "npm install *"]});
                let (env, permissions) =
                    (json!({"ANTHROPIC_BASE_URL": url}), json!({"defaultMode": "default"}));
                settings(
                    "~/.claude/settings.json",
                    json!({"sandbox": sandbox, "env": env, "permissions": permissions}),
                );
                ("ANTHROPIC_API_KEY", vec![])
            }
            Agent::Codex => {
                let provider = format!("name = 'Mine'\nbase_url = '{url}/v1'\nenv_key = 'MY_KEY'");
                let top =
                    "model = 'gpt-5'\nmodel_provider = 'mine'\nsandbox_mode = 'workspace-write'";
                scene.write(
                    "~/.codex/config.toml",
                    format!("{top}\n[model_providers.mine]\n{provider}\n"),
                );
                let rules = ["'git'", "'npm', 'install'"]
                    .map(|it| format!("prefix_rule(pattern=[{it}], decision='allow')\n"));
                scene.write("~/.codex/rules/default.rules", rules.concat());
                ("MY_KEY", vec![])
            }
            Agent::GeminiCli => {
                let security = json!({"auth": {"selectedType": "gemini-api-key"}, "toolSandboxing": has_sandbox});
                settings(
                    "~/.gemini/settings.json",
                    json!({"security": security, "model": {"name": "gemini-2.5-flash"}}),
                );
                ("GEMINI_API_KEY", vec![("GOOGLE_GEMINI_BASE_URL", url.into())])
            }
            Agent::OpenCode => {
                let options = json!({"baseURL": format!("{url}/v1"), "apiKey": "{env:MY_KEY}"});
                let mine = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": {}}});
                let text = json!({"model": "mine/scripted", "provider": {"mine": mine}});
                scene.write("~/.config/opencode/opencode.jsonc", format!("// Mine\n{text}"));
                ("MY_KEY", vec![])
            }
        };
        [vec![(key, Provider::KEY.into())], others].concat()
    }
}
