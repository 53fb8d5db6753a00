//! The dashboard in a browser, on what real runs recorded.

mod browser;
mod http;
mod questions;
mod story;
mod usability;

use cerco_tests::{Finish, Internet, Scene, User, WORKSPACE, eventually};
use serde_json::{Value, json};

use self::browser::Browser;
use crate::dashboard::Server;

const NO_DOTENV: &str = r#"@id("no-dotenv") @reason("Secrets stay out of reach.") @severity("high")
forbid (principal, action == Action::"read", resource) when { resource.name == ".env" };"#;

const ENTER: &str = "\u{e007}";

fn stage() -> (Scene, Server) {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE, NO_DOTENV]);
    scene.files([".env", "notes", "docs/deep/guide", "~/diary"]);
    let server = Server::start(&scene);
    (scene, server)
}

fn visit(scene: &Scene, server: &Server) -> Browser {
    let browser = Browser::start(scene);
    browser.open(&format!("http://{}/?token={}", server.address, server.token));
    browser
}

const NONE: [Value; 0] = [];

#[test]
fn a_reviewer_goes_from_the_list_to_a_rule_then_filters_and_replays() {
    let (mut scene, server) = stage();
    let browser = visit(&scene, &server);
    browser.find(".welcome", "cerco run");
    assert_eq!(browser.evaluate("location.search + document.cookie"), "");

    scene.option(&["--name", "review"]);
    scene.guarded(&["sh", "-c", "cat .env; cat notes docs/deep/guide"]).succeed();
    browser.find(".runs tr", "verified");
    browser.click(".runs a", "review");
    browser.find("#processes .line", "cat .env");
    browser.click("#files details[data-url$=docs] .counts", "");
    browser.find("#files details[data-url$=docs] li", "deep/");
    browser.click("#findings a", ".env");
    browser.find("#why", "Secrets stay out of reach.");
    browser.find(".chain li:last-child", "cat .env");
    browser.click("#why a", "no-dotenv");
    browser.find("#chosen .cedar", r#"resource.name == ".env""#);
    browser.find("#chosen summary .figure", "1");
    browser.find("details.rule", "unused");

    browser.type_into("body", "2");
    browser.find("#rows", "/usr/bin/");
    browser.type_into("[name=resource]", &format!("guide{ENTER}"));
    browser.find("#rows tr:only-child", "./docs/deep/guide");
    assert_eq!(browser.evaluate("location.search"), "?resource=guide");
    browser.click(".filters a", "Clear");
    browser.find("#rows", "/usr/bin/");
    browser.click("[name=decision] option", "Denied");
    browser.find("#rows tr:only-child", "no-dotenv");
    browser.drag(".chart", -600, 600);
    browser.find("[name=since][value*=T]", "");
    browser.find("[name=decision] :checked", "Denied");

    browser.click(".tabs a", "Replay");
    browser.find("#gutter div", "1");
    let lines = browser.count("#gutter div");
    browser.type_into("#policy", r#"forbid (principal, action == Action::"reed", resource)"#);
    browser.type_into("#policy", r#" when { resource.name == "notes" };"#);
    browser.find("#outcome mark", "reed");
    browser.find("#gutter .fault", &lines.to_string());
    browser
        .evaluate("policy.value = policy.value.replace('reed', 'read').replace(/\"\\.env/, '\"x')");
    browser.click("#replay", "");
    browser.find("#newly-denied", "1");
    browser.find("#newly-allowed", "1");
    browser.find("#outcome .group", "./notes");
    assert_eq!(browser.complaints(), NONE);
}

#[test]
fn a_live_run_is_followed_allowed_paused_and_stopped() {
    let (scene, server) = stage();
    let mut actor = scene.actor();
    let browser = visit(&scene, &server);
    browser.click("#present[aria-pressed=true]", "");
    browser.find("#present[aria-pressed=false]", "");
    browser.find(".runs .status", "running");
    browser.click(".runs a", "");
    browser.click(".tabs a", "Events");
    browser.find("#tail-state", "Live");
    assert_eq!(actor.ask("read notes"), "ok notes");
    browser.find("#rows tr:first-child", "./notes");

    // Holding drops the connection, and what happens meanwhile must arrive exactly once.
    browser.click("#hold", "");
    assert_eq!(actor.ask("read ~/diary"), "EACCES");
    browser.find("#totals .deny", "1");
    browser.click("#hold", "");
    browser.find("#rows tr:first-child", "~/diary");
    assert_eq!(browser.count("#rows a[title='./notes'], #rows a[title='~/diary']"), 2);

    browser.click("#rows a", "~/diary");
    browser.click("#allow", "");
    browser.find("#reply .cedar", &scene.path("~/diary"));
    assert_eq!(actor.ask("read ~/diary"), "ok diary");

    browser.click("#pause", "Pause");
    browser.find("h1 .status", "paused");
    browser.click("#pause", "Resume");
    browser.find("h1 .status", "running");
    assert_eq!(actor.ask("read notes"), "ok notes");
    browser.click("#stop", "");
    browser.must("/alert/accept", json!({}));
    browser.find("h1 .status", "stopped");
    eventually("the run is sealed", || scene.json(&["runs", "--json"])[0]["sealed"] == true);
    assert_eq!(browser.complaints(), NONE);
}

/// It ends any attribute or text area that it is in, and has no slash, so it can name a file.
const MARKUP: &str = r#""'><img src=x onerror=alert(1)>"#;

/// Asks the resolver for the name in its argument, which the C library would refuse to.
const LOOK_UP: &str = r#"
import socket, sys
name = sys.argv[1].encode()
resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.connect(("127.0.0.1", 53))
resolver.send(b"id\1\0\0\1\0\0\0\0\0\0" + bytes([len(name)]) + name + b"\4test\0\0\1\0\1")
resolver.recv(512)
"#;

#[test]
fn markup_from_a_run_is_text_on_every_page() {
    let (mut scene, server) = stage();
    let quoted = json!(format!("</textarea></pre>{MARKUP}"));
    let rule = format!(
        r#"@id("marked-up") @reason({quoted}) @severity("high")
        forbid (principal, action == Action::"read", resource) when {{ resource.name like "*img*" }};"#
    );
    scene.policy(&[WORKSPACE, &rule]);
    scene.files([format!("{MARKUP}/{MARKUP}")]);
    let _internet = Internet::start(&scene);
    let script = r#"cat "$0/$0"; /usr/bin/python3 -Ic "$1" "$0""#;
    scene.guarded(&["sh", "-c", script, MARKUP, LOOK_UP]).succeed();
    let events = scene.events("last");
    let seq = |action: &str| {
        let found = events.iter().find(|it| it.action == action && it.is_denial());
        found.unwrap_or_else(|| panic!("no {action} in {events:?}")).json["seq"].clone()
    };

    let browser = visit(&scene, &server);
    let check = |places: &[&str]| {
        places.iter().for_each(|place| drop(browser.find(place, "img")));
        assert_eq!(browser.count("img, [onerror]"), 0, "{places:?}");
    };
    let open = |page: &str| browser.open(&format!("http://{}/runs/last{page}", server.address));
    check(&[".runs"]);
    open("");
    check(&["#identity", "#findings", "#processes", "#files", "#hosts", "#denials"]);
    browser.find("#files a", MARKUP);
    browser.click("#hosts a", "img");
    check(&["#rows"]);
    open(&format!("/events?resource={}", "%22%27%3E%3Cimg"));
    browser.find("#rows a", MARKUP);
    check(&["#rows"]);
    for action in ["read", "resolve"] {
        open(&format!("/events/{}", seq(action)));
        check(&[".headline", ".chain"]);
    }
    open("/policy?rule=marked-up");
    check(&["#chosen summary", "#chosen .cedar"]);
    open("/replay");
    browser.evaluate("policy.value = policy.value.replace('*img*', 'other')");
    browser.click("#replay", "");
    check(&["#outcome .group"]);
    open("/events?since=%3Cimg+src%3Dx%3E");
    check(&["#answer"]);
    assert_eq!(browser.complaints(), NONE);
    open("%3Cimg%20src=x%3E");
    check(&["#answer"]);
}

#[test]
fn a_reviewer_reads_the_changes_and_undoes_them_by_file() {
    let (scene, server) = stage();
    let script = "echo '<img src=x>' >>notes; printf KEY=%s-up made >.env; rm -r docs; : >'<b>new'";
    scene.guarded(&["sh", "-ec", script]).succeed();
    let browser = visit(&scene, &server);
    browser.open(&format!("http://{}/runs/last", server.address));
    browser.type_into("body", "5");
    browser.find("[data-url$=notes] .diff .added", "notes<img src=x>");
    browser.find("[data-url$=new] summary", "<b>new");
    browser.find("[data-url$='.env'] summary", "it holds secrets");
    assert_eq!(
        browser.evaluate("document.querySelector('#changes').innerHTML.includes('made-up')"),
        false
    );
    assert_eq!(browser.count("#changes img, #changed-files b"), 0);
    browser.click("[data-url$=guide] summary", "");
    browser.find("[data-url$=guide] a", "rm -r docs");
    browser.click("[data-url$=guide] button", "Undo");
    browser.find("[data-url$=guide] .tag", "undone");
    assert_eq!([scene.read("docs/deep/guide"), scene.read(".env")], ["guide", "KEY=made-up"]);

    scene.write("notes", "mine");
    browser.click("#all", "Undo all");
    browser.find("#done li", "notes: it has changed since");
    assert!(scene.exists("<b>new"));
    browser.click("#done button", "replace them");
    browser.find("#done", "This changed 3 files");
    assert_eq!([scene.read("notes"), scene.read(".env")], ["notes", ".env"]);
    browser.click("#done button", "Take that back");
    browser.find("[data-url$=notes] .tag", "changed since");
    assert_eq!(scene.read("notes"), "mine");
    assert_eq!(browser.complaints(), NONE);
}
