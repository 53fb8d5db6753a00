//! Typed by an ordinary user, a guarded command feels like the command itself.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use cerco_tests::{Actor, Backend, Finish, Scene, Terminal, User};

/// `cerco run --`, as it is typed.
fn prefix() -> String {
    format!("cerco run --backend {} --", Backend::under_test().name())
}

/// A shell script of the normal user's, with all their groups.
fn typed(scene: &Scene, script: &str) -> Command {
    let mut shell = scene.command("setpriv");
    shell.args(["--reuid=1500", "--regid=1500", "--init-groups", "bash", "-c", script]);
    shell
}

#[test]
fn it_elevates_itself_and_the_command_gets_the_users_own_setting() {
    let scene = Scene::new(User::Normal);
    scene.program(
        "bin/report",
        "#!/bin/sh\nid; umask; ulimit -n; pwd; echo $PATH $HOME $COLOUR; cat; cat <&7",
    );
    let script = |prefix: &str| {
        format!(
            "umask 027; ulimit -n 300; export PATH=$PWD/bin:$PATH COLOUR=teal; echo piped | {prefix} report 7<<<seventh"
        )
    };
    let unguarded = typed(&scene, &script("")).succeed();
    assert!(
        unguarded.contains("testers") && unguarded.ends_with("teal\npiped\nseventh\n"),
        "{unguarded}"
    );
    assert_eq!(typed(&scene, &script(&prefix())).succeed(), unguarded);

    // sudo drops cerco's variables, like any others.
    let through_sudo =
        format!("sudo --preserve-env=CERCO_DB,CERCO_STATE_DIR {} sh -c 'id; echo $HOME'", prefix());
    let identity = unguarded.lines().next().unwrap();
    assert_eq!(
        typed(&scene, &through_sudo).succeed(),
        format!("{identity}\n{}\n", scene.path("~"))
    );
}

#[test]
fn neither_the_command_nor_its_policy_borrows_roots_rights() {
    let scene = Scene::new(User::Normal);
    assert_eq!(typed(&scene, "sudo id -u").succeed(), "0\n");
    let escalate = prefix().replace(" run ", " run --preset full-access ") + " sudo -n id -u";
    assert_eq!(typed(&scene, &escalate).finish().exited(1).stdout, "");

    std::fs::write(scene.policy_file(), "only root may read this").unwrap();
    std::fs::set_permissions(scene.policy_file(), PermissionsExt::from_mode(0o600)).unwrap();
    let run =
        typed(&scene, &format!("cerco run --policy {} -- true", scene.policy_file().display()))
            .finish();
    assert!(!run.exited(125).said("ermission denied").stderr.contains("only root"));
}

#[test]
fn a_secret_passes_through_sudo_on_no_command_line() {
    let scene = Scene::new(User::Normal);
    let value = "made-up-key-0123456789-abcdefghijklmnop";
    let options = " run --secret KEY=api.example.test --allow-host api.example.test ";
    let mut actor = Actor::start(
        typed(&scene, &(prefix().replace(" run ", options) + " actor")).env("KEY", value),
    );
    let placeholder = actor.ask("run printenv KEY");
    assert!(placeholder.starts_with("ok ") && !placeholder.contains(value), "{placeholder}");
    let command_lines =
        scene.command("sh").args(["-c", "cat /proc/[0-9]*/cmdline"]).finish().stdout;
    assert!(command_lines.contains("sudo") && !command_lines.contains(value));
    actor.finish().exited(0);
}

#[test]
fn the_default_trace_is_roots_and_only_its_user_reads_it() {
    let scene = Scene::new(User::Normal);
    let as_user = |script: &str| {
        typed(&scene, script).env_remove("CERCO_DB").env_remove("CERCO_STATE_DIR").finish()
    };
    as_user(&format!("{} true", prefix())).exited(0);
    let trace = "/var/lib/cerco/1500/trace.db";
    assert_eq!(std::fs::metadata(trace).unwrap().uid(), 0);
    assert!(as_user("cerco events last").exited(0).stdout.contains("/usr/bin/true"));
    as_user("cerco verify").exited(0);
    let attempts = as_user(&format!("actor 'open {trace} O_WRONLY' 'unlink {trace}'"));
    assert_eq!(attempts.stdout, "EACCES\nEACCES\n");

    let mut stranger = scene.command("setpriv");
    stranger.args([
        "--reuid=1600",
        "--regid=1500",
        "--clear-groups",
        "actor",
        &format!("open {trace} O_RDONLY"),
    ]);
    assert_eq!(stranger.succeed(), "EACCES\n");
}

#[test]
fn the_home_is_the_workspace_only_when_named() {
    let mut scene = Scene::new(User::Normal);
    for folder in [scene.path("~"), "/".to_owned()] {
        scene.guarded(&["true"]).current_dir(folder).finish().exited(125).said("--workspace");
    }
    scene.option(&["--workspace", &scene.path("~")]);
    scene.guarded(&["touch", "new"]).current_dir(scene.path("~")).succeed();
}

#[test]
fn pipes_and_fatal_signals_behave() {
    let scene = Scene::new(User::Normal);
    let script = |prefix: &str| {
        format!(
            "{prefix} yes | head -1; echo ${{PIPESTATUS[0]}}
            mkfifo started; {prefix} sh -c 'trap \"echo ending; exit 9\" TERM; sleep 1000 >/dev/null 2>&1 & echo $! >started; wait' &
            sleeper=$(cat started); kill $!; wait $!; echo $?; kill $sleeper; rm started"
        )
    };
    for prefix in [String::new(), prefix()] {
        assert_eq!(typed(&scene, &script(&prefix)).succeed(), "y\n141\nending\n9\n", "{prefix}");
    }
}

#[test]
fn resizing_suspending_and_interrupting_behave() {
    let program = r#"
import os, select, signal, time
def say(text): os.write(1, f"{text}\n".encode())
def size(): return "{1} {0}".format(*os.get_terminal_size(os.open("/dev/tty", os.O_RDWR)))
interrupts = iter(range(1, 9))
signal.signal(signal.SIGWINCH, lambda *_: say(f"size {size()}"))
signal.signal(signal.SIGINT, lambda *_: say(f"interrupt {next(interrupts)}"))
os.system("cat .env >/dev/null 2>&1")
say(f"ready {size()}")
line = ""
while line != "end":
    if select.select([0], [], [], 0.2)[0]:
        line = os.read(0, 99).decode().strip()
        say(f"heard {line}")
signal.signal(signal.SIGINT, signal.SIG_DFL)
say("sleeping")
time.sleep(1000)"#;
    for (user, prefix) in
        [(User::Normal, String::new()), (User::Normal, prefix()), (User::Root, prefix())]
    {
        let scene = Scene::new(user);
        scene.files([".env"]);
        scene.write("program", program);
        let mut terminal = Terminal::open(&scene);
        terminal.press(&format!("{prefix} python3 -IS program\n"));
        terminal.until("ready 24 80");

        terminal.resize(50, 132);
        let mut meanwhile = terminal.until("size 50 132");
        terminal.press("\x03");
        meanwhile += &terminal.until("interrupt 1");
        terminal.press("one\n");
        meanwhile += &terminal.until("heard one");
        assert!(!meanwhile.contains("cerco") && !meanwhile.contains("interrupt 2"), "{meanwhile}");

        terminal.press("\x1a");
        terminal.until("Stopped");
        terminal.until(Terminal::PROMPT);
        terminal.press("fg\n");
        terminal.until("python3 -IS program");
        terminal.press("end\n");
        terminal.until("sleeping");
        terminal.press("\x03");
        terminal.until(Terminal::PROMPT);
        terminal.press("echo status $?\n");
        terminal.until("status 130");
    }
}
