//! Rules hold, and the trace stays honest, when the supervisor, the ring or the disk gives out.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use cerco_tests::{Actor, Backend, Finish, Process, Scene, User, WORKSPACE, eventually, leftovers};
use rustix::process::Signal;

const NOTHING: [PathBuf; 0] = [];

fn scene() -> Scene {
    let mut scene = Scene::new(User::Normal);
    scene.files(["notes", "~/diary"]);
    scene.policy(&[WORKSPACE]);
    scene
}

/// The status of the last run, according to a command that also tends to orphaned runs.
fn status(scene: &Scene) -> String {
    scene.json(&["runs", "--json"])[0]["status"].as_str().unwrap().to_owned()
}

fn recorded(scene: &Scene, decision: &str, name: &str) -> u64 {
    let condition = format!("decision = '{decision}' AND resource = '{}'", scene.path(name));
    let rows = scene.sql(&format!("SELECT total(count) AS n FROM events WHERE {condition}"));
    rows[0]["n"].as_f64().unwrap() as u64
}

fn lost(scene: &Scene) -> u64 {
    scene.sql("SELECT lost FROM runs")[0]["lost"].as_u64().unwrap()
}

fn assert_intact(scene: &Scene) {
    let database = rusqlite::Connection::open(scene.database()).unwrap();
    let verdict: String =
        database.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
    assert_eq!(verdict, "ok");
    drop(database);
    scene.cerco(&["verify"]).succeed();
}

fn stop(process: Process) {
    process.signal(Signal::STOP);
    eventually("the process stops", || process.is_stopped());
}

#[test]
fn rules_outlive_the_supervisor_and_the_next_command_saves_its_events() {
    let scene = scene();
    let mut actor = scene.actor();
    assert_eq!(actor.ask("read ~/diary"), "EACCES");
    let command = Process(actor.pid());
    actor.process.kill();
    if Backend::is_rootless() {
        // The run ends with its supervisor, and its helper stores the rest.
        eventually("the run is ended", || command.has_ended());
        assert_eq!((status(&scene), leftovers()), ("interrupted".into(), NOTHING.into()));
        assert_eq!((recorded(&scene, "deny", "~/diary"), lost(&scene)), (1, 0));
        return assert_intact(&scene);
    }

    let (after, denials) = if Backend::is_portable() {
        // Nobody is left to decide, so every guarded call fails.
        (["ENOSYS", "ENOSYS"], 1)
    } else {
        (["EACCES", "ok notes"], 3)
    };
    for _ in 0..2 {
        assert_eq!([actor.ask("read ~/diary"), actor.ask("read notes")], after);
        assert_eq!(status(&scene), "interrupted");
        assert_ne!(leftovers(), NOTHING, "a run that still has a process must stay guarded");
    }
    scene.cerco(&["doctor", "--unload"]).finish();
    assert_eq!(actor.ask("read ~/diary"), after[0]);
    actor.finish();

    assert_eq!(status(&scene), "interrupted");
    assert_eq!(leftovers(), NOTHING);
    let last_denial = u64::from(!Backend::is_portable());
    assert_eq!(recorded(&scene, "deny", "~/diary"), denials + last_denial);
    assert_intact(&scene);
}

#[test]
fn rules_hold_while_the_supervisor_is_stopped() {
    let scene = scene();
    let mut actor = scene.actor();
    stop(actor.process.supervisor());
    actor.tell("read ~/diary");
    actor.tell("read notes");
    if Backend::is_portable() {
        // Calls wait for its decision.
        actor.process.supervisor().signal(Signal::CONT);
    }
    assert_eq!([actor.answer(), actor.answer()], ["EACCES", "ok notes"]);
    assert_eq!(status(&scene), "running");
    actor.process.supervisor().signal(Signal::CONT);
    actor.finish().exited(0);
    assert_eq!(recorded(&scene, "deny", "~/diary"), 1);
}

#[test]
fn killing_the_supervisor_at_any_moment_lets_nothing_through_and_leaves_nothing() {
    let scene = scene();
    let command = ["actor", "tally 300 ~/diary notes"];
    assert_eq!(scene.unguarded(&command).succeed(), "ok 0:diary=300 1:notes=300\n");
    // The first run may have to load the programs, and the second shows how long one takes.
    scene.guarded(&command).succeed();
    let start = Instant::now();
    assert_eq!(scene.guarded(&command).succeed(), "ok 0:EACCES=300 1:notes=300\n");
    let lifetime = start.elapsed();

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..crate::effort(50) {
        let mut run = scene.guarded(&command).start();
        std::thread::sleep(lifetime.mul_f64(random.f64()));
        run.kill();
        let answer = run.finish().stdout;
        assert!(!answer.contains("diary"), "round {round}: {answer}");
    }
    status(&scene);
    assert_eq!(leftovers(), NOTHING);
    assert_intact(&scene);
    let statuses = scene.sql("SELECT DISTINCT status FROM runs ORDER BY 1");
    assert!(statuses.iter().all(|row| row["status"] != "running"), "{statuses:?}");
}

/// A copy of cerco that differs as another build would: in its GNU build id.
fn another_build(scene: &Scene) -> PathBuf {
    let mut binary = fs::read("/usr/local/bin/cerco").unwrap();
    let note = b"\x03\0\0\0GNU\0";
    let id =
        binary[..4096].windows(note.len()).position(|bytes| bytes == note).unwrap() + note.len();
    binary[id] ^= 1;
    let path = scene.root.join("newer-cerco");
    scene.program(path.to_str().unwrap(), binary);
    path
}

#[test]
fn a_newer_cerco_runs_beside_an_older_one() {
    let scene = scene();
    let mut older = scene.actor();
    let newer = another_build(&scene);
    let mut run = scene.command(&newer);
    // It runs as root, so it can't share the user's snapshots.
    run.env("CERCO_RECORD_DIR", scene.root.join("record"));
    let mut newer = Actor::start(run.args(scene.guarded(&["actor"]).get_args()));
    let older_pid = older.pid();
    assert_eq!(newer.ask(&format!("kill {older_pid} 0")).replace("EACCES", "EPERM"), "EPERM");
    for actor in [&mut older, &mut newer] {
        assert_eq!([actor.ask("read ~/diary"), actor.ask("read notes")], ["EACCES", "ok notes"]);
    }
    newer.finish().exited(0);
    assert_eq!(older.ask("read ~/diary"), "EACCES");
    older.finish().exited(0);
    assert_eq!(leftovers(), NOTHING);
}

/// An actor whose events go through a small ring.
fn actor_with_small_ring(scene: &Scene) -> Actor {
    Actor::start(scene.guarded(&["actor"]).env("CERCO_RING_SIZE", "262144"))
}

/// Fills the ring with opens of `notes`, and runs `then` while it is full. Returns how many worked.
fn while_full(scene: &Scene, actor: &mut Actor, opens: u64, then: impl FnOnce(&mut Actor)) -> u64 {
    assert_eq!(actor.ask("read notes"), "ok notes");
    eventually("start-up is stored", || recorded(scene, "allow", "notes") > 0);
    let recorder = actor.process.part("recorder");
    stop(recorder);
    let opened = flood(actor, opens);
    then(actor);
    recorder.signal(Signal::CONT);
    opened + 1
}

fn flood(actor: &mut Actor, opens: u64) -> u64 {
    actor.ask(&format!("flood {opens} notes")).trim_start_matches("ok ").parse().unwrap()
}

#[test]
fn in_a_flood_every_operation_is_recorded_or_counted_and_denials_are_kept() {
    let scene = scene();
    let mut actor = actor_with_small_ring(&scene);
    let half = crate::effort(1_000_000) / 2;
    let mut opened = while_full(&scene, &mut actor, half, |actor| {
        assert_eq!(actor.ask("tally 20 ~/diary"), "ok 0:EACCES=20");
    });
    opened += flood(&mut actor, half);
    assert_eq!(opened, 2 * half + 1);

    eventually("the ring is drained", || {
        recorded(&scene, "allow", "notes") + lost(&scene) >= opened
    });
    actor.finish().exited(0).said("lost");
    assert_eq!(recorded(&scene, "allow", "notes") + lost(&scene), opened);
    assert!(lost(&scene) > 0);
    assert_eq!(recorded(&scene, "deny", "~/diary"), 20);
    assert_intact(&scene);
}

#[test]
fn on_overflow_deny_refuses_what_it_cannot_record() {
    let mut scene = scene();
    scene.option(&["--on-overflow", "deny"]);
    let mut actor = actor_with_small_ring(&scene);
    let opened = while_full(&scene, &mut actor, 10_000, |actor| {
        assert_eq!(actor.ask("save new text"), "EACCES");
    });
    assert!(opened < 10_000 && !scene.exists("new"));

    eventually("it can record again", || actor.ask("list .") == "ok notes");
    actor.finish().exited(0);
    assert_eq!(recorded(&scene, "allow", "notes"), opened);
}

#[test]
fn a_full_disk_stops_no_rule_and_corrupts_nothing() {
    let scene = scene();
    let state = scene.root.join("state");
    scene
        .command("mount")
        .args(["-t", "tmpfs", "-o", "size=4M,mode=755", "tmpfs"])
        .arg(&state)
        .succeed();
    scene.own_state();
    let mut actor = actor_with_small_ring(&scene);
    assert_eq!(actor.ask("read notes"), "ok notes");
    eventually("start-up is stored", || recorded(&scene, "allow", "notes") > 0);

    fs::write(state.join("filler"), vec![1; 4 << 20]).unwrap_err();
    let opened = 1 + flood(&mut actor, 5_000);
    assert_eq!(opened, 5_001);
    assert_eq!(actor.ask("read ~/diary"), "EACCES");
    fs::remove_file(state.join("filler")).unwrap();

    eventually("the ring is drained", || {
        recorded(&scene, "allow", "notes") + lost(&scene) >= opened
    });
    actor.finish().exited(0);
    assert_eq!(recorded(&scene, "allow", "notes") + lost(&scene), opened);
    assert_eq!(recorded(&scene, "deny", "~/diary"), 1);
    assert_intact(&scene);
}
