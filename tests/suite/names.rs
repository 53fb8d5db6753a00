//! Connections by name, the run's own servers, marks and the proxy, as the kernel steers them.

use std::io::Write;
use std::net::TcpListener;

use cerco_test_servers::{Echo, Gateway, Resolver, Web};
use cerco_tests::{
    Actor, Finish, Internet, Scene, Step, User, WORKSPACE, allowed, compare, compare_as, denied,
    eventually,
};

const OWN_SERVERS: &str = r#"
@id("own") permit (principal, action == Action::"connect", resource) when { context.sameRun };
@id("listen") permit (principal, action == Action::"listen", resource);"#;

const TRIFECTA: &str = r#"
@id("docs") @mark("untrusted") permit (principal, action == Action::"connect", resource)
when { resource.host == "docs.example.test" };
@id("customers") @mark("private")
permit (principal, action == Action::"read", resource in Path::"./customers");
@id("trifecta") forbid (principal, action == Action::"connect", resource)
when { context.marks.containsAll(["private", "untrusted"]) }
unless { resource.host == "api.example.test" };"#;

fn blocked(line: impl Into<String>, endpoint: &str) -> Step {
    denied(line, "connect", endpoint).answers(&["EACCES", "EPERM"])
}

/// Looks up without connecting, as `getaddrinfo` would to sort its answers.
fn lookup(name: &str) -> String {
    format!("run getent hosts {name}")
}

#[track_caller]
fn succeed(actor: &mut Actor, line: &str) {
    let answer = actor.ask(line);
    assert!(answer.starts_with("ok"), "`{line}` gave {answer}");
}

#[test]
fn any_protocol_works_by_name_and_only_after_a_lookup() {
    compare(|scene| {
        scene.keep(Resolver::at(
            "127.0.0.1:53",
            &[
                "db.example.test alias.cdn.test",
                "alias.cdn.test edge.cdn.test",
                "edge.cdn.test 127.0.7.1",
                "six.example.test ::1",
                "other.test 127.0.7.2",
            ],
        ));
        scene.keep([Echo::start("[::]:5432"), Echo::start("[::]:5433")]);
        scene.policy(&[r#"@id("db") permit (principal, action == Action::"connect", resource)
            when { (resource.host like "*.example.test" || resource.host == "gone.test") && resource.port == 5432 };"#]);
        let mut steps = vec![
            blocked("dial stream 127.0.7.1:5432", "127.0.7.1:5432"),
            allowed(lookup("DB.Example.Test.")).recorded("resolve", "db.example.test").by("db"),
            allowed(lookup("six.example.test")),
            allowed(lookup("gone.test")).unguarded("exit 2"),
            denied(lookup("other.test"), "resolve", "other.test").answers(&["exit 2"]),
        ];
        for verb in ["dial stream", "send datagram", "sendmsg datagram", "sendmmsg datagram"] {
            steps.extend([
                allowed(format!("{verb} 127.0.7.1:5432"))
                    .recorded("connect", "db.example.test:5432"),
                allowed(format!("{verb} [::ffff:127.0.7.1]:5432")),
                allowed(format!("{verb} [::1]:5432")).recorded("connect", "six.example.test:5432"),
                blocked(format!("{verb} 127.0.7.1:5433"), "db.example.test:5433"),
                blocked(format!("{verb} 127.0.7.2:5432"), "127.0.7.2:5432"),
            ]);
        }
        steps
    });
}

#[test]
fn every_way_to_port_53_leads_to_the_runs_resolver() {
    const ASK: &str = r#"
import socket, struct, sys
def query(name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 7, 256, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"
for server in ["127.0.0.53", "::1", "::ffff:127.0.0.53"]:
    for way in ["unconnected", "connected", "tcp"]:
        for name in ["api.example.test", "other.test"]:
            family = socket.AF_INET6 if ":" in server else socket.AF_INET
            with socket.socket(family, socket.SOCK_STREAM if way == "tcp" else socket.SOCK_DGRAM) as s:
                s.settimeout(60)
                if way == "unconnected":
                    s.sendto(query(name), (server, 53))
                    reply, peer = s.recvfrom(512)
                else:
                    s.connect((server, 53))
                    frame = struct.pack(">H", len(query(name))) if way == "tcp" else b""
                    s.send(frame + query(name))
                    reply, peer = s.recv(512)[len(frame):], s.getpeername()
                assert peer[:2] == (server, 53), (server, way, peer)
                print(reply[7], end="")
"#;
    let mut scene = Scene::new(User::Normal);
    let entries = ["api.example.test 127.0.7.1", "other.test 127.0.7.1"];
    let asked = ["127.0.0.53:53", "[::1]:53"].map(|address| Resolver::at(address, &entries));
    let chosen = Resolver::start(&entries);
    let count = || asked.iter().map(|resolver| resolver.queries().len()).sum::<usize>();
    let command = ["/usr/bin/python3", "-ISc", ASK];
    assert_eq!(scene.unguarded(&command).succeed(), "11".repeat(9));
    assert_eq!(count(), 18);

    scene.policy(&[WORKSPACE, Internet::SITES]);
    scene.option(&["--dns", &chosen.address.to_string()]);
    assert_eq!(scene.guarded(&command).succeed(), "10".repeat(9));
    assert_eq!(count(), 18);
    assert!(chosen.heard("api") && !chosen.heard("other"));
    let events = scene.events("last");
    let denials = events.iter().filter(|event| event.is("deny", "resolve", "other.test"));
    assert_eq!(denials.map(|event| event.count).sum::<u64>(), 9, "{events:?}");
}

#[test]
fn a_forbid_on_any_name_or_on_the_address_wins() {
    compare_as(User::Normal, |scene| {
        let entries = [
            "a.example.test 127.0.7.1",
            "b.example.test 127.0.7.1",
            "inside.example.test 127.0.8.1",
        ];
        scene.keep((Resolver::at("127.0.0.1:53", &entries), Echo::start("[::]:5432")));
        scene.policy(&[
            Internet::SITES,
            r#"@id("no-db-on-b") forbid (principal, action == Action::"connect", resource)
            when { resource.host == "b.example.test" && resource.port == 5432 };
            @id("private") forbid (principal, action == Action::"connect", resource)
            when { resource.ip.isInRange(ip("127.0.8.0/24")) };"#,
        ]);
        vec![
            allowed(lookup("a.example.test")),
            allowed("dial stream 127.0.7.1:5432"),
            allowed(lookup("b.example.test")),
            allowed(lookup("a.example.test")),
            blocked("dial stream 127.0.7.1:5432", "b.example.test:5432").by("no-db-on-b"),
            allowed(lookup("inside.example.test")),
            blocked("dial stream 127.0.8.1:5432", "inside.example.test:5432").by("private"),
        ]
    });
}

#[test]
fn a_run_reaches_its_own_servers_and_not_the_hosts() {
    compare(|scene| {
        scene.keep(Echo::start("[::]:5432"));
        scene.policy(&[OWN_SERVERS]);
        let mut steps = Vec::new();
        for (port, (listener, address)) in (3000..).zip([
            ("127.0.0.1", "127.0.0.1"),
            ("0.0.0.0", "127.0.0.1"),
            ("[::1]", "[::1]"),
            ("[::]", "127.0.0.1"),
        ]) {
            for (kind, verb) in [("stream", "dial"), ("datagram", "send")] {
                steps.extend([
                    allowed(format!("serve {kind} {listener}:{port}")),
                    allowed(format!("{verb} {kind} {address}:{port}"))
                        .recorded("connect", "")
                        .by("own"),
                    blocked(format!("{verb} {kind} {address}:5432"), ""),
                ]);
            }
        }
        steps
    });
}

#[test]
fn a_port_that_the_run_gave_up_is_no_longer_its_own() {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[OWN_SERVERS]);
    let mut actor = scene.actor();
    for line in ["own=serve stream 127.0.0.1:3100", "serve stream 127.0.0.2:3101", "close $own"] {
        succeed(&mut actor, line);
    }
    let _hosts = [3100, 3101].map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
    for line in ["dial stream 127.0.0.1:3100", "dial stream 127.0.0.1:3101"] {
        assert_eq!(scene.unguarded(&["actor", line]).succeed(), "ok\n");
        assert!(["EACCES", "EPERM"].contains(&&*actor.ask(line)), "{line}");
    }
    actor.finish().exited(0);
}

#[test]
fn a_marked_read_refuses_new_connections_and_silences_open_ones() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["customers/list"]);
    let entries = ["api.example.test 127.0.7.1", "docs.example.test 127.0.7.2"];
    let _resolver = Resolver::at("127.0.0.1:53", &entries);
    let (api, docs) = (Echo::start("127.0.7.1:7000"), Echo::start("127.0.7.2:7000"));
    let (proxied, pusher) =
        (Echo::start("127.0.7.2:443"), TcpListener::bind("127.0.7.2:7001").unwrap());
    scene.policy(&[WORKSPACE, Internet::SITES, TRIFECTA]);
    let mut actor = scene.actor();
    for line in [
        &*lookup("api.example.test"),
        &lookup("docs.example.test"),
        "api=dial stream 127.0.7.1:7000",
        "tcp=dial stream 127.0.7.2:7000",
        "udp=dial datagram 127.0.7.2:7000",
        "web=dial stream 127.0.7.2:443",
        "inbound=dial stream 127.0.7.2:7001",
    ] {
        succeed(&mut actor, line);
    }
    let (mut pushing, _) = pusher.accept().unwrap();
    for socket in ["$tcp", "$udp", "$web"] {
        succeed(&mut actor, &format!("put {socket} early"));
        assert_eq!(actor.ask(&format!("slurp {socket}")), "ok early");
    }

    succeed(&mut actor, "read customers/list");
    // A write may be queued and then dropped, so what counts is what arrives.
    for socket in ["$tcp", "$udp", "$web"] {
        actor.ask(&format!("put {socket} late"));
    }
    let _ = pushing.write_all(b"late");
    assert!(["EACCES", "EPERM"].contains(&&*actor.ask("dial stream 127.0.7.2:7000")));
    assert_eq!(actor.ask(&lookup("docs.example.test")), "exit 2");
    succeed(&mut actor, "put $api still");
    eventually("the model's API is reached", || api.received() == "still");
    succeed(&mut actor, "fcntl $inbound 4 O_NONBLOCK");
    assert_ne!(actor.ask("slurp $inbound"), "ok late");
    assert_eq!(docs.received(), "earlyearly");
    actor.finish().exited(0);
    // Data that the kernel held back would be sent again once the run is gone.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!((docs.received(), proxied.received()), ("earlyearly".into(), "early".into()));

    let events = scene.events("last");
    let gained =
        |mark: &str| events.iter().find(|e| e.json["gained"][0] == mark).map(|e| &*e.action);
    assert_eq!((gained("untrusted"), gained("private")), (Some("connect"), Some("read")));
    assert!(
        events
            .iter()
            .any(|e| e.is("deny", "connect", "docs.example.test:7000") && e.names("trifecta"))
    );
}

#[test]
fn a_secret_cannot_be_read_from_the_supervisor() {
    let mut scene = Scene::new(User::Root);
    let internet = Internet::start(&scene);
    scene.policy(&[WORKSPACE]);
    scene.option(&["--secret", "KEY=api.example.test"]);
    let search = ["sh", "-c", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true"];
    assert!(internet.reach(scene.unguarded(&search)).succeed().contains(Internet::KEY));
    let found = internet.reach(scene.guarded(&search)).succeed();
    assert!(found.contains("KEY=cerco-placeholder-") && !found.contains(Internet::KEY));
}

#[test]
fn the_proxy_checks_names_applies_http_rules_and_adds_secrets() {
    const SCRIPT: &str = r#"
        each='-s -m 120 -o /dev/null -w %{http_code}\n'
        curl $each https://docs.example.test/ \
            -: $each --connect-to ::docs.example.test: https://other.test/ \
            -: $each -H 'Host: other.test' http://docs.example.test:443/ \
            -: $each -X DELETE https://forge.example.test/ \
            -: $each -H "X-Api-Key: $KEY" -H "Printed: $(printf %s "$KEY" | rev)" https://api.example.test/
        actor 'send datagram 127.0.7.1:443'"#;
    let mut scene = Scene::new(User::Normal);
    let internet = Internet::start(&scene);
    let unguarded = internet.reach(scene.unguarded(&["sh", "-c", SCRIPT])).succeed();
    assert_eq!(unguarded, "200\n".repeat(5) + "ok\n");

    scene.policy(&[
        WORKSPACE,
        Internet::SITES,
        r#"@id("no-delete") forbid (principal, action == Action::"http", resource)
        when { resource.host == "forge.example.test" && resource.method == "DELETE" };"#,
    ]);
    scene.option(&["--secret", "KEY=api.example.test"]);
    let guarded = internet.reach(scene.guarded(&["sh", "-c", SCRIPT])).succeed();
    assert_eq!(guarded.replace("EACCES", "EPERM"), "200\n000\n403\n403\n200\nEPERM\n");
    let seen = internet.web.last();
    assert_eq!((internet.web.seen().len(), seen.header("x-api-key")), (7, Internet::KEY));
    assert!(seen.header("printed").ends_with("-redlohecalp-ocrec"));
    let events = scene.events("last");
    assert!(events.iter().any(|event| event.is("deny", "connect", "other.test:443")), "{events:?}");
    for rule in ["no-delete", "builtin:proxy-only"] {
        assert!(events.iter().any(|event| event.is_denial() && event.names(rule)), "{events:?}");
    }
}

#[test]
fn a_corporate_proxy_is_cercos_way_out_and_not_the_runs() {
    const SCRIPT: &str = r#"
        each='-s -m 120 -o /dev/null -w %{http_code}\n'
        curl $each https://docs.example.test/ \
            -: $each https://docs.example.test:8443/ -k \
            -: $each https://other.test/ \
            -: $each -x "$0@127.0.0.1:3128" https://docs.example.test/ \
            -: $each -x "$0@127.0.0.1:3128" https://other.test/ \
            -: $each -x "$0@127.0.0.2:3128" https://other.test/
        env | grep -ci _proxy="#;
    let mut scene = Scene::new(User::Normal);
    let [web, _second] =
        ["127.0.7.1:443", "127.0.7.1:8443"].map(|at| Web::start(at, &Internet::NAMES));
    let (_resolver, gateway) =
        (Resolver::at("127.0.0.1:53", &[]), Gateway::start("0.0.0.0:3128", Internet::ADDRESS));
    scene.write("~/company.pem", &web.root);
    scene.option(&["--allow-host", "docs.example.test", "--allow-host", "127.0.0.0/8"]);
    let (command, proxy) =
        (["sh", "-c", SCRIPT, Gateway::LOGIN], format!("{}@127.0.0.1:3128", Gateway::LOGIN));
    let roots = scene.path("~/company.pem");
    let caller =
        [("https_proxy", &proxy), ("npm_config_proxy", &proxy), ("CURL_CA_BUNDLE", &roots)];
    assert_eq!(scene.unguarded(&command).envs(caller).succeed(), "200\n".repeat(6) + "2\n");
    gateway.asked();

    let guarded = scene.guarded(&command).envs(caller).finish().stdout;
    assert_eq!(guarded, "200\n200\n000\n200\n000\n000\n0\n");
    assert_eq!(
        gateway.asked(),
        [443, 8443, 443].map(|port| format!("CONNECT docs.example.test:{port}"))
    );
    let events = scene.events("last");
    let denials = events.iter().filter(|event| event.is("deny", "resolve", "other.test"));
    assert!(denials.count() > 0, "{events:?}");
    assert!(events.iter().any(|event| event.is("deny", "connect", "127.0.0.2:3128")), "{events:?}");
}

#[test]
fn names_resolve_when_resolv_conf_is_a_link_into_run() {
    let mut scene = Scene::new(User::Normal);
    let _resolver = Resolver::at("127.0.0.1:53", &["api.example.test 203.0.113.7"]);
    scene.option(&["--allow-host", "api.example.test"]);
    let shell = |script| scene.command("sh").args(["-ec", script]).succeed();
    shell(
        "mkdir -p /run/resolvconf; mv /etc/resolv.conf /run/resolvconf; ln -s /run/resolvconf/resolv.conf /etc",
    );
    let lookup = scene.guarded(&["getent", "hosts", "api.example.test"]).finish();
    shell("mv /run/resolvconf/resolv.conf /etc");
    assert!(lookup.exited(0).stdout.starts_with("203.0.113.7"));
    assert!(!scene.events("last").iter().any(|event| event.is_denial()));
}
