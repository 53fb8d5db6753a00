//! A run can't stall its supervisor: not by stopping, nor through its terminal, pipes or sockets.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};

use cerco_tests::{Backend, Finish, Process, Scene, Terminal, User, eventually, leftovers};
use rustix::process::Signal;

/// `cerco run OPTIONS --`, as it is typed. The normal user's goes through sudo.
fn prefix(options: &str) -> String {
    format!("cerco run --backend {} {options} --", Backend::under_test().name())
}

/// `cerco run OPTIONS -- sh job`, in a session of its own with no terminal.
fn detached(scene: &Scene, options: &str) -> Command {
    let line = format!("setsid {} sh job", prefix(options));
    scene.unguarded(&line.split_whitespace().collect::<Vec<_>>())
}

/// The process whose id a job writes to `file`.
fn process_in(scene: &Scene, file: &str) -> Process {
    eventually(file, || scene.exists(file) && scene.read(file).ends_with('\n'));
    Process(scene.read(file).trim().parse().unwrap())
}

#[track_caller]
fn assert_ended_as(scene: &Scene, status: &str) {
    assert_eq!(leftovers(), [""; 0].map(Path::new));
    assert_eq!(scene.json(&["runs", "--json"])[0]["status"], status);
}

const STOPS_ITSELF: &str = "sleep 300 & echo $! >sleeper; kill -STOP $$";

#[test]
fn a_command_that_stops_itself_times_out() {
    for user in User::BOTH {
        let scene = Scene::new(user);
        scene.write("job", STOPS_ITSELF);
        detached(&scene, "--timeout 1s").finish().exited(124);
        assert!(process_in(&scene, "sleeper").has_ended());
        assert_ended_as(&scene, "timed-out");

        // In a script, no shell sees the stop, though sudo passes it on to the script.
        let mut terminal = Terminal::open(&scene);
        scene.write("script", format!("{} sh job; echo status $?", prefix("--timeout 0.5s")));
        terminal.press("exec sh script\n");
        terminal.until("status 124");
    }
}

#[test]
fn a_suspended_job_times_out() {
    let waits = "sleep 300 & echo $! >sleeper; wait";
    for (user, job, keys) in [(User::Normal, STOPS_ITSELF, ""), (User::Root, waits, "\x1a")] {
        let scene = Scene::new(user);
        scene.write("job", job);
        let mut terminal = Terminal::open(&scene);
        terminal.press(&format!("set -b; {} sh job\n", prefix("--timeout 2s")));
        let sleeper = process_in(&scene, "sleeper");
        terminal.press(keys);
        terminal.until("Stopped");
        terminal.until("Exit 124");
        assert!(sleeper.has_ended());
        assert_ended_as(&scene, "timed-out");
    }
}

#[test]
fn a_script_that_the_user_suspended_waits_for_fg() {
    for user in User::BOTH {
        let scene = Scene::new(user);
        scene.write("job", "echo $$ >pid; exec sleep 300");
        scene.write("script", format!("{} sh job; echo status $? | tee next", prefix("")));
        let mut terminal = Terminal::open(&scene);
        terminal.press("sh script\n");
        process_in(&scene, "pid");
        terminal.press("\x1a");
        terminal.until("Stopped");
        scene.cerco(&["stop", "last"]).succeed();
        assert_ended_as(&scene, "stopped");
        assert!(!scene.exists("next"));
        terminal.press("fg\n");
        terminal.until("status 143");
    }
}

#[test]
fn the_rest_of_a_run_is_served_while_its_job_is_stopped() {
    let mut scene = Scene::new(User::Root);
    scene.files([".env"]);
    scene.keep(cerco_test_servers::Resolver::at("127.0.0.9:53", &["api.example.test 127.0.7.1"]));
    scene.write(
        "work",
        "echo $$ >pid; read go <go; cat .env; getent hosts api.example.test >found; exec sleep 300",
    );
    scene.write("job", "mkfifo go; setsid sh work & wait");
    let options =
        "--dns 127.0.0.9:53 --allow-host api.example.test --drop-rule no-private-addresses";
    let mut run = detached(&scene, options).start();
    process_in(&scene, "pid");
    // As `kill -STOP %1` does.
    scene.command("bash").args(["-c", &format!("kill -STOP -- -{}", run.pid())]).succeed();
    eventually("the job stops", || Process(run.pid()).is_stopped());

    scene.write("go", "\n");
    eventually("the name is found", || {
        scene.exists("found") && scene.read("found").contains("127.0.7.1")
    });
    eventually("the denial is stored", || {
        scene.events("last").iter().any(|event| event.is("deny", "read", &scene.path(".env")))
    });
    scene.cerco(&["stop", "last"]).succeed();
    run.finish().exited(128 + 15);
    assert_ended_as(&scene, "stopped");
}

#[test]
fn a_command_that_goes_on_by_itself_hears_signals_again() {
    for user in User::BOTH {
        let scene = Scene::new(user);
        scene.write(
            "job",
            "mkfifo go; trap 'exit 9' TERM; (read go <go; kill -CONT $$) & echo $$ >pid
            kill -STOP $$; sleep 300 & wait $!",
        );
        let mut run = detached(&scene, "").start();
        process_in(&scene, "pid");
        eventually("the job stops", || Process(run.pid()).is_stopped());
        scene.write("go", "\n");
        eventually("the job goes on", || !Process(run.pid()).is_stopped());
        run.signal(Signal::TERM);
        run.finish().exited(9);
    }
}

/// Takes Ctrl-Z as an editor does, and stops in the way that its argument says.
const EDITOR: &str = r#"
import os, signal, sys, termios, tty
cooked = termios.tcgetattr(0)
for turn in range(3):
    tty.setraw(0)
    os.write(1, b"editing %d\r\n" % turn)
    key = os.read(0, 1)
    termios.tcsetattr(0, termios.TCSADRAIN, cooked)
    if key != b"\x1a":
        sys.exit(5)
    os.kill(*eval(sys.argv[1]))"#;

#[test]
fn a_program_that_reads_ctrl_z_itself_is_suspended_and_comes_back() {
    for user in User::BOTH {
        let scene = Scene::new(user);
        scene.write("editor", EDITOR);
        let mut terminal = Terminal::open(&scene);
        terminal.press("stty tostop\n");
        for stop in ["0, signal.SIGTSTP", "0, signal.SIGSTOP", "os.getpid(), signal.SIGSTOP"] {
            terminal.press(&format!("{} python3 -IS editor '{stop}'\n", prefix("")));
            for turn in 0..2 {
                terminal.until(&format!("editing {turn}"));
                terminal.press("\x1a");
                terminal.until("Stopped");
                terminal.until(Terminal::PROMPT);
                terminal.press("fg\n");
            }
            terminal.until("editing 2");
            terminal.press("q");
            terminal.until("operations recorded");
            terminal.until(Terminal::PROMPT);
            terminal.press("echo status $?\n");
            terminal.until("status 5");
        }
    }
}

#[test]
fn ctrl_z_does_nothing_where_no_shell_could_undo_it() {
    let scene = Scene::new(User::Root);
    scene.write("job", "echo ready; read line; echo heard $line; read line");
    let mut terminal = Terminal::open(&scene);
    terminal.press(&format!("exec {} sh job\n", prefix("")));
    terminal.until("ready");
    terminal.press("\x1aone\n");
    terminal.until("heard one");
    terminal.press("two\n");
    terminal.until("operations recorded");
}

#[test]
fn ctrl_z_and_ctrl_c_reach_a_command_in_a_process_group_of_its_own() {
    let scene = Scene::new(User::Root);
    scene.write("job", "echo $$ >pid; exec sleep 300");
    let mut terminal = Terminal::open(&scene);
    terminal.press(&format!("{} timeout 300 sh job\n", prefix("")));
    let sleeper = process_in(&scene, "pid");
    terminal.press("\x1a");
    terminal.until("Stopped");
    terminal.until(Terminal::PROMPT);
    eventually("its child stops", || sleeper.is_stopped());
    terminal.press("fg\n");
    eventually("its child goes on", || !sleeper.is_stopped());
    terminal.press("\x03");
    terminal.until(Terminal::PROMPT);
    terminal.press("echo status $?\n");
    terminal.until("status 130");
}

#[test]
fn what_a_command_does_to_its_terminal_delays_no_timeout() {
    for deed in [
        // It leaves cerco in the background, where writing would stop it.
        "os.system('stty tostop'); os.setpgid(0, 0); os.tcsetpgrp(0, os.getpid())",
        // Output stops, and each line that is typed sends SIGIO to the whole job.
        "termios.tcflow(0, termios.TCOOFF); fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)",
    ] {
        let scene = Scene::new(User::Root);
        scene.write(
            "program",
            format!(
                "import fcntl, os, signal, termios, time
for number in signal.SIGTTOU, signal.SIGIO: signal.signal(number, signal.SIG_IGN)
{deed}
print(os.getpid(), file=open('pid', 'w'), flush=True)
time.sleep(300)"
            ),
        );
        let run = prefix("-v --timeout 2s");
        scene.write("script", format!("trap '' IO; {run} python3 -IS program; echo $? >status"));
        let mut terminal = Terminal::open(&scene);
        terminal.press("exec sh script\n");
        process_in(&scene, "pid");
        terminal.press("\n");
        eventually(deed, || scene.exists("status") && !scene.read("status").is_empty());
        assert_eq!(scene.read("status"), "124\n", "{deed}");
        assert_ended_as(&scene, "timed-out");
    }
}

#[test]
fn a_full_stderr_delays_no_exit_and_loses_no_message() {
    let scene = Scene::new(User::Root);
    scene.write("job", "yes >&2");
    let mut run = detached(&scene, "-v --timeout 0.5s").stderr(Stdio::piped()).spawn().unwrap();
    eventually("cerco exits", || run.try_wait().unwrap().is_some());
    assert_eq!(run.wait().unwrap().code(), Some(124));
    assert_ended_as(&scene, "timed-out");
    let said = std::io::read_to_string(run.stderr.unwrap()).unwrap();
    assert!(said.contains("operations recorded"));
}

#[test]
fn tracing_the_command_delays_no_end() {
    let prelude = "import ctypes, os, signal, time\nlibc = ctypes.CDLL(None)\n";
    // It asks its parent to trace it, so even a fatal signal only stops it.
    let by_parent = "assert libc.ptrace(0, 0, 0, 0) == 0; os.kill(os.getpid(), signal.SIGUSR1)";
    // Its child traces it, and never takes its exit status.
    let by_child = "libc.prctl(0x59616d61, ctypes.c_long(-1))
if os.fork() == 0:
    assert libc.ptrace(0x4206, os.getppid(), 0, 0) == 0
    open('traced', 'w')
    time.sleep(300)
while not os.path.exists('traced'): time.sleep(0.01)
os._exit(6)";
    for (program, options, code) in [(by_parent, "--timeout 1s", 124), (by_child, "", 6)] {
        let scene = Scene::new(User::Root);
        scene.write("program", format!("{prelude}{program}"));
        scene.write("job", "exec python3 -IS program");
        detached(&scene, options).finish().exited(code);
        assert_eq!(leftovers(), [""; 0].map(Path::new));
    }
}

#[test]
fn a_command_that_is_stopped_before_it_starts_times_out() {
    let mut scene = Scene::new(User::Root);
    // cerco waits at this lock while it sets the run up.
    scene.guarded(&["true"]).succeed();
    let lock = std::fs::File::open("/run/cerco/lock").unwrap();
    lock.lock().unwrap();
    scene.option(&["--timeout", "0.5s"]);
    let mut run = scene.guarded(&["sleep", "300"]).process_group(0).start();
    let waiters = || std::fs::read_to_string("/proc/locks").unwrap();
    let inode = lock.metadata().unwrap().ino();
    eventually("cerco waits", || {
        waiters().lines().any(|line| line.contains("->") && line.contains(&format!(":{inode} ")))
    });
    run.signal(Signal::TSTP);
    drop(lock);
    eventually("the job stops", || Process(run.pid()).is_stopped());
    run.finish().exited(124);
}

#[test]
fn busy_sockets_delay_neither_a_stop_nor_a_timeout() {
    let flood = "import os, socket
held = []
while True:
    held = held[-500:] + [socket.socket(socket.AF_UNIX)]
    held[-1].connect(os.environ['CERCO_SOCKET'])
    if len(held) == 500: print(os.getpid(), file=open('pid', 'w'), flush=True)";
    let scene = Scene::new(User::Root);
    scene.write("flood", flood);
    scene.write("job", "exec python3 -IS flood");
    let mut run = detached(&scene, "").start();
    process_in(&scene, "pid");
    let id = scene.sql("SELECT id FROM runs")[0]["id"].as_str().unwrap().to_owned();
    let half_an_order = || {
        let mut client = UnixStream::connect(format!("/run/cerco/runs/{id}/control")).unwrap();
        client.write_all(b"\"res").unwrap();
        client
    };
    let mut slow: Vec<_> = (0..100).map(|_| half_an_order()).collect();
    scene.cerco(&["resume", "last"]).succeed();
    let (mut last, mut reply) = (slow.pop().unwrap(), String::new());
    last.write_all(b"ume\"").and_then(|()| last.shutdown(std::net::Shutdown::Write)).unwrap();
    last.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, r#"{"Ok":""}"#);
    scene.cerco(&["stop", "last"]).succeed();
    run.finish().exited(128 + 15);

    // With the trace locked, answering the agent holds up the supervisor's main thread.
    scene.write("job", "sleep 300 & echo $! >sleeper; exec python3 -IS flood");
    let mut run = detached(&scene, "--timeout 1s").start();
    let sleeper = process_in(&scene, "sleeper");
    let database = rusqlite::Connection::open(scene.database()).unwrap();
    database.execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").unwrap();
    eventually("the run is ended", || sleeper.has_ended());
    drop(database);
    run.finish().exited(124);
}

#[test]
fn cerco_dies_by_the_signal_that_killed_the_command_or_the_supervisor() {
    let scene = Scene::new(User::Root);
    for signal in [libc::SIGSEGV, libc::SIGKILL, libc::SIGRTMIN() + 2] {
        let kill = format!("ulimit -c 0; kill -{signal} $$");
        let output = scene.guarded(&["sh", "-c", &kill]).output().unwrap();
        assert_eq!(output.status.signal(), Some(signal));
    }
    let actor = scene.actor();
    actor.process.supervisor().signal(Signal::KILL);
    actor.finish().exited(128 + 9);
    eventually("the run is tidied", || {
        scene.json(&["runs", "--json"])[0]["status"] == "interrupted" && leftovers().is_empty()
    });
}
