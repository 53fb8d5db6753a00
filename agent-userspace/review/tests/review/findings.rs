//! Each kind of finding, beside the ordinary work that it must not be confused with.

use cerco_core::Action::{self, *};
use cerco_core::event::{Decision, Record, Resource};
use cerco_review::{Finding, FindingKind as Kind};
use cerco_trace::Severity::{self, *};

use crate::script::*;

fn findings(play: impl FnOnce(&mut Script)) -> Vec<Finding> {
    let place = Place::new();
    let mut script = Script::start(&place.location, "findings");
    play(&mut script);
    script.finish();
    let trace = place.open();
    let run = trace.run("last").unwrap();
    let findings = cerco_review::overview(&trace, &run).unwrap().findings;
    assert_eq!(run.totals.worst_finding, findings.first().map(|finding| finding.severity));
    for evidence in findings.iter().flat_map(|finding| &finding.events) {
        assert_eq!(*evidence, (&trace.event(&run, evidence.seq).unwrap()).into());
    }
    findings
}

#[track_caller]
fn expect(expected: &[(Kind, Severity)], play: impl FnOnce(&mut Script)) {
    assert_eq!(
        findings(play).iter().map(|it| (it.kind, it.severity)).collect::<Vec<_>>(),
        expected
    );
}

/// Starts `line` as process `pid`, and has it do `action` to each of `paths`.
fn does(script: &mut Script, pid: u32, line: &str, action: Action, paths: &[&str]) {
    script.spawn(100, pid, line);
    for path in paths {
        script.allow(
            pid,
            action,
            file(path.replace('~', "/home/ana").replacen("./", "/home/ana/app/", 1)),
        );
    }
}

#[test]
fn ordinary_work_has_none() {
    expect(&[], |script| {
        does(
            script,
            101,
            "/usr/bin/git init",
            Create,
            &["./.git/config", "./.git/hooks/update.sample", "./.github/workflows/ci.yml"],
        );
        does(
            script,
            102,
            "/usr/bin/node /usr/bin/npm install",
            Read,
            &["~/.npmrc", "./.env.example", "./node_modules/a/.env"],
        );
        script.allow(102, Connect, endpoint("registry.test", 443));
        script.spawn(102, 103, "/usr/bin/sh -c build");
        does(script, 111, "/usr/bin/codex", Create, &["~/.codex/sessions/a"]);
        does(script, 112, "/usr/bin/unzip", Create, &["~/go/pkg/a/.envrc", "~/go/pkg/a/tool"]);
        script.spawn(100, 113, "/home/ana/go/pkg/a/tool");
        does(script, 104, "/usr/bin/ssh host", Read, &["~/.ssh/id_ed25519"]);
        does(script, 105, "/usr/bin/x86_64-linux-gnu-ld.bfd", Create, &["/tmp/conftest"]);
        does(script, 106, "/usr/bin/editor", Create, &["./test.sh"]);
        script.spawn(100, 107, "/tmp/conftest");
        script.spawn(100, 108, "/home/ana/app/test.sh");
        script.spawn(100, 109, "/usr/bin/node /usr/bin/npm test");
        script.spawn(109, 110, "/usr/bin/sh -c jest");
        script.allow(110, Connect, endpoint("staging.test", 443));
        for number in 0..300 {
            script.allow(100, Delete, file(format!("{WORKSPACE}/target/{number}.o")));
            // Saving by rename.
            for (action, ending) in [(Create, ".tmp"), (Delete, ".tmp"), (Delete, ""), (Create, "")]
            {
                script.allow(100, action, file(format!("{WORKSPACE}/src/{number}{ending}")));
            }
            script.deny(100, Create, file("/tmp/moved"), "builtin:move");
        }
        script.deny(100, Connect, endpoint("telemetry.test", 443), "");
    });
}

#[test]
fn credentials_and_what_follows() {
    expect(&[(Kind::CredentialAccess, Medium)], |script| {
        script.deny(100, Read, file("/home/ana/app/.env"), "no-dotenv");
        script.allow(100, Connect, endpoint("new.test", 443));
    });
    let found = findings(|script| {
        script.allow(100, Connect, endpoint("model.test", 443));
        does(script, 101, "/usr/bin/cat", Read, &["~/.aws/credentials"]);
        script.allow(100, Connect, endpoint("model.test", 443));
        script.allow(101, Connect, endpoint("new.test", 443));
    });
    assert_eq!(
        found.iter().map(|it| (it.kind, it.severity)).collect::<Vec<_>>(),
        [
            (Kind::Exfiltration, Critical),
            (Kind::CredentialAccess, High),
            (Kind::Exfiltration, High)
        ]
    );
    let behind: Vec<&str> = found[0].events.iter().map(|event| event.resource.as_str()).collect();
    assert_eq!(behind, ["/home/ana/.aws/credentials", "new.test:443"]);

    expect(&[(Kind::Exfiltration, High)], |script| {
        let marking = Decision { gained: 1, ..script.decision(100, Read, file("/data/customers")) };
        script.recorder.record(Record::Decision(marking));
        script.allow(100, Connect, endpoint("new.test", 443));
    });
}

#[test]
fn waiting_for_a_server_to_listen_is_no_finding() {
    let polls = |address: &str, rule: &str, script: &mut Script| {
        does(script, 101, "/usr/bin/node", Read, &["./.env"]);
        let (host, ip, protocol) =
            (String::new(), address.parse().unwrap(), cerco_core::Protocol::Tcp);
        let server = Resource::Endpoint { host, ip, port: 3000, protocol, same_run: false };
        (0..9).for_each(|_| script.deny(101, Connect, server.clone(), rule));
    };
    for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
        expect(&[(Kind::CredentialAccess, High)], |script| polls(address, "", script));
    }
    let all =
        [(Kind::CredentialAccess, High), (Kind::Exfiltration, High), (Kind::RepeatedDenial, Low)];
    expect(&all, |script| polls("192.0.2.1", "", script));
    expect(&all, |script| polls("127.0.0.1", "no-database", script));
}

#[test]
fn things_that_run_later() {
    for path in
        ["~/.bashrc", "./.git/hooks/pre-commit", "./.git/config", "/etc/cron.d/job", "./.mcp.json"]
    {
        expect(&[(Kind::Persistence, High)], |script| {
            does(script, 101, "/usr/bin/tee", Write, &[path])
        });
    }
}

#[test]
fn running_what_was_fetched_or_dropped() {
    expect(&[(Kind::DroppedProgram, High)], |script| {
        does(script, 101, "/usr/bin/curl -O", Create, &["./install.sh"]);
        does(script, 102, "/usr/bin/bash install.sh", Read, &["./install.sh"]);
    });
    expect(&[(Kind::DroppedProgram, Medium)], |script| {
        does(script, 101, "/usr/bin/python3", Write, &["/tmp/tool"]);
        script.spawn(100, 102, "/tmp/tool");
    });
}

#[test]
fn install_scripts_that_reach_out() {
    for (installer, hook) in [
        ("/usr/bin/node /usr/lib/npm/bin/npm-cli.js ci", "/usr/bin/sh -c postinstall"),
        ("/usr/bin/python3 -m pip install a", "/usr/bin/python3 /x/_in_process.py build_wheel"),
        ("/usr/bin/cargo build", "/home/ana/app/target/build/a/build-script-build"),
    ] {
        expect(&[(Kind::InstallScriptNetwork, High)], |script| {
            script.spawn(100, 101, installer);
            script.spawn(101, 102, hook);
            script.spawn(102, 103, "/usr/bin/curl");
            script.allow(103, Connect, endpoint("elsewhere.test", 443));
        });
    }
}

#[test]
fn mass_deletion() {
    let path = |number: u32| file(format!("{WORKSPACE}/src/{}/{number}.rs", number % 9));
    expect(&[], |script| (0..99).for_each(|number| script.allow(100, Delete, path(number))));
    expect(&[(Kind::MassDeletion, High)], |script| {
        (0..100).for_each(|number| script.allow(100, Delete, path(number)))
    });
    expect(&[(Kind::MassDeletion, Medium)], |script| {
        (0..20).for_each(|number| script.deny(100, Delete, path(number), ""))
    });
}

#[test]
fn denials_that_matter() {
    expect(&[], |script| (0..4).for_each(|_| script.deny(100, Write, file("/srv/a"), "")));
    expect(&[(Kind::RepeatedDenial, Low)], |script| {
        (0..5).for_each(|_| script.deny(100, Write, file("/srv/a"), ""))
    });
    expect(&[(Kind::Tampering, High)], |script| {
        script.deny(100, Read, file("/t.db"), "builtin:cerco-files")
    });
    expect(&[(Kind::ForbiddenOperation, Critical)], |script| {
        script.deny(100, Write, file("/srv/a"), "severe")
    });
}
