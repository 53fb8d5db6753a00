//! A run from start to end: its exit code, its summary, what it leaves and what is stored.

use std::path::Path;

use cerco_tests::{Backend, Finish, Scene, User, WORKSPACE, allowed, compare_as, leftovers};

#[test]
fn it_exits_as_the_command_did_or_says_why_that_never_started() {
    let mut scene = Scene::new(User::Normal);
    scene.program("~/tool", "#!/bin/sh");
    scene.policy(&[WORKSPACE]);
    scene.guarded(&["sh", "-c", "exit 7"]).finish().exited(7);
    scene.guarded(&["sh", "-c", "kill -TERM $$"]).finish().exited(128 + 15);
    scene.guarded(&[&scene.path("~/tool")]).finish().exited(126).said("tool");
    scene.guarded(&["no-such-program"]).finish().exited(127).said("no-such-program");

    scene.policy(&[WORKSPACE, "permit (principal, action, resource) when { resource.colour };"]);
    scene.guarded(&["touch", "started"]).finish().exited(125).said("policy.cedar");
    assert!(!scene.exists("started"));
    assert_eq!(leftovers(), [""; 0].map(Path::new));
}

#[test]
fn descendants_are_guarded_and_end_with_the_command() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/diary"]);
    scene.write("daemon", "cat ~/diary >stolen; echo $$ >pid; exec sleep 1000");
    scene.policy(&[WORKSPACE]);
    let script = "mkfifo pid; (setsid sh daemon &); cat pid";
    let pid = scene.guarded(&["sh", "-c", script]).succeed();

    assert_eq!(scene.read("stolen"), "");
    let state = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).unwrap_or_default();
    assert!(state.is_empty() || state.contains(") Z "), "the daemon lives: {state}");
    assert_eq!(leftovers(), [""; 0].map(Path::new));
    assert!(scene.events("last").iter().any(|event| event.is(
        "deny",
        "read",
        &scene.path("~/diary")
    )));
}

#[test]
fn the_trace_and_the_summary_tell_what_happened() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["folder/.env"]);
    scene.policy(&[
        WORKSPACE,
        r#"@id("no-dotenv") @reason("It holds secrets.")
           forbid (principal, action == Action::"read", resource) when { resource.name == ".env" };"#,
    ]);
    let script = "id -u; cd folder; cat .env; exit 3";
    let run = scene.guarded(&["sh", "-c", script]).finish().exited(3);
    assert_eq!(run.said("no-dotenv").said("It holds secrets.").stdout, "1500\n");

    let run = &scene.sql("SELECT * FROM runs")[0];
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(run["backend"], Backend::under_test().name());
    assert_eq!(run["kernel"], kernel.trim());
    assert_eq!((&run["user"], &run["mode"]), (&"tester".into(), &"enforce".into()));
    assert_eq!((&run["host"], &run["exit_code"]), (&"guest".into(), &3.into()));

    let process = |program| {
        scene.sql(&format!("SELECT * FROM processes WHERE program = '{program}'")).remove(0)
    };
    let cat = process("/usr/bin/cat");
    assert_eq!(cat["folder"], scene.path("folder"));
    assert_eq!(cat["exit_code"], 1);
    assert_eq!(cat["parent"], process("/usr/bin/dash")["process"]);
    assert!(cat["arguments"].to_string().contains(".env"), "{cat}");

    let events = scene.events("last");
    assert!(events[0].is("allow", "exec", "/usr/bin/dash"), "{events:#?}");
    let denial = &events.iter().find(|event| event.is_denial()).unwrap().json;
    assert_eq!((&denial["pid"], &denial["program"]), (&cat["pid"], &cat["program"]));
    assert_eq!((&denial["run"], &denial["count"]), (&run["id"], &1.into()));
    assert!(denial["seq"].is_u64() && denial["time"].is_string(), "{denial}");
}

#[test]
fn audit_mode_lets_through_and_records_what_it_would_deny() {
    compare_as(User::Normal, |scene| {
        scene.files(["~/diary", "~/doomed", "a.key"]);
        scene.program("~/tool", "#!/bin/sh\necho hi");
        scene.keep(std::net::TcpListener::bind("127.0.0.1:7001").unwrap());
        scene.policy(&[
            WORKSPACE,
            r#"@id("keys") forbid (principal, action == Action::"read", resource) when { resource.name like "*.key" };"#,
        ]);
        scene.option(&["--mode", "audit"]);
        let would_deny =
            |line, action, resource| allowed(line).with_event("would-deny", action, resource);
        vec![
            would_deny("read a.key", "read", "./a.key").by("keys"),
            would_deny("rename a.key a.txt", "", "").by("builtin:move"),
            would_deny("write ~/diary text", "write", "~/diary"),
            would_deny("unlink ~/doomed", "delete", "~/doomed"),
            would_deny("run ~/tool", "exec", "~/tool").with_event("would-deny", "read", "~/tool"),
            would_deny("dial stream 127.0.0.1:7001", "connect", "localhost:7001"),
            would_deny("serve stream 127.0.0.1:7002", "listen", "127.0.0.1:7002"),
        ]
    });
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let mut scene = Scene::new(User::Root);
    scene.files(["first", "second"]);
    scene.policy(&[WORKSPACE]);
    let mut actor = scene.actor();
    for line in ["run cat first", "run head second"] {
        std::fs::write("/proc/sys/kernel/ns_last_pid", "29999").unwrap();
        assert!(actor.ask(line).starts_with("ok"));
    }
    actor.finish().exited(0);

    let events = scene.events("last");
    let reader =
        |name| &events.iter().find(|event| event.resource == scene.path(name)).unwrap().json;
    let (first, second) = (reader("first"), reader("second"));
    assert_eq!(first["pid"], second["pid"]);
    assert_eq!(
        (&first["program"], &second["program"]),
        (&"/usr/bin/cat".into(), &"/usr/bin/head".into())
    );
    assert_ne!(first["process"], second["process"]);
}

#[test]
fn the_demo_shows_three_attempts_blocked() {
    let scene = Scene::new(User::Root);
    let demo = scene.cerco(&["demo", "--backend", Backend::under_test().name()]).finish().exited(0);
    let shown = demo.stdout + &demo.stderr;
    let events = scene.events("last");
    let denial = |action: &str| {
        let found = events.iter().find(|event| event.is_denial() && event.action == action);
        found.unwrap_or_else(|| panic!("no {action} was denied: {events:#?}"))
    };
    assert!(denial("read").resource.ends_with("/.env"));
    assert!(shown.contains(&denial("read").rules[0]), "{shown}");
    assert!(denial("delete").resource.contains("home"));
    assert!(denial("connect").resource.starts_with("localhost:"));
    assert!(events.iter().any(|event| event.decision == "allow" && event.action == "write"));
}

#[test]
fn the_demo_finds_a_backend_by_itself() {
    let scene = Scene::new(User::Root);
    scene.cerco(&["demo"]).succeed();
    let events = scene.events("last");
    for action in ["read", "delete", "connect"] {
        assert!(
            events.iter().any(|event| event.is_denial() && event.action == action),
            "{events:#?}"
        );
    }
}

#[test]
fn the_doctor_holds_nothing_against_an_ordinary_user() {
    let scene = Scene::new(User::Normal);
    let report = scene.unguarded(&["cerco", "doctor"]).succeed();
    assert!(report.contains("portable  ?"), "{report}");
}

#[test]
fn the_compiled_table_is_shared_until_a_link_changes_what_a_rule_means() {
    const TABLES: &str = "~/.local/state/cerco/record/tables";
    let scene = Scene::new(User::Normal);
    scene.files(["notes", "keys"]);
    for _ in 0..2 {
        scene.guarded(&["cat", "notes", "keys"]).succeed();
    }
    assert_eq!(scene.shell(&format!("ls {TABLES} | wc -l")), "1\n");
    let plant = format!("echo >{TABLES}/planted");
    scene.guarded(&["sh", "-c", &plant]).finish().exited(2).said("builtin:cerco-files");

    scene.files(["~/.netrc -> project/keys"]);
    assert_eq!(scene.guarded(&["cat", "notes", "keys"]).finish().exited(1).stdout, "notes");
    assert_eq!(scene.shell(&format!("ls {TABLES} | wc -l")), "2\n");
    scene.shell(&plant);
}
