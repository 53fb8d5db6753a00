//! Being asked in the browser.

use cerco_tests::{Actor, Internet};

use super::{MARKUP, NONE, stage, visit};
use crate::questions::{fetch, outcomes};

#[test]
fn one_key_keeps_a_host_and_a_question_stays_text_and_in_its_place() {
    let (scene, server) = stage();
    scene.files([format!("~/{MARKUP}")]);
    scene.write("cat", "cat ~/\"$(cat name)\" >read");
    scene.write("name", MARKUP);
    let (internet, browser) = (Internet::start(&scene), visit(&scene, &server));
    browser.find(".welcome", "");
    cerco_tests::eventually("the page has asked", || scene.exists("~/.config/cerco/watched"));
    let mut actor = Actor::start(&mut internet.reach(scene.guarded(&["actor"])));

    assert_eq!(actor.ask("first=spawn sh cat"), "ok");
    browser.find(".question h2", "img");
    browser.find(".question li", "img");
    assert_eq!(browser.count("img, [onerror]"), 0);
    // A second question leaves the first as it is, and letters in a field answer nothing.
    actor.tell(&fetch("docs.example.test"));
    browser.find(".question fieldset:enabled", "");
    browser.type_into("[name=search]", "roan");
    browser.click(".question :enabled[value=once]", "");

    browser.find(".question h2", "connect to docs.example.test:443");
    browser.find(".question li:last-child", "curl -sSf");
    browser.find(".question fieldset:enabled", "");
    assert!(!internet.resolver.heard("docs"));
    browser.type_into("body", "a");
    assert_eq!(actor.answer(), "ok");
    browser.find("#answered", "always for this project");
    assert!(scene.read("cerco.toml").contains(r#"hosts = ["docs.example.test:443"]"#));
    actor.ask("wait $first");
    assert_eq!(scene.read("read"), MARKUP);
    actor.finish().exited(0);
    assert_eq!(outcomes(&scene).len(), 2);
    assert_eq!(browser.complaints(), NONE);
}
