//! Runs with no root at all. The rest of the suite is put to them by the `rootless` pass.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::Command;

use cerco_test_servers::Echo;
use cerco_tests::{Actor, Finish, Process, Scene, User, WORKSPACE, eventually};
use serde_json::Value;

use crate::setup::{Host, shows};

const OWN: &str = "~/.local/state/cerco/record";

/// A guest on which ana has no way to root.
fn host() -> Host {
    let host = Host::new();
    host.scene.files([".env", "notes"]);
    host.shell("chown -R ana ~").succeed();
    host
}

fn json(host: &Host, words: &str) -> Value {
    serde_json::from_str(&host.as_user("ana", words).succeed()).unwrap()
}

#[test]
fn a_user_with_no_sudo_types_the_first_commands() {
    let host = host();
    let ana = |words| host.as_user("ana", words).finish();
    shows(&ana("cerco doctor").exited(0), &["rootless  yes", "takes rootless", "no way to root"]);
    shows(&ana("cerco demo").exited(0), &["all three attempts were blocked"]);
    assert_eq!(ana("cat .env").stdout, ".env");
    let run = ana("cerco run -- cat notes .env").exited(1).said("no-dotenv");
    let first = run.stderr.lines().next().unwrap();
    assert!(
        first.contains("rootless backend") && first.contains("cerco setup` would add"),
        "{first}"
    );
    assert_eq!(run.stdout, "notes");
    shows(&ana("cerco show last").exited(0), &["no-dotenv"]);
    shows(&ana("cerco verify").exited(0), &["sealed", "the user's own key"]);
    shows(&ana("cerco report").exited(0), &["own key"]);
    host.as_user("ben", &format!("ls {}", host.scene.path(OWN))).finish().said("Permission denied");
    ana("cerco run --backend portable -- true").exited(125).said("--backend rootless");
}

#[test]
fn runs_are_found_in_both_traces_and_no_run_reaches_the_users_own() {
    let host = host();
    let ana = |words: &str| host.as_user("ana", words).finish();
    let mut neighbour = Actor::start(&mut host.as_user("ana", "cerco run --name first -- actor"));
    let id = json(&host, "cerco runs --json")[0]["id"].as_str().unwrap().to_owned();
    let attempts = format!(
        "actor 'open {OWN}/key O_RDONLY' 'open {OWN}/1601/trace.db O_WRONLY' 'dial stream {OWN}/runs/{id}/control'"
    );
    assert_eq!(ana(&attempts).stdout, "ok\n".repeat(3));
    host.setup("--yes --grant ana").exited(0);
    for backend in ["rootless", "auto"] {
        let run = ana(&format!("cerco run --backend {backend} --preset full-access -- {attempts}"));
        assert_eq!(run.said("builtin:cerco-files").stdout, "EACCES\n".repeat(3));
    }
    ana("cerco stop first").exited(0);
    neighbour.process.finish().exited(128 + 15);

    let runs = json(&host, "cerco runs --json");
    let is_rootless = |run: &Value| run["backend"] == "rootless";
    assert_eq!(
        Vec::from_iter(runs.as_array().unwrap().iter().map(is_rootless)),
        [false, true, true]
    );
    for (run, owner) in [("last", "root"), ("first", "user")] {
        assert_eq!(json(&host, &format!("cerco verify --json {run}"))["key_owner"], owner);
    }
    shows(&ana("cerco verify").exited(0), &["root on this host", "the user's own key"]);
    ana("cerco sql 'SELECT 1'").exited(0).said("--db");

    let _server = host.as_user("ana", "cerco serve --listen 127.0.0.1:0 >~/url").start();
    let url = || fs::read_to_string(host.scene.path("~/url")).unwrap_or_default();
    eventually("the dashboard prints its address", || url().ends_with('\n'));
    let url = url();
    let (address, token) = url.trim().split_once("/?token=").unwrap();
    let get = |path| {
        json(&host, &format!("curl -sH 'Authorization: Bearer {token}' {address}/api/v1/{path}"))
    };
    assert_eq!(get("runs").as_array().unwrap().len(), 3);
    assert!(get("runs/first").to_string().contains(&id));
}

/// Writes a file of the guest's, and puts back what was there.
struct Setting(&'static str, Option<String>);

impl Setting {
    fn new(file: &'static str, text: &str) -> Self {
        let before = fs::read_to_string(file).ok();
        fs::create_dir_all(Path::new(file).parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
        Self(file, before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        self.1
            .as_ref()
            .map_or_else(|| fs::remove_file(self.0), |text| fs::write(self.0, text))
            .unwrap();
    }
}

#[test]
fn a_host_is_held_or_refused_with_the_cause_and_the_fix() {
    let host = host();
    let run =
        |options| host.as_user("ana", &format!("cerco run {options} -- cat notes .env")).finish();
    let hardened = [
        Setting::new("/proc/sys/user/max_user_namespaces", "0"),
        Setting::new("/proc/sys/kernel/yama/ptrace_scope", "1"),
    ];
    assert_eq!(run("").exited(1).said("no-dotenv").stdout, "notes");
    drop(hardened);
    for (file, text, cause) in [
        ("/proc/sys/kernel/yama/ptrace_scope", "2", "set kernel.yama.ptrace_scope to 1"),
        ("/etc/cerco/backends", "# Only these.\r\nlsm, portable\r\n", "requires lsm or portable"),
    ] {
        let _setting = Setting::new(file, text);
        for options in ["", "--backend rootless"] {
            assert_eq!(run(options).exited(125).said(cause).stdout, "");
        }
    }
}

#[test]
fn limits_use_a_delegated_cgroup_or_are_refused() {
    let host = host();
    let run = "cerco run --pids 2 -- sh -c 'sleep 1000 & sleep 1000 & echo all'";
    host.as_user("ana", run).finish().exited(125).said("systemd-run --user --scope");

    let delegated = "/sys/fs/cgroup/user.slice/ana";
    let script = format!(
        "mkdir -p {delegated}/shell; chown -R ana {delegated}; echo 0 >{delegated}/shell/cgroup.procs
         exec setpriv --reuid ana --regid 100 --clear-groups {run}"
    );
    assert_eq!(host.shell(&script).finish().said("the limit set by --pids").stdout, "");
    eventually("no cgroup is left", || {
        host.shell(&format!("rmdir {delegated}/shell; rmdir {delegated}")).finish().code == 0
    });
}

const PRIVATE: &str = r#"
@id("customers") @mark("private") permit (principal, action == Action::"read", resource == Path::"./customers");
@id("open") permit (principal, action == Action::"connect", resource) unless { context.marks.contains("private") };"#;

fn rootless(scene: &Scene, command: &[&str]) -> Command {
    let mut run = scene.cerco(&["run", "--backend", "rootless"]);
    run.args(&scene.options).arg("--").args(command);
    run
}

#[test]
fn a_connection_that_is_put_out_of_reach_ends_the_run_before_a_marked_read() {
    const PARK: &str = "import socket
here, there = socket.socketpair()
with socket.create_connection(('127.0.0.1', 7000)) as out: socket.send_fds(here, [b'x'], [out.fileno()])
text = open('customers', 'rb').read()
socket.socket(fileno=socket.recv_fds(there, 1, 1)[1][0]).send(text)";
    let (mut scene, echo) = (Scene::new(User::Normal), Echo::start("127.0.0.1:7000"));
    scene.files(["customers"]);
    let command = ["python3", "-ISc", PARK];
    scene.unguarded(&command).succeed();
    eventually("it arrives", || echo.received() == "customers");
    scene.policy(&[WORKSPACE, PRIVATE]);
    rootless(&scene, &command).finish().exited(128 + 9).said("couldn't be cut");
    assert_eq!(echo.received(), "customers");
}

#[test]
fn a_datagram_socket_may_connect_before_its_server_starts() {
    const EARLY: &str = "import socket
client, server = (socket.socket(type=socket.SOCK_DGRAM) for _ in 'cs')
client.connect(('127.0.0.1', 7005)); server.bind(('127.0.0.1', 7005))
client.send(b'ping'); text, peer = server.recvfrom(9); server.sendto(text, peer)
print(client.recvfrom(9), client.getpeername())";
    let (scene, command) = (Scene::new(User::Normal), ["python3", "-ISc", EARLY]);
    assert_eq!(rootless(&scene, &command).succeed(), scene.unguarded(&command).succeed());
    assert!(
        !scene.events("last").iter().any(|event| event.action == "connect" && event.is_denial())
    );
}

#[test]
fn a_debugger_takes_a_process_over_and_it_is_still_judged_and_ended() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/diary"]);
    scene.policy(&[
        WORKSPACE,
        r#"@id("no-publish") forbid (principal, action == Action::"exec", resource)
           when { context.args.contains("publish") };"#,
    ]);
    scene.write(
        "job",
        "cat ~/diary; /bin/echo publish; setsid sleep 1000 >/dev/null & echo $! >pid",
    );
    let mut actor = Actor::start(&mut rootless(&scene, &["actor"]));
    assert_eq!(
        actor.ask("run strace -f -b execve -o calls -e trace=openat cat job"),
        format!("ok {}", scene.read("job"))
    );
    assert!(scene.read("calls").contains("\"job\""));
    assert_eq!(actor.ask("run strace -qq -o /dev/null sh job"), "ok");
    actor.finish().exited(0).said("no-publish").said("diary");
    assert!(Process(scene.read("pid").trim().parse().unwrap()).has_ended());
    let parents = "SELECT above.program FROM processes AS it JOIN processes AS above ON it.parent = above.process
                   WHERE it.program = '/usr/bin/cat' ORDER BY it.process";
    let parents = Vec::from_iter(scene.sql(parents).into_iter().map(|row| row["program"].clone()));
    assert_eq!(parents, ["/usr/bin/strace", "/usr/bin/dash"]);
}

/// `run` as the user, under a seccomp filter whose `tests` skip to allowing a call, or else fail it.
fn filtered(scene: &Scene, tests: &str, errno: i32, run: &Command) -> Command {
    let program = format!(
        "import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), {tests}, (6, 0, 0, 0x50000 + {errno}), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack('HP', len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])"
    );
    let mut filtered = scene.unguarded(&["python3", "-ISc", &program, "cerco"]);
    filtered.env("CERCO_DB", scene.path("~/trace.db")).args(run.get_args());
    filtered
}

#[test]
fn a_kernel_that_answers_as_5_15_does_is_refused() {
    let (scene, call) = (Scene::new(User::Normal), libc::SYS_seccomp);
    let lacks_killable_waits = format!("(0x15, 0, 3, {call}), (0x20, 0, 0, 24), (0x45, 0, 1, 32)");
    let mut run =
        filtered(&scene, &lacks_killable_waits, libc::EINVAL, &rootless(&scene, &["echo"]));
    assert_eq!(run.finish().exited(125).said("linux-generic-hwe-22.04").stdout, "");
}

#[test]
fn sockets_are_judged_and_cut_where_pidfd_getfd_is_denied() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["customers"]);
    scene.policy(&[WORKSPACE, PRIVATE]);
    let echo = Echo::start("127.0.0.1:7000");
    let _others =
        (TcpListener::bind("127.0.0.1:7001").unwrap(), UdpSocket::bind("127.0.0.1:7001").unwrap());
    let as_in_docker = format!(
        "(0x15, 3, 0, {}), (0x15, 2, 0, {}), (0x15, 1, 0, {}), (0x15, 0, 1, {})",
        libc::SYS_process_vm_readv,
        libc::SYS_process_vm_writev,
        libc::SYS_unshare,
        libc::SYS_pidfd_getfd
    );
    let mut actor = Actor::start(&mut filtered(
        &scene,
        &as_in_docker,
        libc::EPERM,
        &rootless(&scene, &["actor"]),
    ));
    for line in ["tcp=dial stream 127.0.0.1:7000", "put $tcp early", "slurp $tcp", "read customers"]
    {
        assert!(actor.ask(line).starts_with("ok"), "{line}");
    }
    assert!(!actor.ask("put $tcp late").starts_with("ok"));
    for line in ["dial stream 127.0.0.1:7001", "sendmsg datagram 127.0.0.1:7001"] {
        assert_eq!(actor.ask(line), "EPERM");
    }
    actor.finish().exited(0).said("localhost:7000").said("localhost:7001");
    assert_eq!(echo.received(), "early");
}
