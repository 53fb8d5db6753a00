//! Guarding a cgroup that cerco didn't start. `heavy::containers` has the containers.

use std::fs;

use cerco_tests::{Backend, Finish, Scene, User, WORKSPACE};
use rustix::process::Signal;

#[test]
fn a_running_workload_is_guarded_until_cerco_detaches() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["notes", "~/diary"]);
    scene.policy(&[WORKSPACE]);
    let cgroup = "/sys/fs/cgroup/workload";
    fs::create_dir_all(format!("{cgroup}/inner")).unwrap();
    let mut actor = scene.unguarded_actor();
    let pid = actor.pid().to_string();
    fs::write(format!("{cgroup}/inner/cgroup.procs"), &pid).unwrap();

    for target in [["--cgroup", cgroup], ["--pid", &pid]] {
        assert_eq!(actor.ask("read ~/diary"), "ok diary");
        if Backend::is_portable() {
            scene.attach_command(&target).finish().exited(2).said("attach needs lsm or fmod-ret");
            continue;
        }
        let mut cerco = scene.attach(&target);
        assert_eq!(actor.ask("read notes"), "ok notes");
        assert_eq!([actor.ask("read ~/diary"), actor.ask("run cat ~/diary")], ["EACCES", "exit 1"]);
        cerco.signal(Signal::INT);
        cerco.finish().exited(0);

        let mut denials = scene.events("last");
        denials.retain(|event| event.is("deny", "read", &scene.path("~/diary")));
        let programs: Vec<_> = denials.iter().map(|event| &event.json["program"]).collect();
        assert_eq!(programs, ["/usr/local/bin/actor", "/usr/bin/cat"]);
    }
    assert_eq!(actor.ask("read ~/diary"), "ok diary");
    actor.finish().exited(0);
    fs::remove_dir(format!("{cgroup}/inner")).and_then(|()| fs::remove_dir(cgroup)).unwrap();
}

#[test]
fn the_whole_machine_and_cercos_own_cgroup_are_refused() {
    let scene = Scene::new(User::Root);
    for (target, cause) in [
        (["--cgroup", "/sys/fs/cgroup"], "root cgroup"),
        (["--cgroup", "user.slice"], "holds cerco itself"),
        (["--cgroup", "missing"], "no cgroup"),
        (["--pid", "4000000"], "no process"),
        (["--container", "missing"], "missing"),
    ] {
        scene.attach_command(&target).finish().exited(2).said(cause);
    }
}
