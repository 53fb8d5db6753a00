//! Acting on a run in progress, and what the run itself can learn.

use std::fs;
use std::path::Path;

use cerco_tests::{Backend, Finish, Finished, Scene, User, WORKSPACE, leftovers};
use serde_json::Value;

const NO_DOTENV: &str = r#"@id("no-dotenv") @reason("It holds secrets.")
    forbid (principal, action == Action::"read", resource) when { resource.name == ".env" };"#;

fn scene() -> Scene {
    let mut scene = Scene::new(User::Normal);
    scene.files(["notes", ".env", "~/diary", "~/letter"]);
    scene.policy(&[WORKSPACE, NO_DOTENV]);
    scene
}

/// A command of the user's own, without sudo.
fn order(scene: &Scene, words: &[&str]) -> Finished {
    scene.unguarded(&[&["cerco"], words].concat()).finish()
}

/// The number of the denial of `name`, once it is stored.
fn denial(scene: &Scene, name: &str) -> String {
    let mut found = None;
    cerco_tests::eventually("the denial is stored", || {
        found = scene
            .events("last")
            .into_iter()
            .find(|event| event.is_denial() && event.resource == scene.path(name));
        found.is_some()
    });
    found.unwrap().json["seq"].to_string()
}

#[test]
fn allow_grants_one_thing_at_once_and_names_a_forbid() {
    let scene = scene();
    let mut actor = scene.actor();
    assert_eq!([actor.ask("read ~/diary"), actor.ask("read .env")], ["EACCES", "EACCES"]);
    order(&scene, &["allow", "last", &denial(&scene, ".env")]).exited(1).said("no-dotenv");
    let rule = order(&scene, &["allow", "last", &denial(&scene, "~/diary")]).exited(0).stdout;

    assert_eq!(actor.ask("read ~/diary"), "ok diary");
    for still_denied in ["write ~/diary text", "read ~/letter", "read .env"] {
        assert_eq!(actor.ask(still_denied), "EACCES", "{still_denied}");
    }
    actor.finish().exited(0);

    scene.write("~/kept.cedar", rule);
    scene
        .cerco(&["check", "--policy", &scene.path("~/kept.cedar"), "read", &scene.path("~/diary")])
        .succeed();
    let versions = scene.sql("SELECT * FROM policies ORDER BY version");
    assert_eq!((versions.len(), &versions[1]["author"]), (2, &"tester".into()));
    let granted = scene
        .events("last")
        .into_iter()
        .find(|event| event.is("allow", "read", &scene.path("~/diary")));
    assert_eq!(granted.unwrap().json["policy"], 2);
}

#[test]
fn reload_swaps_the_policy_whole_and_a_bad_edit_changes_nothing() {
    let mut scene = scene();
    let mut actor = scene.actor();
    let diary = r#"permit (principal, action == Action::"read", resource == Path::"~/diary");"#;
    scene.policy(&[WORKSPACE, diary, "permit (principal"]);
    order(&scene, &["reload", "last"]).exited(1).said("policy.cedar").said("stays in force");
    assert_eq!([actor.ask("read ~/diary"), actor.ask("read .env")], ["EACCES", "EACCES"]);

    // Both policies agree on these two, so no moment between them may differ.
    let mut reload = scene.unguarded(&["sh", "-c", "cerco reload last && touch reloaded"]);
    scene.policy(&[WORKSPACE, diary]);
    let mut reload = reload.start();
    cerco_tests::eventually("the reload ends", || {
        assert_eq!(actor.ask("tally 100 notes ~/letter"), "ok 0:notes=100 1:EACCES=100");
        scene.exists("reloaded")
    });
    reload.finish().exited(0);
    assert_eq!([actor.ask("read ~/diary"), actor.ask("read .env")], ["ok diary", "ok .env"]);
    actor.finish().exited(0);

    let versions = scene.sql("SELECT * FROM policies ORDER BY version");
    let has_forbid = |version: &Value| version["text"].as_str().unwrap().contains("no-dotenv");
    assert_eq!(versions.iter().map(has_forbid).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn pause_resume_and_stop_act_on_every_process_and_only_for_the_owner() {
    let mut scene = scene();
    scene.option(&["--name", "job"]);
    let mut actor = scene.actor();
    assert_eq!(actor.ask("child=spawn setsid sleep 1000"), "ok");
    let child = actor.ask("say $child").replace("ok ", "/proc/");
    let cgroup =
        fs::read_to_string(format!("{child}/cgroup")).unwrap().replace("0::", "/sys/fs/cgroup");
    let frozen = || {
        if Backend::is_rootless() {
            return fs::read_to_string(format!("{child}/stat")).unwrap().contains(") t ");
        }
        fs::read_to_string(format!("{}/cgroup.events", cgroup.trim())).unwrap().contains("frozen 1")
    };

    let id = scene.sql("SELECT id FROM runs")[0]["id"].as_str().unwrap().to_owned();
    let mut stranger = scene.command("setpriv");
    stranger.args(["--reuid=1600", "--regid=1600", "--clear-groups", "actor"]);
    let line = format!(
        r#"to=dial stream /run/cerco/runs/{id}/control ; put $to "pause" ; shutdown $to 1 ; slurp $to"#
    );
    assert!(!stranger.arg(line).succeed().contains("Ok"));
    assert!(!frozen());

    order(&scene, &["pause", "job"]).exited(0);
    assert!(frozen());
    actor.tell("save woke text");
    order(&scene, &["runs"]).exited(0);
    assert!(!scene.exists("woke"));
    order(&scene, &["resume", "job"]).exited(0);
    assert_eq!(actor.answer(), "ok");

    order(&scene, &["pause", "job"]).exited(0);
    order(&scene, &["stop", "job"]).exited(0);
    actor.finish().exited(128 + 15);
    assert_eq!(leftovers(), [""; 0].map(Path::new));
    assert_eq!(scene.sql("SELECT status FROM runs")[0]["status"], "stopped");
    order(&scene, &["resume", "job"]).exited(2).said("has ended");
}

#[test]
fn the_hook_tells_a_run_its_own_new_denials_and_nothing_else() {
    let scene = scene();
    scene.write(
        "hook",
        r#"echo '{"hook_event_name": "PostToolUseFailure"}' | cerco hook claude-code >told"#,
    );
    let mut neighbour = scene.actor();
    assert_eq!(neighbour.ask("read ~/letter"), "EACCES");
    let their_socket = neighbour.ask("run printenv CERCO_SOCKET").replace("ok ", "");

    let mut actor = scene.actor();
    let mut told = |line: &str| {
        actor.ask(line);
        assert_eq!(actor.ask("run sh hook"), "ok");
        scene.read("told")
    };
    let reply: Value = serde_json::from_str(&told("read .env")).unwrap();
    assert_eq!(reply["hookSpecificOutput"]["hookEventName"], "PostToolUseFailure");
    let facts = reply["hookSpecificOutput"]["additionalContext"].as_str().unwrap();
    assert!(
        [".env", "no-dotenv", "It holds secrets."].iter().all(|fact| facts.contains(fact)),
        "{facts}"
    );
    assert!(!facts.contains("letter"), "{facts}");
    assert_eq!(told("read notes"), "");
    assert_eq!(actor.ask(&format!("dial stream {their_socket}")), "EACCES");

    scene.unguarded(&["sh", "hook"]).succeed();
    assert_eq!(scene.read("told"), "", "outside a run it says nothing");
    actor.finish().exited(0);
    neighbour.finish().exited(0);
}
