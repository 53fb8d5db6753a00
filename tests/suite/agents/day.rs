//! A working day: install, branch, edit, test, commit with hooks and a signature, and push over SSH.

use cerco_test_servers::Web;
use cerco_tests::{Finish, Forge, Scene};
use serde_json::json;

use super::agent::{Agent, Session, running};

super::for_each_agent!(passes_with_nothing_to_explain);

const HOOKS: &str = "repos:
- repo: local
  hooks:
  - {id: test, name: test, language: system, entry: sh -c 'node test.js >hook.log', always_run: true}
";

/// Serves the package `sum`, as the user's `~/.npmrc` says.
fn registry(scene: &Scene) -> Web {
    let web = Web::start("127.0.0.1:0", &["localhost"]);
    scene.write("~/package/package.json", r#"{"name": "sum", "version": "1.0.0"}"#);
    scene.write("~/package/index.js", "module.exports = (a, b) => a + b;");
    // The server's bodies are text, and npm takes a tar file that isn't compressed.
    let package = scene.unguarded(&["tar", "-cC", &scene.path("~"), "package"]).succeed();
    let url = format!("http://{}", web.address);
    let version =
        json!({"name": "sum", "version": "1.0.0", "dist": {"tarball": format!("{url}/sum.tgz")}});
    let about =
        json!({"name": "sum", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    web.handle(move |seen, _| match seen.target.as_str() {
        "/sum" => Some((200, about.to_string())),
        "/sum.tgz" => Some((200, package.clone())),
        _ => Some((404, "{}".into())),
    });
    scene.write("~/.npmrc", format!("registry={url}/\n"));
    web
}

fn passes_with_nothing_to_explain(agent: Agent) {
    let commands = [
        "npm install sum",
        "git checkout -b fix",
        "sed -i s/6/5/ test.js",
        "npm test",
        "git add package.json package-lock.json test.js",
        "git commit -m Fix",
        "git push -u origin fix",
    ]
    .map(String::from);
    // Gemini CLI turns git's hooks off for its commands.
    let by_hand = (agent == Agent::GeminiCli).then(|| "pre-commit run --all-files".to_owned());
    let commands = Vec::from_iter(commands.into_iter().chain(by_hand));
    // Gemini CLI's sandbox is off unless it is asked for, and then has no network.
    let mut session = Session::new(agent, running(&commands), agent != Agent::GeminiCli);
    let scene = &mut session.scene;
    let (forge, _registry) = (Forge::start(scene), registry(scene));
    scene.write("package.json", r#"{"name": "app", "scripts": {"test": "node test.js"}}"#);
    scene.write(
        "test.js",
        "require('assert').equal(require('sum')(2, 3), 6); console.log('tests', 'pass');",
    );
    scene.write(".pre-commit-config.yaml", HOOKS);
    let begin = r#"git add -A; git commit -qm App; git remote add origin "$0"; pre-commit install"#;
    forge.reach(scene.unguarded(&["sh", "-ec", begin, &forge.url])).succeed();
    scene.option(&["--preset", "node", "--ssh", Forge::HOST]);

    let heard = session.heard(&forge.reach(session.headless(&commands)).finish());
    let scene = &session.scene;
    assert!(heard.contains("tests pass") && scene.exists("hook.log"), "{heard}");
    assert!(forge.git(&["branch"]).contains("fix"), "{heard}");
    assert!(forge.git(&["cat-file", "commit", "fix"]).contains("BEGIN SSH SIGNATURE"));
    assert!(forge.git(&["show", "fix:package.json"]).contains("sum"));
    let upstream =
        scene.unguarded(&["git", "log", "-1", "--format=%G? %s", "@{upstream}"]).succeed();
    assert_eq!(upstream, "G Fix\n");
    session.check_quiet();
    scene.cerco(&["show", "last", "--fail-on", "medium"]).succeed();
    assert_eq!(session.commands(), commands);
}
