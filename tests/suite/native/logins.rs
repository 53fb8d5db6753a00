//! API keys, OAuth tokens and registry tokens, which the proxy supplies with no flag.

use std::process::Command;

use cerco_tests::{Finish, Provider, Scene, User, eventually};
use serde_json::{Value, json};

/// Each agent's login, as the agent itself keeps and refreshes it.
struct Agent {
    name: &'static str,
    file: &'static str,
    /// The same file, in a run.
    own_file: &'static str,
    login: fn(&str, &str) -> Value,
    /// curl's arguments for a refresh with `$refresh`.
    refresh: &'static str,
    model: &'static str,
}

const AGENTS: [Agent; 3] = [
    Agent {
        name: "claude",
        file: "~/.claude/.credentials.json",
        own_file: "$CLAUDE_CONFIG_DIR/.credentials.json",
        login: |access, refresh| {
            let other = json!({"server": {"accessToken": "made-up-token-of-a-server"}});
            json!({"claudeAiOauth": {"accessToken": access, "refreshToken": refresh, "expiresAt": 1}, "mcpOAuth": other})
        },
        refresh: r#"--json "{\"grant_type\":\"refresh_token\",\"refresh_token\":\"$refresh\"}" https://platform.claude.com/v1/oauth/token"#,
        model: "api.anthropic.com",
    },
    Agent {
        name: "codex",
        file: "~/.codex/auth.json",
        own_file: "$CODEX_HOME/auth.json",
        login: |access, refresh| {
            let tokens = json!({"id_token": "eyJh.eyJj.made-up", "access_token": access, "refresh_token": refresh});
            json!({"OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"})
        },
        refresh: r#"--json "{\"grant_type\":\"refresh_token\",\"refresh_token\":\"$refresh\"}" https://auth.openai.com/oauth/token"#,
        model: "chatgpt.com",
    },
    Agent {
        name: "gemini",
        file: "~/.gemini/oauth_creds.json",
        own_file: "$GEMINI_CLI_HOME/.gemini/oauth_creds.json",
        login: |access, refresh| json!({"access_token": access, "refresh_token": refresh, "expiry_date": 1}),
        refresh: r#"--http1.1 --data "refresh_token=$refresh&grant_type=refresh_token" https://oauth2.googleapis.com/token"#,
        model: "cloudcode-pa.googleapis.com",
    },
];

fn signed_in(agent: &Agent) -> (Scene, Provider) {
    let mut scene = Scene::new(User::Normal);
    let provider = Provider::start(&mut scene, |_, _| None);
    let (access, refresh) = provider.tokens();
    scene.write(agent.file, (agent.login)(&access, &refresh).to_string());
    scene.option(&["--agent", agent.name, "--allow-host", "gateway.test"]);
    (scene, provider)
}

/// A run of `script`, with the placeholders from the agent's file in `$access` and `$refresh`.
fn as_agent(scene: &Scene, provider: &Provider, agent: &Agent, script: &str) -> Command {
    let script = format!(
        r#"curl() {{ command curl --silent --show-error "$@"; }}
        access=$(grep -o 'cerco-login-user-access[^"]*' {0}) refresh=$(grep -o 'cerco-login-user-refresh[^"]*' {0})
        {script}"#,
        agent.own_file
    );
    provider.reach(scene.guarded(&["sh", "-ec", &script]))
}

#[test]
fn runs_that_refresh_at_once_leave_the_user_signed_in() {
    for agent in &AGENTS {
        let (scene, provider) = signed_in(agent);
        scene.files(["~/second/"]);
        let script = format!(
            "cat {}; touch ready; until [ -e go ]; do sleep 0.01; done; curl --fail {}
            touch done; until [ -e again ]; do sleep 0.01; done
            curl --fail -H \"Authorization: Bearer $access\" https://{}/a",
            agent.own_file, agent.refresh, agent.model
        );
        let folders = [".", "~/second"].map(|folder| scene.path(folder));
        let start =
            |folder| as_agent(&scene, &provider, agent, &script).current_dir(folder).start();
        let mut runs = folders.each_ref().map(start);
        for (awaited, sign) in [("ready", "go"), ("done", "again")] {
            eventually(awaited, || {
                folders.iter().all(|it| scene.exists(&format!("{it}/{awaited}")))
            });
            folders.iter().for_each(|folder| scene.write(&format!("{folder}/{sign}"), ""));
        }
        for run in &mut runs {
            let output = run.finish().exited(0).stdout;
            assert!(output.contains("expires_in") && !output.contains("made-up"), "{output}");
        }
        let ((access, refresh), saved) = (provider.tokens(), scene.read(agent.file));
        assert!(refresh.ends_with("0002") && saved.contains(&refresh) && saved.contains(&access));
        assert!(
            !saved.contains("cerco") && !saved.contains(": 1\n") && !saved.contains("2020"),
            "{saved}"
        );
        assert_eq!(provider.refusals(), 0);
    }
}

#[test]
fn tokens_are_saved_though_the_run_ends_before_the_answer() {
    let (scene, provider) = signed_in(&AGENTS[0]);
    let script = format!("curl {} & until [ -e sent ]; do sleep 0.01; done", AGENTS[0].refresh);
    let mut run = as_agent(&scene, &provider, &AGENTS[0], &script).start();
    eventually("the token is retired", || provider.tokens().1.ends_with("0001"));
    scene.write("sent", "");
    run.finish().exited(0);
    assert!(scene.read(AGENTS[0].file).contains(&provider.tokens().1));
}

#[test]
fn a_sign_in_serves_its_workspace_and_never_replaces_the_users() {
    let agent = &AGENTS[1];
    let (scene, provider) = signed_in(agent);
    let before = scene.read(agent.file);
    let script = r#"curl -H "X-Api-Key: $refresh" https://chatgpt.com/a
        curl -H "X-Api-Key: $access" https://gateway.test/a
        curl --data "grant_type=authorization_code&code=a&refresh_token=$refresh" \
            https://auth.openai.com//OAuth/./token >$CODEX_HOME/auth.json"#;
    as_agent(&scene, &provider, agent, script).succeed();
    assert_eq!(provider.refusals(), 2);
    let script = r#"cat $CODEX_HOME/auth.json
        curl --fail -s -H "Authorization: Bearer $(cut -d'"' -f4 $CODEX_HOME/auth.json)" https://chatgpt.com/a"#;
    let output = provider.reach(scene.guarded(&["sh", "-ec", script])).succeed();
    assert!(
        output.contains("cerco-login-workspace-refresh") && !output.contains("made-up"),
        "{output}"
    );
    assert!(provider.web.last().header("authorization").ends_with(Provider::SIGNED_IN));
    assert_eq!(scene.read(agent.file), before);
}

#[test]
fn a_key_goes_to_the_agents_own_endpoint_alone() {
    let mut scene = Scene::new(User::Normal);
    let provider = Provider::start(&mut scene, |_, _| None);
    scene.option(&["--agent", "codex", "--allow-host", "gateway.test"]);
    let script = r#"key=${OPENAI_API_KEY:-$(cut -d'"' -f4 $CODEX_HOME/auth.json)}; echo $key | cut -c-8
        for host in api.openai.com auth.openai.com gateway.test; do
            curl -s -o /dev/null -w '%{http_code} ' -H "Authorization: Bearer $key" https://$host/a
        done"#;
    let run = |scene: &Scene, variables: &[(&str, &str)]| {
        provider
            .reach(scene.guarded(&["sh", "-ec", script]))
            .envs(variables.iter().copied())
            .succeed()
    };
    let (key, gateway) =
        (("OPENAI_API_KEY", Provider::KEY), ("OPENAI_BASE_URL", "https://gateway.test/v1"));
    assert_eq!(run(&scene, &[key]), "cerco-pl\n200 401 401 ");
    assert_eq!(run(&scene, &[key, gateway]), "cerco-pl\n401 401 200 ");
    scene.write(
        "~/.codex/auth.json",
        format!("\u{feff}{{\"OPENAI_API_KEY\":\"{}\"}}", Provider::KEY),
    );
    assert_eq!(run(&scene, &[]), "cerco-pl\n200 401 401 ");
    scene.option(&["--env", "OPENAI_API_KEY"]);
    assert_eq!(run(&scene, &[key]), "made-up-\n200 200 200 ");
}

#[test]
fn npm_keeps_its_settings_and_its_token_only_fetches() {
    let mut scene = Scene::new(User::Normal);
    let provider = Provider::start(&mut scene, |seen, _| {
        let versions = json!({"1.2.3": {"name": "@acme/a", "version": "1.2.3"}});
        let about =
            json!({"name": "@acme/a", "dist-tags": {"latest": "1.2.3"}, "versions": versions});
        seen.target.contains("acme").then(|| about.to_string())
    });
    let text = format!(
        "ignore-scripts=true\r\n@acme:registry=https://registry.test/npm/\r\nupdate-notifier=false\r\n\
         //registry.test/npm/:_authToken={}\r\n",
        Provider::KEY
    );
    scene.write("~/.npmrc", text);
    scene.option(&["--allow-host", "registry.test"]);
    let script = r#"npm config get ignore-scripts; npm view @acme/a version
        token=$(sed -n 's/.*_authToken=//p' $NPM_CONFIG_USERCONFIG); echo $token | cut -c-8
        ask() { curl -s -o /dev/null -w '%{http_code} ' --path-as-is -H "Authorization: Bearer $token" "$@"; }
        ask https://registry.test/npm/a; ask -X PUT https://registry.test/npm/a; ask https://registry.test/npm/../api"#;
    let output = provider.reach(scene.guarded(&["sh", "-ec", script])).succeed();
    assert_eq!(output, "true\n1.2.3\ncerco-pl\n200 401 401 ");
}
