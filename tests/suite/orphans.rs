//! What becomes of a run's ring when its supervisor is killed.

use std::fs;
use std::path::{Path, PathBuf};

use cerco_tests::{Actor, Backend, Finish, Scene, User, WORKSPACE, eventually, leftovers};

const NOTHING: [PathBuf; 0] = [];
const SECRET: &str = "made-up-value-of-a-secret";

fn scene() -> Scene {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE]);
    scene
}

fn assert_nowhere(scene: &Scene, text: &str) {
    let mut grep = scene.command("grep");
    grep.args(["-rlF", "-D", "skip", "--exclude-dir=bpf", text]);
    grep.args((!Backend::is_rootless()).then_some("/run/cerco"));
    grep.arg(scene.root.join("state")).finish().exited(1);
}

/// Kills the supervisor of a run whose ring still holds a refused read of [`SECRET`]. Returns the
/// run's folder.
fn orphan(scene: &mut Scene) -> PathBuf {
    scene.option(&["--secret", "KEY=api.test"]);
    scene.files([format!("~/{SECRET}")]);
    let mut actor = Actor::start(scene.guarded(&["actor"]).env("KEY", SECRET));
    // This keeps the supervisor from storing anything more.
    let database = rusqlite::Connection::open(scene.database()).unwrap();
    database.execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").unwrap();
    assert_eq!(actor.ask(&format!("read ~/{SECRET}")), "EACCES");
    if Backend::is_rootless() {
        // The ring ends with the helper, which therefore waits to store it.
        actor.process.signal(rustix::process::Signal::KILL);
        drop(database);
        actor.finish();
        eventually("the run is stored", || leftovers().is_empty());
        return PathBuf::new();
    }
    actor.process.kill();
    actor.finish();
    let [folder, cgroup] = &leftovers()[..] else { panic!("{:?}", leftovers()) };
    eventually("the run ends", || {
        fs::read_to_string(cgroup.join("cgroup.procs")).unwrap().is_empty()
    });
    folder.clone()
}

#[test]
fn a_secret_is_not_stored_after_the_supervisor_is_killed() {
    let mut scene = scene();
    orphan(&mut scene);
    assert_nowhere(&scene, SECRET);
    // The key that signs the run is the one it began with.
    scene.cerco(&["runs"]).env("CERCO_STATE_DIR", scene.root.join("elsewhere")).succeed();
    assert_eq!(leftovers(), NOTHING);
    let denials = scene.sql("SELECT resource FROM events WHERE decision = 'deny'");
    assert_eq!(denials[0]["resource"], scene.path("~/[redacted]"));
    assert_nowhere(&scene, SECRET);
}

#[test]
fn a_ring_that_cannot_be_read_or_not_safely_is_a_gap() {
    let as_another_build = |folder: &Path| {
        let file = folder.join("run.json");
        let mut entry: serde_json::Value =
            serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        entry["layout"] = 0.into();
        fs::write(file, entry.to_string()).unwrap();
    };
    let without_fingerprints =
        |folder: &Path| fs::remove_file(folder.join("handover.json")).unwrap();
    for change in [as_another_build, without_fingerprints] {
        let mut scene = scene();
        change(&orphan(&mut scene));
        for command in [&["show", "last"][..], &["verify"], &["report"]] {
            let text = scene.cerco(command).succeed();
            assert!(text.contains("an unknown number of records lost"), "{text}");
        }
        assert_eq!(leftovers(), NOTHING);
        assert_nowhere(&scene, SECRET);
        // The programs still hold what was of the other build.
        scene.cerco(&["doctor", "--unload"]).finish();
    }
}

#[test]
fn an_orphan_is_tidied_whatever_became_of_its_trace() {
    let damages: [fn(&Path); 3] = [
        |_| {},
        |file| fs::create_dir(file).unwrap(),
        |file| {
            fs::write(
                file,
                &include_bytes!("../../agent-userspace/trace/tests/format-1.db")[..5000],
            )
            .unwrap()
        },
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        let mut scene = scene();
        orphan(&mut scene);
        scene.command("sh").args(["-c", "rm $CERCO_DB*"]).succeed();
        damage(&scene.database());
        scene.cerco(&["runs"]).finish();
        assert_eq!((leftovers(), scene.database().exists()), (vec![], number > 0));
    }
}
