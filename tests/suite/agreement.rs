//! Real operations get the verdicts that Cedar's own authorizer gives, under generated policies.

use std::collections::BTreeSet;
use std::net::{SocketAddr, UdpSocket};

use cerco_core::event::Resource;
use cerco_core::{Action, Protocol};
use cerco_policy::{Policy, Setting};
use cerco_tests::{Finish, SYSTEM, Scene, User};
use fastrand::Rng;

const FOLDERS: [&str; 5] = ["src", "src/deep", "src2", "docs", "docs/src"];
const NAMES: [&str; 6] = ["a.rs", "b.key", ".env", ".env.local", "key", "src.rs"];
const TOOLS: [&str; 2] = ["src/tool", "docs/npm"];
const WORDS: [&str; 3] = ["publish", "push", "-f"];
const ADDRESSES: [&str; 4] = ["127.0.0.1", "127.0.1.1", "127.1.0.1", "::1"];
const PORTS: [u16; 3] = [7001, 7002, 7300];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn file_test(random: &mut Rng) -> String {
    let (folder, name) = (pick(random, &FOLDERS), pick(random, &NAMES));
    match random.u8(..7) {
        0 | 1 => format!(r#"resource in Path::"./{folder}""#),
        2 => format!(r#"resource == Path::"./{folder}/{name}""#),
        3 => format!(r#"resource.name == "{name}""#),
        4 => format!(
            r#"resource.name like "{}""#,
            pick(random, &["*.rs", ".env*", "*key*", "*.*.*"])
        ),
        5 => format!(
            r#"resource.path like "{}""#,
            pick(random, &["*/src/*", "./src*", "*s/*.rs", "*p/*"])
        ),
        _ => caller_test(random),
    }
}

fn exec_test(random: &mut Rng) -> String {
    match random.u8(..5) {
        0 => format!(r#"context.args.contains("{}")"#, pick(random, &WORDS)),
        1 => r#"context.args.containsAll(["push", "-f"])"#.to_owned(),
        2 => {
            format!(r#"context.commandLine like "{}""#, pick(random, &["npm pu*", "* -f", "*sh *"]))
        }
        3 => r#"context.command == "npm""#.to_owned(),
        _ => file_test(random),
    }
}

fn endpoint_test(random: &mut Rng) -> String {
    match random.u8(..5) {
        0 => format!(r#"resource.ip == ip("{}")"#, pick(random, &ADDRESSES)),
        1 => format!(r#"resource.ip.isInRange(ip("127.0.0.0/{}"))"#, pick(random, &[8, 16, 24])),
        2 => "resource.ip.isIpv6()".to_owned(),
        3 => format!(
            "resource.port {} {}",
            pick(random, &["==", "<=", ">", "!="]),
            pick(random, &PORTS)
        ),
        _ => caller_test(random),
    }
}

fn caller_test(random: &mut Rng) -> String {
    let tests = [
        r#"context.marks.contains("seen")"#,
        r#"context.program.name == "actor""#,
        r#"principal.user == "root""#,
    ];
    pick(random, &tests).to_owned()
}

fn condition(random: &mut Rng, test: fn(&mut Rng) -> String, depth: u8) -> String {
    let form = if depth == 0 { 0 } else { random.u8(..6) };
    let mut part = || condition(random, test, depth - 1);
    match form {
        1 => format!("({} && {})", part(), part()),
        2 | 3 => format!("({} || {})", part(), part()),
        4 => format!("!({})", part()),
        5 => format!("(if {} then {} else {})", part(), part(), part()),
        _ => test(random),
    }
}

fn rules(random: &mut Rng) -> String {
    let mut text = r#"@mark("seen") permit (principal, action == Action::"read", resource == Path::"./docs/key");"#.to_owned();
    for _ in 0..12 {
        let (actions, test): (_, fn(&mut Rng) -> String) = match random.u8(..6) {
            0 => (&["exec"][..], exec_test),
            1 => (&["connect"], endpoint_test),
            2 => (&["read", "modify"], file_test),
            _ => (
                &[pick(random, &["read", "write", "create", "delete", "setAttributes"])],
                file_test,
            ),
        };
        // The system stays usable, so that the actor can start.
        let scope = if actions == ["connect"] { "resource" } else { r#"resource in Path::".""# };
        let actions: Vec<_> =
            actions.iter().map(|action| format!(r#"Action::"{action}""#)).collect();
        let (effect, clause) =
            (pick(random, &["permit", "permit", "forbid"]), pick(random, &["when", "unless"]));
        let (actions, condition) = (actions.join(", "), condition(random, test, 2));
        text += &format!(
            "\n{effect} (principal, action in [{actions}], {scope}) {clause} {{ {condition} }};"
        );
    }
    text
}

/// Lines for the actor that each work without a guard, and what each asks of the policy.
fn operations(scene: &Scene, random: &mut Rng) -> Vec<(String, Action, Resource)> {
    let mut operations = Vec::new();
    for file in FOLDERS.iter().flat_map(|folder| NAMES.map(|name| format!("{folder}/{name}"))) {
        let (line, action) = pick(
            random,
            &[
                ("open {} O_WRONLY", Action::Write),
                ("chmod {} 0o644", Action::SetAttributes),
                ("unlink {}", Action::Delete),
                ("mknod {} S_IFREG|0o644 0", Action::Create),
            ],
        );
        scene.files([&file]);
        let resource = Resource::file(scene.path(&file));
        match action {
            Action::Create => std::fs::remove_file(scene.path(&file)).unwrap(),
            _ => operations.push((format!("open {file} O_RDONLY"), Action::Read, resource.clone())),
        }
        operations.push((line.replace("{}", &file), action, resource));

        if random.u8(..4) == 0 {
            let (ip, port) = (pick(random, &ADDRESSES).parse().unwrap(), pick(random, &PORTS));
            let resource = Resource::Endpoint {
                host: String::new(),
                ip,
                port,
                protocol: Protocol::Udp,
                same_run: false,
            };
            operations.push((
                format!("send datagram {}", SocketAddr::new(ip, port)),
                Action::Connect,
                resource,
            ));
        }
    }
    for tool in TOOLS {
        let words = [pick(random, &WORDS), pick(random, &WORDS)];
        let (path, command) = (scene.path(tool).into(), tool.rsplit('/').next().unwrap().into());
        let resource = Resource::Program {
            context: Default::default(),
            path,
            command,
            arguments: words.map(Vec::from).into(),
        };
        operations.push((format!("run {tool} {}", words.join(" ")), Action::Exec, resource));
    }
    operations
}

#[test]
fn with_cedar_on_generated_policies() {
    let mut scene = Scene::new(User::Root);
    scene.keep(PORTS.map(|port| UdpSocket::bind(("::", port)).unwrap()));
    for tool in TOOLS {
        scene.program(tool, std::fs::read("/usr/bin/true").unwrap());
    }
    let setting = Setting::new(scene.path("~"), scene.path("."), "root", "actor");
    let mut random = Rng::with_seed(7);
    let mut outcomes = BTreeSet::new();

    for _ in 0..crate::effort(50) {
        // A rule that can never match is refused, and chance makes some.
        let load = |rules: String| {
            Some((Policy::from_text(&(SYSTEM.to_owned() + &rules), &setting).ok()?, rules))
        };
        let (policy, rules) = (0..100).find_map(|_| load(rules(&mut random))).unwrap();
        scene.policy(&[&rules]);
        let operations = operations(&scene, &mut random);
        let lines = operations.iter().map(|(line, ..)| line.as_str());
        let command: Vec<_> = ["actor"].into_iter().chain(lines).collect();
        let answers = scene.guarded(&command).succeed();
        assert_eq!(answers.lines().count(), operations.len());

        let mut marks = 0;
        for ((line, action, resource), answer) in operations.iter().zip(answers.lines()) {
            let ruling = policy.ask_cedar(*action, resource, b"/usr/local/bin/actor", marks);
            let expected: &[_] =
                if ruling.allowed { &["ok"] } else { &["EACCES", "EPERM", "signal 9"] };
            assert!(
                expected.contains(&answer),
                "`{line}` gave {answer}, with marks {marks}, under\n{rules}"
            );
            marks |= ruling.gained;
            outcomes.insert((*action, ruling.allowed));
        }
    }
    assert_eq!(outcomes.len(), 14, "some action was never allowed, or never denied: {outcomes:?}");
}
