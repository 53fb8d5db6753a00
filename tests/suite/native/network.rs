//! Names, secrets and HTTP rules with real curl, git, Python and Node clients.

use std::fs;
use std::time::Duration;

use cerco_test_servers::{Echo, Resolver};
use cerco_tests::{Finish, Internet, Scene, User, WORKSPACE};

const PYTHON: &str = r#"
import os, sys, urllib.request
request = urllib.request.Request(sys.argv[1], headers={"X-Api-Key": os.environ.get("KEY", "")})
with urllib.request.urlopen(request) as response:
    print(response.reason, response.headers, response.read().decode())
"#;

const NODE: &str = r#"
fetch(process.argv[1], { headers: { "X-Api-Key": process.env.KEY ?? "" } })
    .then(async (response) => console.log([...response.headers], await response.text()))
"#;

/// Commands that fetch `url` with `KEY` in a header, and print the response.
pub(super) fn clients(url: &str) -> [Vec<&str>; 4] {
    [
        vec!["sh", "-c", r#"curl -sSi --http1.1 -H "X-Api-Key: $KEY" $0"#, url],
        vec!["sh", "-c", r#"curl -sSi --http2 -H "X-Api-Key: $KEY" $0"#, url],
        vec!["/usr/bin/python3", "-c", PYTHON, url],
        vec!["node", "-e", NODE, url],
    ]
}

fn stage(rules: &str, options: &[&str]) -> (Scene, Internet) {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE, Internet::SITES, rules]);
    scene.option(options);
    let internet = Internet::start(&scene);
    (scene, internet)
}

#[track_caller]
fn assert_recorded(scene: &Scene, decision: &str, action: &str, resource: &str) {
    let mut events = scene.events("last");
    events.retain(|event| event.action == action);
    assert!(events.iter().any(|event| event.is(decision, action, resource)), "{events:?}");
}

#[test]
fn a_permitted_name_connects_and_a_denied_one_never_leaves() {
    let (scene, internet) = stage("", &[]);
    for client in clients("https://api.example.test/") {
        internet.reach(scene.guarded(&client)).succeed();
        assert_recorded(&scene, "allow", "connect", "api.example.test:443");
    }
    for client in clients("https://other.test/") {
        assert_ne!(internet.reach(scene.guarded(&client)).finish().code, 0);
        assert_recorded(&scene, "deny", "resolve", "other.test");
    }
    let without_lookup =
        ["curl", "-s", "--resolve", "api.example.test:443:127.0.7.1", "https://api.example.test/"];
    internet.reach(scene.guarded(&without_lookup)).finish().exited(7);
    assert_recorded(&scene, "deny", "connect", "127.0.7.1:443");
    assert!(internet.web.seen().len() == 4 && !internet.resolver.heard("other"));

    for client in clients("https://other.test/").into_iter().chain([without_lookup.into()]) {
        internet.reach(scene.unguarded(&client)).succeed();
    }
}

#[test]
fn the_server_gets_the_secret_and_the_run_finds_it_nowhere() {
    let (scene, internet) = stage("", &["--secret", "KEY=api.example.test"]);
    let found = |command: &[&str], guarded| {
        let command = if guarded { scene.guarded(command) } else { scene.unguarded(command) };
        let mut command = internet.reach(command);
        let output = command.env("COPY", format!("a {} b", Internet::KEY)).finish();
        let text = output.stdout + &output.stderr;
        assert_eq!(text.contains("cerco-placeholder-"), guarded, "{command:?}: {text}");
        text.contains(Internet::KEY)
    };
    for url in ["echo", "split", "gzip"].map(|page| format!("https://api.example.test/{page}")) {
        for client in clients(&url) {
            assert!(!found(&client, true), "{client:?}");
            assert_eq!(internet.web.last().header("x-api-key"), Internet::KEY);
        }
    }
    let search = "env; cat /proc/$$/environ /proc/$$/cmdline $SSL_CERT_FILE";
    let search = ["sh", "-c", search];
    internet.reach(scene.guarded(&["echo", Internet::KEY])).finish().exited(125);
    assert!(found(&search, false) && !found(&search, true));
    assert!(!found(&clients("https://docs.example.test/echo")[0], true));
    assert_ne!(internet.web.last().header("x-api-key"), Internet::KEY);

    let mut grep = scene.command("grep");
    grep.args(["-rlF", Internet::KEY]).arg(&scene.root).finish().exited(1);
    assert!(fs::metadata(scene.database()).unwrap().len() > 0);
}

#[test]
fn a_secret_goes_only_to_a_server_that_the_system_trusts() {
    let (scene, internet) = stage("", &["--secret", "KEY=api.example.test"]);
    let curl = &clients("https://api.example.test/")[0];
    let fetch = || scene.guarded(curl).env("KEY", Internet::KEY).succeed();
    assert!(fetch().starts_with("HTTP/1.1 502") && internet.web.seen().is_empty());

    let bundle = "/etc/ssl/certs/ca-certificates.crt";
    let roots = fs::read_to_string(bundle).unwrap();
    fs::write(bundle, roots.clone() + &internet.web.root).unwrap();
    let response = fetch();
    fs::write(bundle, roots).unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    assert_eq!(internet.web.last().header("x-api-key"), Internet::KEY);
}

#[test]
fn node_streams_events_over_http2() {
    const SCRIPT: &str = r#"
        const session = require("http2").connect("https://api.example.test");
        const events = session.request({ ":path": "/events", "x-api-key": process.env.KEY });
        events.once("data", () => session.request({ ":path": "/next" }).resume());
        events.on("end", () => session.close()).pipe(process.stdout);"#;
    let (scene, internet) = stage("", &["--secret", "KEY=api.example.test"]);
    let events = internet.reach(scene.guarded(&["node", "-e", SCRIPT])).succeed();
    assert!(events.starts_with("data: first cerco-") && events.ends_with("data: second\n\n"));
    assert!(internet.web.seen()[0].http2);
}

#[test]
fn git_clones_with_a_secret_and_an_http_rule_stops_its_push() {
    const READ_ONLY: &str = r#"
        @id("forge-read-only") @reason("Pushing is for people.")
        forbid (principal, action == Action::"http", resource)
        when { resource.host == "forge.example.test" }
        unless { resource.urlPath like "*/git-upload-pack" || resource.query == "service=git-upload-pack" };"#;
    const COMMIT: &str =
        "-c user.name=Tester -c user.email=tester@example.test commit -q --allow-empty -m change";
    let (scene, internet) = stage(READ_ONLY, &["--secret", "KEY=forge.example.test"]);
    let create = format!(
        "git init -q seed && git -C seed {COMMIT} && git clone -q --bare seed ../forge/app.git"
    );
    scene.unguarded(&["sh", "-c", &create]).succeed();
    internet.web.serve_repositories(scene.path("~/forge"));

    let authorised =
        r#"-c http.extraHeader="Authorization: Basic $(printf me:%s "$KEY" | base64)""#;
    let clone = format!(
        "git {authorised} clone -q https://forge.example.test/app.git && git -C app {COMMIT}"
    );
    internet.reach(scene.guarded(&["sh", "-c", &clone])).succeed();
    let expected =
        scene.command("sh").args(["-c", "printf me:%s $0 | base64", Internet::KEY]).succeed();
    assert_eq!(internet.web.last().header("authorization"), format!("Basic {}", expected.trim()));

    let push = ["git", "-C", "app", "push"];
    let refused = internet.reach(scene.guarded(&push)).finish().exited(128);
    refused.said("denied by forge-read-only: Pushing is for people.");
    let request = "GET https://forge.example.test/app.git/info/refs?service=git-receive-pack";
    assert_recorded(&scene, "deny", "http", request);
    internet.reach(scene.unguarded(&push)).succeed();
}

#[test]
fn http_rules_hold_without_a_lookup_where_every_address_is_permitted() {
    let rules = r#"
        permit (principal, action == Action::"connect", resource);
        @id("no-delete") forbid (principal, action == Action::"http", resource)
        when { resource.host == "forge.example.test" && resource.method == "DELETE" };"#;
    let (scene, internet) = stage(rules, &[]);
    let pinned = "forge.example.test:443:127.0.7.1";
    let curl = ["curl", "-sX", "DELETE", "--resolve", pinned, "https://forge.example.test/"];
    assert_eq!(internet.reach(scene.unguarded(&curl)).succeed(), "ok");
    assert_eq!(internet.reach(scene.guarded(&curl)).succeed(), "cerco: denied by no-delete\n");
}

#[test]
fn addresses_stay_usable_past_their_ttl_and_however_many_rotate() {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[Internet::SITES]);
    let (resolver, _server) = (Resolver::at("127.0.0.1:53", &[]), Echo::start("0.0.0.0:5432"));
    let mut actor = scene.actor();
    let addresses = Vec::from_iter((0..400).map(|n| format!("127.9.{}.{}", n / 200, n % 200 + 1)));
    for batch in addresses.chunks(20) {
        resolver.set(&format!("db.example.test {}", batch.join(" ")));
        assert!(actor.ask("run getent hosts db.example.test").starts_with("ok"));
    }
    std::thread::sleep(Duration::from_millis(1100));
    for address in addresses {
        assert_eq!(actor.ask(&format!("socket=dial stream {address}:5432 ; close $socket")), "ok");
    }
    assert_ne!(actor.ask("dial stream 127.9.2.1:5432"), "ok");
    actor.finish().exited(0);
}

#[test]
fn the_default_preset_opens_only_what_allow_host_names() {
    let mut scene = Scene::new(User::Normal);
    scene.command("ip").args(["address", "replace", "203.0.113.7/32", "dev", "lo"]).succeed();
    let entries = ["a.example.test 203.0.113.7", "inside.example.test 127.0.7.1"];
    let (resolver, _server) = (Resolver::start(&entries), Echo::start("0.0.0.0:7000"));
    let dns = resolver.address.to_string();
    let reaches = |scene: &Scene, name: &str| {
        let open = format!("exec 3<>/dev/tcp/{name}/7000");
        scene.guarded(&["bash", "-c", &open]).finish().code == 0
    };
    scene.option(&["--dns", &dns]);
    assert!(!reaches(&scene, "a.example.test") && resolver.queries().is_empty());
    scene.option(&["--allow-host", "*.example.test:7000"]);
    assert!(reaches(&scene, "a.example.test"));
    assert!(!reaches(&scene, "inside.example.test"));
    assert_recorded(&scene, "deny", "connect", "inside.example.test:7000");
}

#[test]
fn the_trifecta_preset_closes_the_network_after_a_private_read() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["private/notes"]);
    let internet = Internet::start(&scene);
    scene.option(&["--preset", "trifecta", "--allow-host", "docs.example.test"]);
    scene.option(&["--drop-rule", "no-private-addresses"]);
    let script =
        "fetch='curl -s https://docs.example.test/'; $fetch; cat private/notes; $fetch; true";
    assert_eq!(internet.reach(scene.unguarded(&["sh", "-c", script])).succeed(), "oknotesok");
    assert_eq!(internet.reach(scene.guarded(&["sh", "-c", script])).succeed(), "oknotes");
    assert!(scene.events("last").iter().any(|event| event.is_denial() && event.names("trifecta")));
}

#[test]
fn credentials_are_withheld_and_named() {
    let mut scene = Scene::new(User::Normal);
    let environment = |scene: &Scene| {
        let variables =
            [("A_TOKEN", "a"), ("B_TOKEN", "b"), ("SSH_AUTH_SOCK", "/s"), ("EDITOR", "ed")];
        scene.guarded(&["env"]).envs(variables).finish().exited(0)
    };
    scene.option(&["--env", "B_TOKEN"]);
    let filtered = environment(&scene).said("withheld A_TOKEN, SSH_AUTH_SOCK").stdout;
    assert!(filtered.contains("B_TOKEN=b") && filtered.contains("EDITOR=ed"));
    assert!(!filtered.contains("A_TOKEN") && !filtered.contains("SSH_AUTH_SOCK"));
    scene.option(&["--clear-env"]);
    let cleared = environment(&scene).stdout;
    assert!(
        cleared.contains("B_TOKEN=b") && cleared.contains("PATH=") && !cleared.contains("EDITOR")
    );
}
