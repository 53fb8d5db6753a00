//! Real clients behind a corporate proxy, and a `resolv.conf` that changes.

use std::fs;
use std::process::Command;

use cerco_test_servers::{Gateway, Resolver, Web};
use cerco_tests::{Finish, Internet, Scene, User, eventually};

use super::network::clients;
use crate::questions::Person;

/// A scene with the default preset, in which only the proxy can look up outside names.
struct Office {
    scene: Scene,
    web: Web,
    gateway: Gateway,
    _others: (Resolver, Web),
}

impl Office {
    fn new(options: &[&str]) -> Self {
        let mut scene = Scene::new(User::Normal);
        scene.option(&["--allow-host", "*.example.test"]);
        scene.option(options);
        let web = Web::start("127.0.7.1:443", &Internet::NAMES);
        // A private authority, in a file that the run may not read.
        scene.write("~/company.pem", &web.root);
        let resolver = Resolver::at("127.0.0.1:53", &["proxy.corp.test 127.0.7.9"]);
        let _others = (resolver, Web::start("127.0.7.1:80", &Internet::NAMES));
        Self { scene, web, gateway: Gateway::start("127.0.7.9:3128", Internet::ADDRESS), _others }
    }

    fn inside(&self, mut command: Command) -> Command {
        let proxy = format!("{}@proxy.corp.test:3128", Gateway::LOGIN);
        command.env("HTTPS_PROXY", &proxy).env("http_proxy", proxy).env("KEY", Internet::KEY);
        command.env("NODE_EXTRA_CA_CERTS", self.scene.path("~/company.pem"));
        command
    }

    fn run(&self, command: &[&str]) -> Command {
        self.inside(self.scene.guarded(command))
    }
}

#[test]
fn clients_get_through_with_no_settings_of_their_own() {
    let (relayed, inspected) = (&[][..], &["--secret", "KEY=api.example.test"][..]);
    for options in [relayed, inspected] {
        let office = Office::new(options);
        for client in clients("https://api.example.test/") {
            office.run(&client).succeed();
            assert_eq!(office.gateway.asked(), ["CONNECT api.example.test:443"]);
            let has_key = office.web.last().header("x-api-key") == Internet::KEY;
            assert_eq!(has_key, options == inspected);
        }
        for client in clients("http://docs.example.test/") {
            office.run(&client).succeed();
            assert_eq!(office.gateway.asked(), ["GET http://docs.example.test/"]);
        }
        let events = office.scene.events("last");
        assert!(!events.iter().any(|it| it.is_denial() && it.action == "connect"), "{events:?}");
    }
}

#[test]
fn a_question_comes_before_the_proxy_hears_of_a_host() {
    let office = Office::new(&[]);
    let mut person = Person::arrive(&office.scene);
    for own_setting in ["", "http://proxy.corp.test:3128"] {
        let mut run =
            office.run(&["curl", "-sk", "-x", own_setting, "https://other.test/"]).start();
        person.sees("connect to other.test:443");
        assert!(office.gateway.asked().is_empty());
        person.presses("o");
        assert_eq!(run.finish().exited(0).stdout, "ok");
        assert_eq!(office.gateway.asked(), ["CONNECT other.test:443"]);
    }
}

#[test]
fn a_question_is_about_the_name_that_was_meant_and_no_step_of_a_search() {
    let mut scene = Scene::new(User::Normal);
    let internet = Internet::start(&scene);
    scene.option(&["--allow-host", "api.example.test,127.0.7.1"]);
    let before = fs::read("/etc/resolv.conf").unwrap();
    fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch a.corp\noptions ndots:5\n")
        .unwrap();
    let mut person = Person::arrive(&scene);
    let curl = ["curl", "-s", "https://api.example.test/", "https://docs.example.test/"];
    let mut run = internet.reach(scene.guarded(&curl)).start();
    let shown = person.0.until("Your answer?");
    // Longer than the denial of a step waits to be explained.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    person.presses("r");
    let ended = run.finish();
    fs::write("/etc/resolv.conf", before).unwrap();
    assert!(shown.contains("connect to docs.example.test:443"), "{shown}");
    assert_eq!(ended.exited(0).stdout, "okok");
    assert_eq!(crate::questions::outcomes(&scene).len(), 1);
}

#[test]
fn a_bare_address_goes_through_it_on_any_port() {
    let office = Office::new(&["--allow-host", "203.0.113.7:8443", "--allow-host", "192.0.2.0/24"]);
    let _server = Web::start("127.0.7.1:8443", &Internet::NAMES);
    for server in ["203.0.113.7:8443", "192.0.2.7:443"] {
        assert_eq!(office.run(&["curl", "-sk", &format!("https://{server}/")]).succeed(), "ok");
        assert_eq!(office.gateway.asked(), [format!("CONNECT {server}")]);
    }
}

#[test]
fn git_works_with_the_proxy_in_its_settings_but_only_for_permitted_hosts() {
    let office = Office::new(&[]);
    let create =
        "git init -q --bare ../forge/app.git; git config --global http.proxy proxy.corp.test:3128";
    office.scene.unguarded(&["sh", "-ec", create]).succeed();
    office.web.serve_repositories(office.scene.path("~/forge"));
    office.run(&["git", "ls-remote", "https://forge.example.test/app.git"]).succeed();
    let events = office.scene.events("last");
    for server in ["proxy.corp.test:3128", "forge.example.test:443"] {
        assert!(events.iter().any(|event| event.is("allow", "connect", server)), "{events:?}");
    }
    office
        .run(&["git", "ls-remote", "https://other.test/app.git"])
        .finish()
        .exited(128)
        .said("403");
    assert_eq!(office.gateway.asked(), ["CONNECT forge.example.test:443"]);
}

#[test]
fn the_user_hears_why_a_proxy_is_of_no_use() {
    let office = Office::new(&[]);
    let fetch = |url, proxy: Option<&str>| {
        office.run(&["curl", "-s", url]).envs(proxy.map(|it| ("https_proxy", it))).finish()
    };
    fetch("https://blocked.example.test/", None).said(
        "the proxy at proxy.corp.test:3128 refused blocked.example.test:443: it answered 403",
    );
    let events = office.scene.events("last");
    assert!(events.iter().any(|event| event.names("builtin:proxy-refused")), "{events:?}");
    for (proxy, said) in [
        ("proxy.corp.test:3128", "407 Proxy Authentication Required: put USER:PASSWORD@"),
        ("proxy.corp.test:1", "can't reach api.example.test:443 through the proxy"),
        ("socks4://proxy.corp.test", "can't use the proxy in https_proxy"),
    ] {
        assert_ne!(fetch("https://api.example.test/", Some(proxy)).said(said).code, 0);
    }
}

#[test]
fn an_export_goes_through_it_too() {
    let office = Office::new(&[]);
    office.run(&["true"]).succeed();
    let export = |url| office.inside(office.scene.cerco(&["export", "last", "--otlp", url]));
    export("https://docs.example.test").succeed();
    assert_eq!(office.web.last().target, "/v1/logs");
    export("http://docs.example.test").succeed();
    let expected = ["CONNECT docs.example.test:443", "POST http://docs.example.test/v1/logs"];
    assert_eq!(office.gateway.asked(), expected);
    let mut refused = export("https://docs.example.test");
    refused.env("https_proxy", "proxy.corp.test:3128").finish().said("407; check the user");
}

#[test]
fn a_new_name_server_and_its_search_domains_are_followed() {
    let mut scene = Scene::new(User::Normal);
    let _old = Resolver::at("127.0.0.1:53", &[]);
    let new = Resolver::at("127.0.0.2:53", &["db.b.corp 203.0.113.7"]);
    scene.option(&["--allow-host", "db"]);
    let mut actor = scene.actor();
    let mut finds = |name| actor.ask(&format!("run getent hosts {name}")).starts_with("ok");
    assert!(!finds("db"));
    let before = fs::read("/etc/resolv.conf").unwrap();
    fs::write("/etc/resolv.conf", "nameserver 127.0.0.2\nsearch a.corp b.corp\n").unwrap();
    eventually("the short name is found", || finds("db"));
    let found_other = finds("other.test");
    fs::write("/etc/resolv.conf", before).unwrap();
    actor.finish().exited(0);
    assert!(!found_other && !new.heard("other"));
    let mut events = scene.events("last");
    events.retain(|event| event.is_denial() && event.resource.starts_with("other"));
    assert!(events.iter().all(|event| event.is("deny", "resolve", "other.test")), "{events:?}");
    assert!(!events.is_empty());
}
