//! What goes in comes out.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use cerco_core::event::{Decision, ProcessId, Record, Resource, Rules};
use cerco_core::{Action, Builtin};
use cerco_trace::*;

use crate::script::*;

#[test]
fn the_views_show_a_run() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "first");
    script.everything();
    let id = script.finish();

    assert_eq!(
        place.query(
            "SELECT id, name, command, status, exit_code, events, denied, lost, peak_pids FROM runs"
        ),
        [format!(r#"{id}|first|["agent","[redacted]"]|exited|0|6|1|7|2"#)]
    );
    assert_eq!(
        place.query("SELECT seq, action, resource, decision, rules, pid, program, gained FROM events WHERE seq > 1"),
        [
            r#"2|exec|/usr/bin/sh|allow|["workspace"]|101|/usr/bin/agent|[]"#,
            r#"3|create|/home/ana/app/notes.md|allow|["workspace"]|101|/usr/bin/sh|[]"#,
            r#"4|write|/tmp/odd\x1b[2J\x0a\xff|allow|["workspace"]|101|/usr/bin/sh|[]"#,
            r#"5|read|/home/ana/app/.env|deny|["no-dotenv"]|101|/usr/bin/sh|[]"#,
            r#"6|connect|docs.test:443|allow|["workspace"]|101|/usr/bin/sh|["untrusted"]"#,
        ]
    );
    assert_eq!(
        place.query(
            "SELECT process, pid, parent, arguments, folder, exit_code, signal FROM processes"
        ),
        [
            r#"1|100|null|["agent"]|/home/ana/app|null|null"#,
            r#"2|101|1|["sh","-c","make"]|/home/ana/app|3|null"#
        ]
    );
    assert_eq!(place.query("SELECT after_seq, lost, denials FROM gaps"), ["6|7|1"]);
    assert_eq!(place.query("SELECT version, author, change FROM policies"), ["1|ana|start"]);
    assert_eq!(
        place.query("SELECT count(*) FROM events, json_each(rules) WHERE value = 'no-dotenv'"),
        ["1"]
    );
}

#[test]
fn every_kind_of_resource_is_kept_whole() {
    let odd = b"/a\\x41/\xff\n\"'*".to_vec();
    let resources = [
        file(&odd),
        file("/"),
        Resource::Program {
            context: Default::default(),
            path: odd.clone(),
            command: odd.clone(),
            arguments: vec![vec![], odd.clone()],
        },
        Resource::Socket { path: b"@bus\0x".to_vec(), same_run: true },
        endpoint("", 1),
        Resource::Http {
            scheme: "https".into(),
            host: "h.test".into(),
            port: 8443,
            method: "POST".into(),
            path: "/a/b".into(),
            query: "c=d".into(),
        },
        Resource::Name { host: "h.test".into(), addresses: vec!["2001:db8::1".parse().unwrap()] },
        Resource::Other { text: "pause".into() },
    ];
    let place = Place::new();
    let mut script = Script::start(&place.location, "kinds");
    resources.iter().for_each(|resource| script.allow(100, Action::Read, resource.clone()));
    script.finish();

    let trace = place.open();
    let events = trace.events(&trace.run("last").unwrap(), &Filter::default()).after(1);
    assert_eq!(events.map(|event| event.unwrap().target()).collect::<Vec<_>>(), resources);
}

#[test]
fn repeats_fold_and_unknown_numbers_are_kept() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "repeats");
    (0..3).for_each(|_| script.allow(100, Action::Read, file("/a")));
    let unknown = Decision {
        policy_version: 9,
        marks: 1 << 9 | 1,
        ..script.decision(0, Action::Read, file("/a"))
    };
    script.recorder.record(Record::Decision(unknown));
    script.finish();
    assert_eq!(
        place.query("SELECT count, rules, marks, process FROM events WHERE seq > 1"),
        [r#"3|["workspace"]|[]|1"#, r#"1|["unknown:1"]|["private","unknown:9"]|null"#]
    );
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "pids");
    script.spawn(100, 101, "/usr/bin/old");
    script.exit(101, 9);
    let (time, reused) = (script.tick(), ProcessId { pid: 101, started: 999_999 });
    script.recorder.record(Record::Fork { time, parent: process(100), child: reused });
    // Enough others to push both out of the recorder's memory.
    (1000..6000).for_each(|pid| script.spawn(100, pid, "/usr/bin/true"));
    script.commit();
    for id in [ProcessId { pid: 101, started: 0 }, process(101), process(77)] {
        let decision = Decision { process: id, ..script.decision(0, Action::Write, file("/a")) };
        script.recorder.record(Record::Decision(decision));
    }
    script.finish();
    assert_eq!(
        place.query("SELECT process, program FROM events WHERE action = 'write'"),
        ["3|/usr/bin/agent", "2|/usr/bin/old", "5004|"]
    );
    assert_eq!(place.query("SELECT signal FROM processes WHERE pid = 101"), ["9", "null"]);
}

#[test]
fn routine_refusals_are_recorded_but_not_reported() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "routine");
    script.deny(100, Action::Create, file("/a"), "builtin:move");
    let refusal = Decision {
        verdict: cerco_core::event::Verdict::Deny,
        rules: Rules::Builtin(Builtin::Kernel),
        ..script.decision(100, Action::System, Resource::Other { text: "bpf".into() })
    };
    script.recorder.record(Record::Decision(refusal));
    script.commit();

    let trace = place.open();
    let run = trace.run("last").unwrap();
    assert_eq!((run.status, run.totals.events, run.totals.denied), (Status::Running, 3, 1));
    let denials = trace.denials_after(&run, 0, 10).unwrap();
    assert_eq!(
        denials.iter().map(|it| it.reason.as_deref()).collect::<Vec<_>>(),
        [Some(Builtin::Kernel.reason())]
    );
    assert!(trace.denials_after(&run, 3, 10).unwrap().is_empty());
}

#[test]
fn no_secret_reaches_the_disk() {
    let place = Place::new();
    let mut script = Script::start(&place.location, SECRET);
    script.spawn(100, 101, &format!("/usr/bin/curl {SECRET} https://me:guessable@h.test"));
    script.allow(101, Action::Create, file(format!("/tmp/{SECRET}/{SECRET}")));
    script.deny(
        101,
        Action::Resolve,
        Resource::Name { host: format!("{SECRET}.test"), addresses: vec![] },
        "",
    );
    let (scheme, host, method) = ("https".into(), "h.test".into(), "GET".into());
    let (path, query) = (format!("/{SECRET}"), "key=guessable".into());
    script.allow(
        101,
        Action::Http,
        Resource::Http { scheme, host, port: 443, method, path, query },
    );
    script
        .recorder
        .add_policy(PolicyVersion { version: 2, text: SECRET.into(), ..policy() })
        .unwrap();
    script.finish();

    let disk = String::from_utf8_lossy(&fs::read(&place.location.file).unwrap()).into_owned();
    assert!(disk.contains("https://me:[redacted]@h.test") && disk.contains("?key=[redacted]"));
    assert!(!disk.contains(SECRET) && !disk.contains("guessable"));
}

#[test]
fn only_a_regular_unchanged_program_is_hashed() {
    let place = Place::new();
    let path = |name: &str| place.folder.path().canonicalize().unwrap().join(name);
    let install = |name: &str| {
        fs::write(path(name), "abc").unwrap();
        fs::set_permissions(path(name), fs::Permissions::from_mode(0o755)).unwrap();
    };
    install("tool");
    symlink(path("tool"), path("link")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path("fifo"), rustix::fs::Mode::RWXU).unwrap();
    let mut script = Script::start(&place.location, "hashes");
    for (pid, name) in (101..).zip(["fifo", "link", "replaced", "tool"]) {
        script.spawn(100, pid, path(name).to_str().unwrap());
    }
    std::thread::sleep(std::time::Duration::from_millis(30));
    install("replaced");
    script.finish();

    let expected = [
        "null",
        "null",
        "null",
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    ];
    assert_eq!(place.query("SELECT sha256 FROM processes WHERE pid > 100"), expected);
    assert_eq!(place.query("SELECT sha256 FROM events WHERE pid > 100"), expected);
}

#[test]
fn many_recorders_share_a_new_trace() {
    let place = Place::new();
    std::thread::scope(|scope| {
        for number in 0..100 {
            let location = &place.location;
            scope.spawn(move || {
                let mut script = Script::start(location, &number.to_string());
                for _ in 0..3 {
                    script.read_many(number);
                    script.allow(100, Action::Write, file(format!("/{number}")));
                    script.commit();
                }
                script.finish()
            });
        }
    });
    let sql = "SELECT count(*) FROM runs WHERE (SELECT count(*) FROM events WHERE run = id) = 3 * name + 4
               AND (SELECT count(*) FROM events WHERE run = id AND resource = '/' || name) = 3";
    assert_eq!(place.query(sql), ["100"]);
    assert!(place.verify().intact);
}
