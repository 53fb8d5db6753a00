//! Guarding a cgroup that cerco didn't start. `heavy::containers` has the containers.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use cerco_tests::{Backend, Finish, Process, Scene, User, WORKSPACE, eventually};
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

const ID: &str = "5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed5eed";

/// Makes `podman` and `docker` these scripts, and gives a `PATH` that finds them.
fn engines(scene: &Scene, podman: &str, docker: &str) -> String {
    scene.program("~/bin/podman", format!("#!/bin/sh\n{podman}"));
    scene.program("~/bin/docker", format!("#!/bin/sh\n{docker}"));
    scene.path("~/bin") + ":/usr/local/bin:/usr/bin"
}

#[test]
fn a_container_is_found_by_its_id_and_not_by_a_pid_alone() {
    let mut scene = Scene::new(User::Root);
    scene.files(["~/diary"]);
    scene.policy(&[WORKSPACE]);
    // As in a container that runs systemd.
    let top = format!("/sys/fs/cgroup/docker-{ID}.scope");
    let [mut init, mut service] = ["init.scope", "job.service"].map(|name| {
        let mut actor = scene.unguarded_actor();
        fs::create_dir_all(format!("{top}/{name}")).unwrap();
        fs::write(format!("{top}/{name}/cgroup.procs"), actor.pid().to_string()).unwrap();
        actor
    });
    let pid = init.pid().to_string();
    let (here, elsewhere) = (format!("echo {ID} {pid}"), format!("echo {} {pid}", "ab".repeat(32)));
    let attach = |podman: &str, docker: &str, target: [&str; 2]| {
        scene.attach_command(&target).env("PATH", engines(&scene, podman, docker)).start()
    };
    for (podman, docker, target, cause) in [
        ("false", &*elsewhere, ["--container", "box"], "on another machine"),
        (&elsewhere, &here, ["--container", "box"], "give the id"),
        ("false", "false", ["--pid", &pid], "only systemd itself"),
    ] {
        attach(podman, docker, target).finish().exited(2).said(cause);
    }

    if !Backend::is_portable() {
        assert_eq!(service.ask("read ~/diary"), "ok diary");
        let mut cerco = attach("false", &here, ["--container", "box"]);
        eventually("the service is guarded", || service.ask("read ~/diary") == "EACCES");
        cerco.signal(Signal::TERM);
        cerco.finish().exited(0);
    }
    for actor in [init, service] {
        actor.finish().exited(0);
    }
    scene.command("find").args([&top, "-depth", "-type", "d", "-delete"]).succeed();
}

#[test]
fn a_slice_is_awaited_where_docker_will_put_it_even_after_ctrl_z() {
    let scene = Scene::new(User::Root);
    let attach = |info: &str, parent: &str| {
        let path = engines(&scene, "false", &format!("echo \"{info}\""));
        scene
            .attach_command(&["--cgroup-parent", parent])
            .env("PATH", path)
            .process_group(0)
            .start()
    };
    let local = "systemd|$(uname -r)|[name=seccomp]";
    for (info, parent, cause) in [
        ("systemd|6.0.0-linuxkit|[]", "a-b.slice", "on another machine"),
        ("systemd|$(uname -r)|[name=rootless]", "a-b.slice", "rootless"),
        (local, "/agent", "a slice such as"),
    ] {
        attach(info, parent).finish().exited(2).said(cause);
    }

    let mut cerco = attach(local, "a-b.slice");
    if Backend::is_portable() {
        cerco.finish().exited(2).said("attach needs lsm or fmod-ret");
    } else {
        let status = || scene.cerco(&["sql", "SELECT status FROM runs"]).finish().stdout;
        eventually("cerco has attached", || status().contains("running"));
        assert!(Path::new("/sys/fs/cgroup/a.slice/a-b.slice").exists());
        cerco.signal(Signal::TSTP);
        eventually("the job stops", || Process(cerco.pid()).is_stopped());
        scene.cerco(&["stop", "last"]).succeed();
        cerco.finish().exited(0);
    }
    assert!(!Path::new("/sys/fs/cgroup/a.slice").exists());
}
