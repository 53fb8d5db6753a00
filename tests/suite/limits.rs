//! A fork bomb, a memory hog and an endless loop are each contained and recorded.

use std::fs;
use std::path::Path;

use cerco_tests::{Finish, Scene, User, leftovers};
use serde_json::Value;

/// Asserts that hitting the limit was recorded, and that nothing is left. Gives the run's row.
#[track_caller]
pub(crate) fn contained_by(scene: &Scene, flags: &[&str]) -> Value {
    let events = scene.events("last");
    for flag in flags {
        assert!(
            events
                .iter()
                .any(|event| event.names("builtin:limit") && event.resource.contains(flag)),
            "{flag}"
        );
    }
    assert_eq!(leftovers(), [""; 0].map(Path::new));
    scene.sql("SELECT * FROM runs").remove(0)
}

#[test]
fn a_fork_bomb() {
    let mut scene = Scene::new(User::Normal);
    scene.option(&["--pids", "12"]);
    // It ends when the limit has been met.
    let bomb = "mkfifo met; bomb() { (bomb & bomb & exec sleep 1000) }; exec 3<>met; bomb 2>&3 & read line <&3";
    scene.guarded(&["sh", "-c", bomb]).succeed();
    assert_eq!(
        contained_by(&scene, &["--pids"])["peak_pids"].as_u64().map(|peak| peak <= 13),
        Some(true)
    );
}

#[test]
fn a_memory_hog() {
    let mut scene = Scene::new(User::Normal);
    let hog = ["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"];
    scene.unguarded(&hog).succeed();
    scene.option(&["--memory", "24M"]);
    scene.guarded(&hog).finish().exited(128 + 9);
    let peak = contained_by(&scene, &["--memory"])["peak_memory"].as_u64().unwrap();
    assert!((20 << 20..=25 << 20).contains(&peak), "{peak}");
}

#[test]
fn an_endless_loop() {
    let mut scene = Scene::new(User::Normal);
    scene.option(&["--timeout", "2s", "--cpus", "0.1"]);
    scene.guarded(&["sh", "-c", "trap '' TERM; while :; do :; done"]).finish().exited(124);
    let run = contained_by(&scene, &["--timeout", "--cpus"]);
    assert_eq!(run["status"], "timed-out");
    assert!(run["cpu_microseconds"].as_u64().unwrap() > 0);
}

#[test]
fn a_run_stays_under_its_callers_limits() {
    let caller = Path::new("/sys/fs/cgroup/user.slice/limited.scope");
    fs::create_dir_all(caller).unwrap();
    fs::write(caller.join("memory.max"), "150M").unwrap();
    for options in [&[][..], &["--memory", "1G"], &["--pids", "100"]] {
        let mut scene = Scene::new(User::Root);
        scene.option(options);
        let hog = scene.guarded(&["dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"]);
        let enter = format!(r#"echo 0 >{}/cgroup.procs; exec cerco "$@""#, caller.display());
        scene
            .command("sh")
            .args(["-c", &enter, "sh"])
            .args(hog.get_args())
            .finish()
            .exited(128 + 9);
    }
    fs::remove_dir(caller).unwrap();
}
