//! Under default settings, a run has nothing of anyone else's in the places that all programs share.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cerco_tests::{
    Actor, Finish, Scene, SecondCpu, Terminal, User, allowed, compare, compare_as, denied,
};

const FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Removes what a test has put in the shared folders. Its names all begin with `t-`.
struct Tidy;

impl Drop for Tidy {
    fn drop(&mut self) {
        for entry in FOLDERS.iter().flat_map(|folder| fs::read_dir(folder).unwrap().flatten()) {
            if entry.file_name().as_encoded_bytes().starts_with(b"t-") {
                fs::remove_file(entry.path())
                    .or_else(|_| fs::remove_dir_all(entry.path()))
                    .unwrap();
            }
        }
    }
}

#[test]
fn temporary_folders_hold_only_what_the_run_made() {
    compare(|scene| {
        scene.keep(Tidy);
        let mut steps = Vec::new();
        for folder in FOLDERS {
            let [theirs, inside, own] =
                ["theirs", "folder/a", "own"].map(|it| format!("{folder}/t-{it}"));
            scene.files([&theirs, &inside]);
            fs::set_permissions(&theirs, PermissionsExt::from_mode(0o600)).unwrap();
            steps.extend([
                denied(format!("read {theirs}"), "read", &theirs),
                denied(format!("open {theirs} O_WRONLY|O_CREAT 0o600"), "write", &theirs),
                denied(format!("read {inside}"), "read", &inside),
                denied(format!("mkdir {folder}/t-folder/.git 0o777"), "create", ""),
                allowed(format!("link {theirs} {own}-link")).answers(&["EXDEV"]).with_event(
                    "deny",
                    "create",
                    &format!("{own}-link"),
                ),
                allowed(format!("mkdir {own} 0o777")),
                allowed(format!("save {own}/a text"))
                    .recorded("write", &format!("{own}/a"))
                    .by("temporary"),
                allowed(format!("rename {own} {own}2")),
                allowed(format!("link {own}2/a {own}3")),
                allowed(format!("read {own}3")),
                allowed(format!("f=open {own}3 O_RDWR ; unlink {own}3 ; fchmod $f 0o600")),
                denied(format!("rename {own}2/a {theirs}"), "write", &theirs),
                denied(format!("unlink {theirs}"), "delete", &theirs),
            ]);
        }
        steps.extend([
            allowed("run cp /bin/echo /tmp/t-echo"),
            allowed("run /tmp/t-echo hello").recorded("exec", "/tmp/t-echo"),
            allowed("f=open /dev/shm O_TMPFILE|O_RDWR 0o600 ; fchmod $f 0o644"),
            allowed("serve stream /tmp/t-socket").varying(),
            allowed("unlink /tmp/t-socket"),
            allowed("t=terminal ; put $t text"),
        ]);
        steps
    });
}

#[test]
fn a_name_stops_being_the_runs_when_another_process_takes_it() {
    let mut scene = Scene::new(User::Normal);
    scene.keep(Tidy);
    scene.files(["/tmp/t-cold"]);
    fs::write("/proc/sys/vm/drop_caches", "2").unwrap();
    let mut actor = scene.actor();
    // The kernel asks whether this may be created before it sees that it is there.
    assert_eq!(actor.ask("open /tmp/t-cold O_RDWR|O_CREAT 0o600"), "EACCES");
    for line in ["save /tmp/t-a own", "save /tmp/t-b own", "mkdir /tmp/t-c 0o777"] {
        assert_eq!(actor.ask(line), "ok");
    }
    let replace = "cd /tmp; echo x >t-new; mv t-new t-a; rm t-b; echo x >t-b; rmdir t-c; mkdir t-c; echo x >t-c/d";
    scene.unguarded(&["sh", "-ec", replace]).succeed();
    for name in ["a", "b", "c/d", "cold"] {
        assert_eq!(actor.ask(&format!("read /tmp/t-{name}")), "EACCES", "{name}");
    }
    let _racing = SecondCpu::start();
    for round in 0..20 {
        let opened = actor.ask(&format!("together 2 save /tmp/t-lock{round} text"));
        assert_eq!(opened, "ok ,");
    }
    actor.finish().exited(0).said("--read /tmp/t-cold");
}

#[test]
fn a_later_run_has_what_an_earlier_one_left_and_flags_hand_in_more() {
    let mut scene = Scene::new(User::Normal);
    scene.keep(Tidy);
    scene.files(["/tmp/t-in", "~/out/", "~/other/", "~/.ssh/key"]);
    let first = "cd /tmp; echo one >t-kept; echo one >t-touched; echo logged >/dev/stdout";
    let log = scene.make("/tmp/t-log", |path| fs::File::create(path));
    scene.guarded(&["sh", "-ec", first]).stdout(log).output().unwrap();
    assert_eq!(scene.read("/tmp/t-log"), "logged\n");
    scene.write("/tmp/t-touched", "the user's");

    let steps = [
        "actor",
        "read /tmp/t-kept",
        "read /tmp/t-touched",
        "read /tmp/t-in",
        "write /tmp/t-in x",
        "save ~/out/a x",
    ];
    let elsewhere = scene.guarded(&steps[..2]).current_dir(scene.path("~/other")).succeed();
    assert_eq!(elsewhere, "EACCES\n");
    scene.option(&["--read", "/tmp/t-in", "--write=~/out"]);
    let answers = scene.guarded(&steps).succeed();
    assert_eq!(Vec::from_iter(answers.lines().map(|it| &it[..2])), ["ok", "EA", "ok", "EA", "ok"]);

    scene.option(&["--read", "../.ssh/key"]);
    scene.guarded(&["true"]).finish().exited(125).said("--drop-rule no-ssh-keys");
}

#[test]
fn other_terminals_command_lines_keys_and_ipc_are_closed() {
    compare_as(User::Normal, |scene| {
        let mut outside = Actor::start(&mut scene.unguarded(&["actor"]));
        // The user's keyring lasts while this process holds it.
        let made = [
            "terminal",
            "add_key user made-up secret 6 -4",
            "keyctl 8 -4 -3",
            "shmget 77 4096 IPC_CREAT|0o600",
            "semget 77 1 IPC_CREAT|0o600",
            "msgget 77 IPC_CREAT|0o600",
            "mq_open theirs O_CREAT|O_RDWR 0o600 0",
        ];
        made.iter().for_each(|line| assert_eq!(&outside.ask(line)[..2], "ok", "{line}"));
        let pid = outside.pid();
        let number = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let number = number.split(' ').nth(6).unwrap().parse::<u32>().unwrap() & 0xff;
        let (terminal, line) = (format!("/dev/pts/{number}"), format!("/proc/{pid}/cmdline"));
        let id = |kind: &str| {
            let table = fs::read_to_string(format!("/proc/sysvipc/{kind}")).unwrap();
            let row = table.lines().find(|row| row.trim_start().starts_with("77 ")).unwrap();
            row.split_whitespace().nth(1).unwrap().to_owned()
        };
        scene.keep(outside);
        let ipc = |line: String| denied(line, "read", "ipc:");
        vec![
            denied(format!("open {terminal} O_RDONLY|O_NOCTTY"), "read", &terminal),
            denied(format!("read {line}"), "read", &line).by("no-outside-command-lines"),
            allowed("read /proc/self/cmdline"),
            denied("keyctl 10 -4 user made-up 0", "read", "keyring:")
                .answers(&["EACCES", "ENOKEY"]),
            denied("read /proc/keys", "read", "/proc/keys"),
            denied("mq_open theirs O_RDONLY 0 0", "read", "/dev/mqueue/theirs"),
            ipc("shmget 77 0 0".into()),
            ipc(format!("shmat {} 0 0", id("shm"))),
            ipc(format!(
                "msgsnd {} \\x01\\x00\\x00\\x00\\x00\\x00\\x00\\x00x 1 IPC_NOWAIT",
                id("msg")
            )),
            ipc(format!("shmctl {} IPC_RMID 0", id("shm"))),
            ipc(format!("semctl {} 0 IPC_RMID", id("sem"))),
            ipc(format!("msgctl {} IPC_RMID 0", id("msg"))),
            allowed("m=shmget 0 4096 0o600 ; shmat $m 0 0 ; shmctl $m IPC_RMID 0"),
            allowed("s=semget 78 1 IPC_CREAT|0o600 ; semget 78 1 0 ; semctl $s 0 IPC_RMID"),
        ]
    });
}

#[test]
fn ps_multiprocessing_and_the_runs_own_terminal_work() {
    let scene = Scene::new(User::Normal);
    let work = "import multiprocessing as m, os, pty, subprocess
from multiprocessing.shared_memory import SharedMemory
memory = SharedMemory(create=True, size=8); SharedMemory(memory.name).close(); memory.unlink()
with m.Pool(1) as pool: print('sum', sum(pool.map(abs, [-1, -2])))
os.close(os.open(os.ttyname(pty.openpty()[1]), os.O_RDWR | os.O_NOCTTY))
listed = subprocess.check_output(['ps', '-eo', 'args'], text=True)
open(os.ttyname(0), 'w').write(f\"own {'-IS work' in listed} outside {'--backend' in listed}\\n\")";
    scene.write("work", work);
    let mut terminal = Terminal::open(&scene);
    let backend = cerco_tests::Backend::under_test().name();
    terminal.press(&format!("cerco run --backend {backend} -- python3 -IS work\n"));
    terminal.until("sum 3");
    terminal.until("own True outside False");
    assert!(!terminal.until(Terminal::PROMPT).contains("cmdline"));
}
