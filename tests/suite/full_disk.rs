//! A trace on a disk that is really full.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use cerco_tests::{Actor, Backend, Finish, Scene, User, WORKSPACE, eventually, leftovers};

/// Takes all the space there is.
fn fill(folder: &Path) {
    let mut filler =
        fs::File::options().create(true).append(true).open(folder.join("filler")).unwrap();
    for size in [1 << 20, 1 << 14, 1 << 10] {
        while filler.write_all(&vec![1; size]).and_then(|()| filler.sync_data()).is_ok() {}
    }
}

fn free_bytes(folder: &Path) -> u64 {
    let disk = rustix::fs::statvfs(folder).unwrap();
    disk.f_bavail * disk.f_frsize
}

/// Adds a megabyte and a half to the trace.
const BULK: &str = "long=$(printf %0100000d 0); for n in $(seq 13); do /bin/true $n $long; done";

/// Runs `script` with its trace on a small disk, up to where it starts `actor`.
fn actor_on_small_disk(scene: &mut Scene, script: &str) -> Actor {
    scene.files(["notes", "~/diary"]);
    scene.policy(&[WORKSPACE]);
    // Blocks that are smaller than a page are the hardest case for SQLite.
    let mount = "mkfs.ext4 -q -b 1024 -m 0 -O ^has_journal disk 12M && mount -o loop disk state";
    scene.command("sh").args(["-c", mount]).current_dir(&scene.root).succeed();
    scene.own_state();
    let actor = Actor::start(&mut scene.guarded(&["sh", "-c", script]));
    let database = rusqlite::Connection::open(scene.database()).unwrap();
    let sql = "SELECT count(*) FROM processes WHERE program LIKE '%/actor'";
    eventually("all so far is stored", || database.query_row(sql, [], |row| row.get(0)) == Ok(1));
    actor
}

#[test]
fn a_run_keeps_its_outcome_and_loses_no_record() {
    let mut scene = Scene::new(User::Normal);
    let actor = actor_on_small_disk(&mut scene, &format!("actor; {BULK}; cat ~/diary; exit 7"));
    let state = scene.root.join("state");
    fill(&state);
    actor.finish().exited(7);
    fill(&state);
    let shown = scene.cerco(&["show", "last"]).succeed();
    assert!(shown.contains("exit 7 after") && shown.contains("WAIT FOR ROOM"), "{shown}");

    fs::remove_file(state.join("filler")).unwrap();
    let run = &scene.json(&["verify", "--json"])["runs"][0];
    assert_eq!(run["integrity"], "sealed");
    if Backend::is_rootless() {
        // Its ring ends with its processes.
        assert_eq!(scene.sql("SELECT count(*) AS n FROM gaps WHERE lost = 0")[0]["n"], 1);
    } else {
        assert_eq!((&run["denied"], &run["lost"]), (&1.into(), &0.into()));
    }
    assert_eq!(leftovers(), [] as [PathBuf; 0]);
}

#[test]
fn prune_frees_space() {
    let mut scene = Scene::new(User::Normal);
    let actor = actor_on_small_disk(&mut scene, &format!("{BULK}; actor"));
    let state = scene.root.join("state");
    fill(&state);
    actor.finish().exited(0);
    scene.cerco(&["runs"]).succeed();
    fill(&state);
    assert!(free_bytes(&state) < 4096);

    scene.cerco(&["prune", "--older-than", "0s"]).succeed();
    assert!(free_bytes(&state) > 1 << 20, "{}", free_bytes(&state));
    assert_eq!(scene.json(&["verify", "--json"])["runs"][0]["integrity"], "pruned");
    assert_eq!(leftovers(), [] as [PathBuf; 0]);
}
