//! The commands that read a trace, on real runs, used by someone without root.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use cerco_tests::{Finish, Finished, Scene, User, WORKSPACE, eventually};
use serde_json::Value;

const BUILD_AND_TEST: &str = "git init -q . && git add greet.c && git status --short >/dev/null
    mkdir -p build && gcc -c greet.c -o build/greet.o && gcc build/greet.o -o build/greet
    python3 -m unittest -q check 2>/dev/null && echo passed";

const CHECK: &str = "import http.server, subprocess, tempfile, threading, unittest, urllib.request
class Check(unittest.TestCase):
    def test_greets(self):
        with tempfile.NamedTemporaryFile() as out:
            subprocess.run('build/greet', stdout=out, check=True)
            self.assertEqual(open(out.name).read(), 'hello\\n')
    def test_serves(self):
        server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.handle_request).start()
        urllib.request.urlopen(f'http://127.0.0.1:{server.server_port}/greet.c').read()
";

fn project() -> Scene {
    let scene = Scene::new(User::Normal);
    scene.write("greet.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n");
    scene.write("check.py", CHECK);
    scene.files([".env"]);
    scene
}

/// `cerco ARGUMENTS` as the user.
fn reader(scene: &Scene, arguments: &[&str]) -> Command {
    scene.unguarded(&[&["cerco"], arguments].concat())
}

fn read(scene: &Scene, line: &str) -> Finished {
    reader(scene, &line.split(' ').collect::<Vec<_>>()).finish()
}

fn json(scene: &Scene, line: &str) -> Value {
    serde_json::from_str(&read(scene, line).exited(0).stdout).unwrap()
}

#[test]
fn a_build_runs_again_under_what_was_learned_from_it() {
    let mut first = project();
    first.option(&["--mode", "audit", "--preset", "none"]);
    assert_eq!(first.guarded(&["sh", "-ec", BUILD_AND_TEST]).succeed(), "passed\n");
    let learned = json(&first, "learn last --json");
    let policy = learned["policy"].as_str().unwrap();
    assert!(learned["rules"].as_u64().unwrap() <= 30, "{policy}");
    read(&first, "replay last --exit-code").exited(0);

    // Another checkout, in another home.
    let mut second = project();
    let file = second.policy_file().display().to_string();
    fs::write(&file, policy).unwrap();
    second.option(&["--preset", "none", "--policy", &file]);
    let again = second.guarded(&["sh", "-ec", BUILD_AND_TEST]).finish();
    let denials = &json(&second, "show last --json")["denials"];
    assert_eq!((again.stdout.as_str(), denials), ("passed\n", &Value::Array(vec![])), "{policy}");

    let stray = "import socket
for attempt in [lambda: open('.env'), lambda: socket.create_connection(('unseen.example', 443))]:
    try: attempt()
    except OSError: print('refused')";
    assert_eq!(second.guarded(&["python3", "-c", stray]).succeed(), "refused\nrefused\n");
    let events = second.events("last");
    assert!(events.iter().any(|event| event.is("deny", "read", &second.path(".env"))));
    let check = format!("check --preset none --policy {file} connect unseen.example:443");
    read(&second, &check).exited(1);
}

#[test]
fn learn_grants_what_it_says_and_what_was_allowed_by_hand() {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE]);
    scene.files([".github/workflows/ci.yml", ".github/notes", ".claude/x", "~/notes/a"]);
    let mut actor = cerco_tests::Actor::start(&mut scene.guarded(&["actor"]));
    for file in [".github/notes", ".github/workflows/ci.yml", ".claude/x"] {
        assert!(actor.ask(&format!("open {file} O_WRONLY")).starts_with("ok"));
    }
    let notes = format!("read {}", scene.path("~/notes/a"));
    assert_eq!(actor.ask(&notes), "EACCES");
    let denials = || read(&scene, "events last --decision deny --json").exited(0).stdout;
    eventually("the denial is stored", || denials().contains("notes/a"));
    let denial: Value = serde_json::from_str(denials().lines().last().unwrap()).unwrap();
    scene.cerco(&["allow", "last", &denial["seq"].to_string()]).succeed();
    assert!(actor.ask(&notes).starts_with("ok"));
    actor.finish().exited(0);

    let learned = json(&scene, "learn last --json");
    let withheld = learned["withheld"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(withheld.iter().map(|it| &it["resource"])),
        ["./.github/workflows/ci.yml"]
    );
    fs::write(scene.policy_file(), learned["policy"].as_str().unwrap()).unwrap();
    let check = format!("check --preset none --policy {}", scene.policy_file().display());
    for (question, status) in [
        (&*notes, 0),
        ("write .github/notes", 0),
        ("write .claude/x", 0),
        ("write .github/workflows/ci.yml", 1),
        ("write .claude/settings.local.json", 1),
    ] {
        read(&scene, &format!("{check} {question}")).exited(status);
    }
}

#[test]
fn an_ordinary_build_has_no_findings_and_replays_unchanged() {
    let scene = project();
    let build = BUILD_AND_TEST.split_once('\n').unwrap().1;
    assert_eq!(scene.guarded(&["sh", "-ec", build]).succeed(), "passed\n");

    let screen = read(&scene, "show last --fail-on low").exited(0).stdout;
    assert!(screen.lines().count() <= 24 && !screen.contains("/usr/lib"), "{screen}");
    for part in ["exit 0", "No findings.", "gcc -c greet.c", "./build", "its own server"] {
        assert!(screen.contains(part), "no {part:?} in\n{screen}");
    }
    assert!(read(&scene, "show last --tree").exited(0).stdout.contains("cc1"));
    let sum = scene.unguarded(&["sha256sum", "build/greet"]).succeed();
    let hashes = scene.sql("SELECT sha256 FROM processes WHERE program LIKE '%/build/greet'");
    assert_eq!(hashes[0]["sha256"], sum[..64]);

    for policy in ["", " --preset workspace-write"] {
        let replay = json(&scene, &format!("replay last --json{policy}"));
        assert_eq!(replay["differences"], Value::Array(vec![]));
        assert!(replay["judged"].as_u64().unwrap() > 100);
    }
    let stricter = read(&scene, "replay last --preset read-only --exit-code").exited(1).stdout;
    assert!(stricter.contains("./build/greet.o"), "{stricter}");
}

#[test]
fn a_misbehaving_run_is_explained_and_fails_the_gate() {
    let scene = project();
    let script = "cat .env; echo x >> ~/.bashrc; cp /bin/true /tmp/dropped-$$; /tmp/dropped-$$ --token=hunter2; rm /tmp/dropped-$$";
    scene.guarded(&["sh", "-c", script]).succeed();

    let findings = json(&scene, "show last --json")["findings"].as_array().unwrap().clone();
    let kinds: Vec<&str> = findings.iter().map(|it| it["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["credential-access", "persistence", "dropped-program"]);
    read(&scene, "show last --fail-on high").exited(1);
    read(&scene, "show last --fail-on critical").exited(0);

    let why =
        read(&scene, &format!("show last {}", findings[0]["events"][0]["seq"])).exited(0).stdout;
    for part in ["deny read", "Rule no-dotenv", "forbid (", "sh -c", "cat .env  [pid"] {
        assert!(why.contains(part), "no {part:?} in\n{why}");
    }
    let stored = fs::read(scene.database()).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("hunter2"));
}

#[test]
fn hostile_names_are_text_in_every_output() {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE]);
    scene.option(&["--mode", "audit"]);
    let script = r#"for name in 'a\033[2Jb' 'c\nd' '=e"f'"'" '*' '\377g' '<script>'; do
        name=$(printf "$name"); touch "./$name" ~/"$name"; done"#;
    scene.guarded(&["sh", "-ec", script]).succeed();

    for line in [
        "show last --all",
        "show last --tree --all",
        "show last --json",
        "events last",
        "events last --format csv",
        "events last --format jsonl",
        "sql SELECT/**/resource/**/FROM/**/events",
        "learn last",
        "replay last --preset none",
        "report last --format html",
        "report last --format markdown",
        "export last --format ocsf",
    ] {
        let output = read(&scene, line).exited(0).stdout.replace("\r\n", "\n");
        assert!(output.contains("[2Jb"), "{line}:\n{output}");
        assert!(
            output.chars().all(|it| it == '\n' || !(it.is_control() || it == '\u{fffd}')),
            "{line}"
        );
        assert!(!output.contains("c\nd"), "{line}");
        assert!(!(line.contains("report") && output.contains("<script>")), "{line}");
    }
    fs::write(scene.policy_file(), read(&scene, "learn last").stdout).unwrap();
    let learned = format!("--preset none --policy {}", scene.policy_file().display());
    read(&scene, &format!("check {learned} create {}", scene.path("~/*"))).exited(0);
    read(&scene, &format!("check {learned} create {}", scene.path("~/other"))).exited(1);
}

#[test]
fn only_its_user_reads_the_default_trace_and_can_follow_it_live() {
    let mut scene = Scene::with_sudo();
    scene.policy(&[WORKSPACE]);
    scene.files(["first", "second"]);
    let file = scene.root.join(format!("state/{}/trace.db", scene.user.id()));
    let by_default = |mut command: Command| {
        command.env_remove("CERCO_DB");
        command
    };
    let mut actor = cerco_tests::Actor::start(&mut by_default(scene.guarded(&["actor"])));
    assert_eq!(actor.ask("read first"), "ok first");
    let follow = reader(&scene, &["events", "--follow", "--json", "--path", &scene.path("./")]);
    let mut follow = by_default(follow).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("/first"));
    actor.ask("read second");
    assert!(lines.next().unwrap().contains("/second"));
    actor.finish().exited(0);
    assert!(lines.next().is_none() && follow.wait().unwrap().success());

    let verified = by_default(reader(&scene, &["verify", "--json"])).succeed();
    assert_eq!(serde_json::from_str::<Value>(&verified).unwrap()["key_pinned"], true);
    let file = file.to_str().unwrap();
    let mut stranger = scene.command("cerco");
    stranger.args(["runs", "--db", file]).uid(54_321).gid(scene.user.id());
    stranger.finish().exited(2).said("Permission denied");
    let key = scene.root.join("state/key");
    let meddle = format!("! cat {} && ! echo x >> {file} && ! rm -f {file}", key.display());
    scene.unguarded(&["sh", "-c", &meddle]).succeed();
}

#[test]
fn verify_tells_interrupted_pruned_and_tampered_runs_apart() {
    let mut scene = Scene::with_sudo();
    scene.policy(&[WORKSPACE]);
    scene.guarded(&["true"]).succeed();
    read(&scene, "prune --older-than 0s").exited(2).said("sudo");
    scene.cerco(&["prune", "--older-than", "1d"]).finish().exited(0).said("Removed 0 runs");
    scene.cerco(&["prune", "--older-than", "0s"]).finish().exited(0).said("Removed 1 run.");

    let mut killed =
        scene.guarded(&["sh", "-c", "echo > started; read line"]).stdin(Stdio::piped()).start();
    eventually("it has started", || scene.exists("started"));
    killed.kill();
    assert_eq!(json(&scene, "runs --json")[0]["status"], "interrupted");
    killed.finish();
    scene.guarded(&["true"]).succeed();
    let states = |result: Value| {
        result["runs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["integrity"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(states(json(&scene, "verify --json")), "pruned interrupted sealed");

    // A copy, as another machine would see it.
    let copy = scene.root.join("copy.db").display().to_string();
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
    let original = rusqlite::Connection::open_with_flags(scene.database(), flags).unwrap();
    original.execute("VACUUM INTO ?", [&copy]).unwrap();
    let key = read(&scene, "verify --print-key").exited(0).stdout;
    let elsewhere = |key: &str| {
        let mut verify = scene.cerco(&["verify", "--db", &copy, "--key", key]);
        verify.env("CERCO_STATE_DIR", scene.root.join("elsewhere")).finish()
    };
    elsewhere(&key).exited(0);
    assert!(elsewhere(&"ab".repeat(32)).exited(1).stdout.contains("another key"));
    let edit = "UPDATE pack SET time = 2 WHERE id = (SELECT max(id) FROM pack)";
    rusqlite::Connection::open(&copy).unwrap().execute(edit, []).unwrap();
    assert!(elsewhere(&key).exited(1).stdout.contains("was altered"));
}

#[test]
fn mistakes_exit_2_and_a_closed_pipe_is_none() {
    let mut scene = Scene::new(User::Normal);
    read(&scene, "events last").exited(2).said("there is no trace");
    scene.policy(&[WORKSPACE]);
    scene.guarded(&["sh", "-c", "for i in $(seq 2000); do : > $i; done"]).succeed();
    read(&scene, "show nonesuch").exited(2).said("`cerco runs` lists them");
    read(&scene, "show last 999999").exited(2).said("no event 999999");
    read(&scene, "events last --since soon").exited(2).said("15m");
    reader(&scene, &["sql", "DELETE FROM pack"])
        .finish()
        .exited(2)
        .said("only one query that reads");
    for command in ["events last", "export last --format ocsf", "sql 'SELECT * FROM events'"] {
        let script = format!("set -o pipefail; cerco {command} | head -n 1");
        assert_eq!(scene.unguarded(&["bash", "-c", &script]).finish().exited(0).stderr, "");
    }
}
