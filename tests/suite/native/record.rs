//! What the trace keeps out, how large it gets, and what it says of what it missed.

use std::fs;
use std::path::PathBuf;

use cerco_tests::{Actor, Finish, Scene, User, WORKSPACE, eventually, leftovers};

const NOTHING: [PathBuf; 0] = [];

fn scene() -> Scene {
    let mut scene = Scene::new(User::Normal);
    scene.files(["notes", "other", "~/diary"]);
    scene.policy(&[WORKSPACE]);
    scene
}

#[test]
fn an_unusable_trace_runs_nothing_and_leaves_nothing() {
    let scene = scene();
    scene.files(["folder/", "link -> notes"]);
    let too_long = format!("new/{}", "x".repeat(253));
    for (name, cause) in [
        ("folder", "is a folder"),
        ("new/", "is a folder"),
        ("link", "is a link"),
        ("/dev/null", "not a regular file"),
        ("notes/trace.db", "Not a directory"),
        ("notes", "not a cerco trace"),
        ("/proc/trace.db", "can't use"),
        (&too_long, "can't be recorded"),
    ] {
        scene.guarded(&["touch", "ran"]).env("CERCO_DB", name).finish().exited(125).said(cause);
        assert_eq!(leftovers(), NOTHING, "{name}");
        assert_eq!(
            scene.command("ls").arg("-A").succeed(),
            "folder\nlink\nnotes\nother\n",
            "{name}"
        );
    }
}

/// Reads two files in turn, which can't be folded into one event. Returns how many reads worked.
fn read_in_turn(actor: &mut Actor, rounds: u64) -> u64 {
    let answer = actor.ask(&format!("tally {rounds} notes other"));
    let counts = answer.split(' ').filter_map(|count| count.split_once('='));
    counts
        .filter(|(result, _)| !result.contains("EACCES"))
        .map(|(_, count)| count.parse::<u64>().unwrap())
        .sum()
}

fn stored_reads(scene: &Scene) -> u64 {
    let sql = "SELECT sum(count) AS n FROM events
               WHERE decision = 'allow' AND (resource LIKE '%/notes' OR resource LIKE '%/other')";
    scene.sql(sql)[0]["n"].as_u64().unwrap()
}

#[test]
fn past_its_limit_a_run_counts_what_is_allowed_and_stores_denials() {
    let mut scene = scene();
    scene.option(&["--trace-limit", "1M"]);
    let mut actor = scene.actor();
    assert_eq!(read_in_turn(&mut actor, 60_000), 120_000);
    assert_eq!(actor.ask("read ~/diary"), "EACCES");
    actor.finish().exited(0).said("counted past the run's --trace-limit");

    let run = &scene.json(&["runs", "--json"])[0];
    assert_eq!(
        (stored_reads(&scene) + run["lost"].as_u64().unwrap(), &run["denied"]),
        (120_000, &1.into())
    );
    for command in [&["show", "last"][..], &["verify"]] {
        assert!(scene.cerco(command).succeed().contains("counted past the run's --trace-limit"));
    }
}

#[test]
fn past_its_limit_a_run_that_denies_on_overflow_is_refused() {
    let mut scene = scene();
    scene.option(&["--trace-limit", "1M", "--on-overflow", "deny"]);
    let mut actor = Actor::start(scene.guarded(&["actor"]).env("CERCO_RING_SIZE", "1048576"));
    let mut read = 0;
    eventually("the limit is passed", || {
        read += read_in_turn(&mut actor, 3000);
        scene.json(&["runs", "--json"])[0]["lost_past_limit"] != 0
    });
    read += read_in_turn(&mut actor, 3000);
    assert_eq!([actor.ask("read notes"), actor.ask("read ~/diary")], ["EACCES", "EACCES"]);
    actor.finish();
    assert_eq!(
        (stored_reads(&scene), &scene.json(&["runs", "--json"])[0]["denied"]),
        (read, &1.into())
    );
}

#[test]
fn verify_tells_damage_from_a_mistake_in_its_use() {
    let scene = scene();
    scene.guarded(&["true"]).succeed();
    let state = scene.json(&["verify", "--json"])["state"].as_str().unwrap().to_uppercase();
    let pasted = format!("  state  {} {}\n", &state[..30], &state[30..]);
    scene.cerco(&["verify", "--state", &pasted]).succeed();
    scene.cerco(&["verify", "--state", &"0".repeat(64)]).finish().exited(1);
    scene.cerco(&["verify", "--state", "zz"]).finish().exited(2).said("64 hexadecimal digits");
    scene.cerco(&["verify", "--db", "missing.db"]).finish().exited(2);

    let whole = fs::read(scene.database()).unwrap();
    for length in [0, 10, whole.len() / 2] {
        scene.write("cut.db", &whole[..length]);
        for command in ["verify", "report"] {
            scene.cerco(&[command, "--db", "cut.db"]).finish().exited(1);
        }
    }
}
