//! The tools of Linux that cerco is compared with.

use std::fs;
use std::process::Command;

use cerco_tests::{Finish, Running, Scene, eventually};

use crate::guard::Guard;

/// Enforces rules like the default preset's, and records nothing.
pub(crate) struct AppArmor;

impl AppArmor {
    pub(crate) fn load(scene: &Scene) -> Self {
        let profile = format!(
            "abi <kernel>,
            profile bench flags=(attach_disconnected) {{
                /{{usr,etc,proc,sys}}/** rmix, /dev/** rw, /tmp/** rw, {0}/work-*/ r, {0}/work-*/** rwlkmix,
                deny /**/.env* r, deny {0}/.ssh/** rw, deny {0}/*/.git/hooks/** w,
                network, signal, unix,
            }}",
            scene.path("~")
        );
        scene.write("~/profile", profile);
        scene.files(["~/work-xx/.env", "~/work-xx/notes"]);
        scene
            .command("apparmor_parser")
            .args(["--replace", "--skip-cache", &scene.path("~/profile")])
            .succeed();
        let [notes, env] = ["notes", ".env"].map(|name| scene.path(&format!("~/work-xx/{name}")));
        assert_eq!(Self.command(scene, &["cat", &notes, &env]).finish().exited(1).stdout, "notes");
        Self
    }
}

impl Guard for AppArmor {
    fn name(&self) -> &str {
        "AppArmor"
    }

    fn command(&self, scene: &Scene, command: &[&str]) -> Command {
        scene.unguarded(&[&["aa-exec", "--profile", "bench", "--"], command].concat())
    }
}

/// Records, and enforces nothing.
pub(crate) struct Strace;

impl Guard for Strace {
    fn name(&self) -> &str {
        "strace"
    }

    fn command(&self, scene: &Scene, command: &[&str]) -> Command {
        let log = scene.path("~/strace.log");
        let strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=%file,%network", "-o", &log];
        scene.unguarded(&[&strace, command].concat())
    }

    fn prove(&self, scene: &Scene, operations: u64) {
        assert!(scene.read("~/strace.log").lines().count() as u64 >= operations);
    }
}

/// Records, and enforces nothing. Once started, it slows every later process of this boot.
pub(crate) struct Auditd {
    _daemon: Running,
}

impl Auditd {
    pub(crate) fn start(scene: &Scene) -> Self {
        scene.make("~/audit", |path| fs::create_dir(path));
        std::os::unix::fs::chown(scene.path("~/audit"), Some(0), Some(0)).unwrap();
        let settings = format!(
            "log_file = {}\nlog_format = RAW\nflush = INCREMENTAL_ASYNC\nfreq = 50\n\
             max_log_file_action = IGNORE\nspace_left = 2\nadmin_space_left = 1\n",
            scene.path("~/audit/log")
        );
        fs::create_dir_all("/etc/audit/plugins.d").unwrap();
        fs::write("/etc/audit/auditd.conf", settings).unwrap();
        let daemon = scene.command("auditd").arg("-n").start();
        eventually("auditd starts", || Self::status(scene, "pid") != 0);
        let calls = "open,openat,execve,connect,mkdir,mkdirat,unlink,unlinkat,rename,fchmod,fchown,utimensat";
        let user = format!("uid={}", scene.user.id());
        scene.command("auditctl").args(["-b", "8192"]).succeed();
        scene
            .command("auditctl")
            .args(["-a", "always,exit", "-F", "arch=b64", "-S", calls, "-F", &user])
            .succeed();
        Self { _daemon: daemon }
    }

    fn status(scene: &Scene, field: &str) -> u64 {
        let status = scene.command("auditctl").arg("-s").succeed();
        status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(' ')?.parse().ok())
            .unwrap()
    }
}

impl Guard for Auditd {
    fn name(&self) -> &str {
        "auditd"
    }

    fn command(&self, scene: &Scene, command: &[&str]) -> Command {
        fs::write(scene.path("~/audit/log"), "").unwrap();
        scene.unguarded(command)
    }

    fn defers_work(&self) -> bool {
        true
    }

    fn settle(&self, scene: &Scene) {
        let mut size = None;
        eventually("auditd is idle", || {
            let now = fs::metadata(scene.path("~/audit/log")).unwrap().len();
            size.replace(now) == Some(now)
        });
    }

    fn prove(&self, scene: &Scene, operations: u64) {
        assert_eq!(Self::status(scene, "lost"), 0);
        let recorded = scene
            .command("grep")
            .args(["-c", "^type=SYSCALL", &scene.path("~/audit/log")])
            .succeed();
        assert!(recorded.trim().parse::<u64>().unwrap() >= operations);
    }
}
