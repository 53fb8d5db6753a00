//! Limits, in a hierarchy that a real systemd manages.

use std::fs;
use std::path::Path;
use std::process::Command;

use cerco_tests::{Actor, Finish, Running, Scene, User, eventually};

use crate::limits::contained_by;

/// systemd, as the first process of a new pid namespace, with one service.
pub(super) struct Systemd {
    process: Running,
}

impl Systemd {
    const TOP: &str = "/sys/fs/cgroup/machine";
    const SERVICE: &str = "/sys/fs/cgroup/machine/system.slice/job.service";

    pub(super) fn start(scene: &Scene) -> Self {
        scene.write(
            "units/job.service",
            "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/bin/sleep 1000\nTasksMax=40\n",
        );
        // What units with the default dependencies need.
        scene.write("units/sysinit.target", "[Unit]\n");
        let script = format!(
            "mkdir -p {0} /run/systemd
            exec unshare --pid --kill-child --mount-proc --uts --net sh -c '
                echo 0 >{0}/cgroup.procs
                for folder in /run/systemd /etc/systemd/system; do mount -t tmpfs tmpfs $folder; done
                cp -r units /run/systemd
                exec /lib/systemd/systemd --unit job.service --log-target null'",
            Self::TOP
        );
        let mut command = scene.command("sh");
        command.args(["-ec", &script]).env("container", "test");
        command.env("SYSTEMD_UNIT_PATH", "/run/systemd/units:/etc/systemd/system");
        command.env("SYSTEMD_GENERATOR_PATH", "/nonexistent");
        command.env("SYSTEMD_ENVIRONMENT_GENERATOR_PATH", "/nonexistent");
        let process = command.start();
        let processes = || fs::read_to_string(format!("{}/cgroup.procs", Self::SERVICE));
        eventually("the service runs", || processes().is_ok_and(|list| !list.is_empty()));
        Self { process }
    }

    /// The words that run a command in systemd's namespaces, in the workspace.
    pub(super) fn enter(&self, scene: &Scene) -> Vec<String> {
        let kinds = [("mount", "mnt"), ("pid", "pid_for_children"), ("net", "net"), ("uts", "uts")];
        let pid = self.process.pid();
        let options = kinds.map(|(option, file)| format!("--{option}=/proc/{pid}/ns/{file}"));
        let folder = ["env".into(), format!("--chdir={}", scene.path("."))];
        ["nsenter".into()].into_iter().chain(options).chain(folder).collect()
    }

    fn control(&self, scene: &Scene, words: &[&str]) {
        scene.command("env").args(self.enter(scene)).arg("systemctl").args(words).succeed();
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        let read = |file| fs::read_to_string(format!("{}/{file}", Self::TOP)).unwrap();
        fs::write(format!("{}/cgroup.kill", Self::TOP), "1").unwrap();
        eventually("systemd ends", || read("cgroup.events").contains("populated 0"));
        Command::new("find").args([Self::TOP, "-depth", "-type", "d", "-delete"]).succeed();
    }
}

#[test]
fn limits_outlast_a_reload_of_systemd_and_a_run_ends_with_its_limit() {
    let mut scene = Scene::new(User::Root);
    let systemd = Systemd::start(&scene);
    let slice = Path::new(Systemd::SERVICE).parent().unwrap();
    let reload = |scene: &Scene| {
        systemd.control(scene, &["daemon-reload"]);
        // Its answer shows that systemd has been through its cgroups.
        systemd.control(scene, &["is-active", "job.service"]);
    };
    // Left to itself, systemd takes the controller back.
    for folder in [Path::new(Systemd::TOP), slice] {
        fs::write(folder.join("cgroup.subtree_control"), "+cpu").unwrap();
    }
    reload(&scene);
    assert!(!Path::new(Systemd::SERVICE).join("cpu.max").exists());

    scene.option(&["--cpus", "0.5", "--memory", "64M", "--pids", "100"]);
    let enter = format!(r#"echo 0 >{}/cgroup.procs; exec cerco "$@""#, Systemd::SERVICE);
    let mut actor = Actor::start(
        scene.command("sh").args(["-c", &enter, "sh"]).args(scene.guarded(&["actor"]).get_args()),
    );
    let own = fs::read_to_string(format!("/proc/{}/cgroup", actor.pid())).unwrap();
    let own = own.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
    let file = |name| format!("/sys/fs/cgroup{own}/{name}");
    reload(&scene);
    let limits = ["cpu.max", "memory.max", "pids.max"].map(|name| fs::read_to_string(file(name)));
    assert_eq!(limits.map(Result::unwrap), ["50000 100000\n", "67108864\n", "40\n"]);
    assert_eq!(actor.ask("say running"), "ok running");

    fs::write(file("cpu.max"), "max").unwrap();
    actor.process.finish().exited(125).said("--cpus was raised or removed");
    assert_eq!(contained_by(&scene, &["--cpus was raised"])["status"], "interrupted");
}
