//! A trace on a disk that is really full.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use cerco_tests::{Actor, Finish, Scene, User, WORKSPACE, leftovers};

/// Takes all the space there is.
fn fill(folder: &Path) {
    let mut filler =
        fs::File::options().create(true).append(true).open(folder.join("filler")).unwrap();
    for size in [1 << 16, 1] {
        while filler.write_all(&vec![1; size]).and_then(|()| filler.sync_data()).is_ok() {}
    }
}

fn free_bytes(folder: &Path) -> u64 {
    let disk = rustix::fs::statvfs(folder).unwrap();
    disk.f_bavail * disk.f_frsize
}

/// An actor on a small disk, which has stored some megabytes of command lines.
fn actor_on_small_disk(scene: &mut Scene) -> Actor {
    scene.files(["notes", "~/diary"]);
    scene.policy(&[WORKSPACE]);
    let options = ["-t", "tmpfs", "-o", "size=16M,mode=755", "tmpfs"];
    scene.command("mount").args(options).arg(scene.root.join("state")).succeed();
    let script = "long=$(printf %0100000d 0); for n in $(seq 20); do /bin/true $n $long; done; actor; exit 7";
    let actor = Actor::start(&mut scene.guarded(&["sh", "-c", script]));
    let database = rusqlite::Connection::open(scene.database()).unwrap();
    let sql = "SELECT count(*) FROM processes WHERE program LIKE '%/actor'";
    cerco_tests::eventually("they are stored", || {
        database.query_row(sql, [], |row| row.get(0)) == Ok(1)
    });
    actor
}

#[test]
fn a_run_keeps_its_outcome_and_loses_no_record() {
    let mut scene = Scene::new(User::Normal);
    let mut actor = actor_on_small_disk(&mut scene);
    let state = scene.root.join("state");
    fill(&state);
    assert_eq!(actor.ask("read ~/diary"), "EACCES");
    fill(&state);
    actor.finish().exited(7);
    fill(&state);
    let shown = scene.cerco(&["show", "last"]).succeed();
    assert!(shown.contains("exit 7") && !shown.contains("no gaps"), "{shown}");

    fs::remove_file(state.join("filler")).unwrap();
    let run = &scene.json(&["verify", "--json"])["runs"][0];
    assert_eq!(
        (&run["integrity"], &run["denied"], &run["lost"]),
        (&"sealed".into(), &1.into(), &0.into())
    );
    assert_eq!(leftovers(), [] as [PathBuf; 0]);
}

#[test]
fn prune_frees_space() {
    let mut scene = Scene::new(User::Normal);
    let actor = actor_on_small_disk(&mut scene);
    let state = scene.root.join("state");
    fill(&state);
    actor.finish().exited(7);
    fill(&state);
    assert_eq!(free_bytes(&state), 0);

    scene.cerco(&["prune", "--older-than", "0s"]).succeed();
    assert!(free_bytes(&state) > 3 << 19, "{}", free_bytes(&state));
    assert_eq!(scene.json(&["verify", "--json"])["runs"][0]["integrity"], "pruned");
    assert_eq!(leftovers(), [] as [PathBuf; 0]);
}
