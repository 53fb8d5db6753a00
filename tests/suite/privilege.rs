//! Whatever reads a run's bytes has no privilege, and a run doesn't go on without it.

use std::collections::HashSet;
use std::fs;

use cerco_tests::{Actor, Backend, Finish, Internet, Process, Scene, User, WORKSPACE};
use rustix::process::Signal;

const NO_DELETE: &str = r#"@id("no-delete") forbid (principal, action == Action::"http", resource)
    when { resource.host == "api.example.test" && resource.method == "DELETE" };"#;

/// What a process's descriptors lead to.
fn open_in(process: Process) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{}/fd", process.0)).unwrap().flatten();
    links.filter_map(|link| Some(fs::read_link(link.path()).ok()?.display().to_string())).collect()
}

/// Every Internet socket, and those at which runs hear of their denials.
fn sockets_that_runs_reach() -> HashSet<String> {
    let mut sockets = HashSet::new();
    for (table, column) in [("tcp", 9), ("tcp6", 9), ("udp", 9), ("udp6", 9), ("unix", 6)] {
        let text = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        let lines = text.lines().filter(|line| table != "unix" || line.ends_with("/agent"));
        let inodes = lines.filter_map(|line| line.split_whitespace().nth(column));
        sockets.extend(inodes.map(|inode| format!("socket:[{inode}]")));
    }
    sockets
}

fn has_privilege(process: Process) -> bool {
    let has_capability = |set| u64::from_str_radix(&process.status(set), 16).unwrap() != 0;
    let is_root = |ids| process.status(ids).split(' ').any(|id| id == "0");
    ["CapPrm", "CapEff", "CapAmb"].into_iter().any(has_capability)
        || ["Uid", "Gid", "Groups"].into_iter().any(is_root)
}

fn check_who_has_privilege(user: User) {
    let mut scene = Scene::new(user);
    let internet = Internet::start(&scene);
    scene.policy(&[WORKSPACE, Internet::SITES, NO_DELETE]);
    scene.option(&["--secret", "KEY=api.example.test"]);
    scene.write(
        "calls",
        r#"each='-s -m 120 -o /dev/null -w %{http_code},'
        curl $each -H "X-Api-Key: $KEY" https://api.example.test/ -: $each -X DELETE https://api.example.test/"#,
    );
    let mut actor = Actor::start(&mut internet.reach(scene.guarded(&["actor"])));
    assert_eq!(actor.ask("run sh calls"), "ok 200,403,");
    assert_eq!(internet.web.last().header("x-api-key"), Internet::KEY);

    let (processes, sockets) = (actor.process.processes(), sockets_that_runs_reach());
    let those = |test: &dyn Fn(Process) -> bool| {
        let mut names: Vec<_> =
            processes.iter().filter(|it| test(**it)).map(|it| it.name()).collect();
        names.sort();
        names
    };
    let holds_socket = |process| open_in(process).iter().any(|open| sockets.contains(open));
    // With no root, the supervisor receives the datagrams that may not leave, and parses none.
    let holders = ["cerco", "cerco-network", "cerco-recorder"];
    assert_eq!(those(&holds_socket), holders[usize::from(!Backend::is_rootless())..]);
    for part in ["network", "recorder"].map(|role| actor.process.part(role)) {
        assert!(!has_privilege(part), "{} as {user:?}", part.name());
        assert_eq!([part.status("Seccomp"), part.status("NoNewPrivs")], ["2", "1"]);
        assert_eq!(fs::read(format!("/proc/{}/environ", part.0)).unwrap(), b"");
    }
    let holds_trace = |process| open_in(process).iter().any(|open| open.ends_with("/trace.db"));
    assert_eq!(those(&holds_trace), ["cerco-recorder"]);
    if scene.has_no_root() {
        assert_eq!(those(&has_privilege), [""; 0]);
    } else if user == User::Normal {
        assert_eq!(those(&has_privilege), ["cerco-helper"]);
        for part in ["helper", "recorder"].map(|role| actor.process.part(role).0) {
            let attempts =
                [format!("kill {part} SIGSTOP"), format!("open /proc/{part}/mem O_RDWR")];
            let answers = scene.unguarded(&["actor", &attempts[0], &attempts[1]]).succeed();
            assert_eq!(answers, "EPERM\nEACCES\n");
        }
    }
    actor.finish().exited(0);
    scene.cerco(&["verify"]).succeed();
}

#[test]
fn only_the_helper_has_it() {
    User::BOTH.into_iter().for_each(check_who_has_privilege);
}

fn check_the_death_of(role: &str) {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/diary"]);
    scene.policy(&[WORKSPACE]);
    let mut actor = scene.actor();
    assert_eq!(actor.ask("read ~/diary"), "EACCES");
    let diary = scene.path("~/diary");
    let is_stored = || scene.events("last").iter().any(|event| event.is("deny", "read", &diary));
    // There the ring is the helper's, and what it still holds becomes a gap.
    let loses_ring = scene.has_no_root() && role == "helper";
    if loses_ring {
        cerco_tests::eventually("the denial is stored", is_stored);
    }
    let command = Process(actor.pid());
    actor.process.part(role).signal(Signal::KILL);
    cerco_tests::eventually("the run is ended", || command.has_ended());
    actor.finish().exited(125);
    let run = &scene.json(&["runs", "--json"])[0];
    assert_eq!(run["status"], "interrupted", "{role}");
    assert!(is_stored() && (!loses_ring || run["uncounted_gaps"] == 1), "{role}: {run}");
    assert!(cerco_tests::leftovers().is_empty(), "{role}");
    scene.cerco(&["verify"]).succeed();
}

#[test]
fn a_run_ends_when_one_of_cercos_processes_is_killed() {
    ["helper", "recorder", "network"].into_iter().for_each(check_the_death_of);
}

/// Sets Yama's scope until it is dropped.
struct Yama;

impl Yama {
    const FILE: &str = "/proc/sys/kernel/yama/ptrace_scope";

    fn set(scope: &str) -> Self {
        assert!(fs::exists("/run/guest").unwrap(), "only in a guest");
        fs::write(Self::FILE, scope).unwrap();
        Self
    }
}

impl Drop for Yama {
    fn drop(&mut self) {
        fs::write(Self::FILE, "0").unwrap();
    }
}

#[test]
fn orphans_and_undumpable_processes_are_judged_under_yama() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["notes", "~/diary"]);
    scene.policy(&[WORKSPACE]);
    // PR_SET_DUMPABLE, as programs that hold keys do it.
    let program = "import ctypes, os, time
parent = os.getpid()
if os.fork() == 0:
    while os.getppid() == parent: time.sleep(0.01)
    assert ctypes.CDLL(None).prctl(4, 0) == 0
    for name in 'notes', '../diary':
        try: print(open(name).read())
        except OSError as error: print(error.errno)";
    scene.write("program", program);
    let command = ["sh", "-c", "python3 -IS program | cat"];
    let _yama = Yama::set("1");
    assert_eq!(scene.unguarded(&command).succeed(), "notes\ndiary\n");
    assert_eq!(scene.guarded(&command).succeed(), "notes\n13\n");
    assert!(scene.events("last").iter().any(|event| event.is(
        "deny",
        "read",
        &scene.path("~/diary")
    )));

    let _yama = Yama::set("2");
    let run = scene.guarded(&["cat", "notes"]).finish();
    if Backend::is_portable() {
        run.exited(125).said("ptrace_scope");
    } else {
        assert_eq!(run.exited(0).stdout, "notes");
    }
}
