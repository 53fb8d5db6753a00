//! Finding things, going back, and small windows.

use cerco_tests::{Finish, eventually};
use serde_json::json;

use super::{ENTER, stage, visit};

const DOWN: &str = "\u{e015}";

#[test]
fn what_a_page_shows_can_be_searched_for_gone_back_to_and_seen_in_a_small_window() {
    let (scene, server) = stage();
    let script = "cat .env ~/diary; for n in $(seq 40); do rm -rf build/$n; done";
    scene.guarded(&["sh", "-c", script]).succeed();
    let browser = visit(&scene, &server);
    let open = |page: &str| browser.open(&format!("http://{}/runs/last{page}", server.address));
    let is = |expression: &str| eventually(expression, || browser.evaluate(expression) == true);

    for width in [1150, 820, 500] {
        browser.must("/window/rect", json!({ "width": width, "height": 900 }));
        browser.open(&format!("http://{}/", server.address));
        is("document.querySelector('.runs td.name').offsetWidth > 180");
        open("");
        is("document.querySelector('#denials .group').getBoundingClientRect().top < innerHeight");
    }
    browser.must("/window/rect", json!({ "width": 1400, "height": 1000 }));
    browser.click("#denials a", "no rule permits it");
    browser.find("#rows tr:only-child", "~/diary");

    let clock = browser.evaluate("document.querySelector('#rows .time').innerText");
    let (clock, date) = (&clock.as_str().unwrap()[..8], scene.command("date").arg("+%F").succeed());
    for (query, row) in [
        ("resource=./.env&decision=deny", "./.env"),
        ("resource=+.env+&decision=deny", "./.env"),
        ("resource=~&rule=no-dotenv", "./.env"),
        ("resource=~/di", "~/diary"),
        ("resource=rm+-rf+build/40", "rm -rf build/40"),
        (&format!("resource=diary&since={clock}&until={clock}"), "~/diary"),
        (&format!("resource=diary&until={}", date.trim()), "~/diary"),
    ] {
        open(&format!("/events?{query}"));
        browser.find("#rows tr:only-child", row);
    }
    open("/events?resource=build/40");
    browser.click("#pager a", "arguments");
    browser.find("#rows tr:only-child", "rm -rf build/40");

    open("/events");
    browser.click("[name=decision] option", "Denied");
    browser.find("#rows tr:first-child", "./.env");
    browser.click("[name=decision] option", "Allowed");
    browser.find("#rows tr:first-child", "allowed");
    browser.must("/back", json!({}));
    browser.find("#rows tr:first-child", "./.env");
    browser.find("[name=decision] :checked", "Denied");
    browser.type_into("[name=decision]", DOWN);
    browser.find("[data-changed] [name=decision]:focus :checked", "Allowed");
    browser.type_into("[name=decision]", ENTER);
    browser.find("#rows tr:first-child", "allowed");
    browser.find("[name=decision]:focus", "");

    for order in ["oldest", "newest"] {
        open(&format!("/events?resource=/usr&limit=10&order={order}"));
        let first_row = || browser.evaluate("rows.firstElementChild.id");
        let mut seen = Vec::new();
        for _ in 0..2 {
            seen.push(first_row());
            browser.click("[rel=next]", "");
            eventually("the next page shows", || {
                first_row().is_string() && !seen.contains(&first_row())
            });
        }
        for earlier in seen.iter().rev() {
            browser.click("[rel=prev]", "");
            eventually("the page before shows", || first_row() == *earlier);
        }
        assert_eq!(browser.count("[rel=prev]"), 0);
    }

    open("/replay");
    browser.evaluate(r#"policy.value = policy.value.replace('"no-dotenv"', '"no-dotenv') + '\n@id("x") forbid (principal, action, resource);'"#);
    browser.type_into("#policy", " ");
    browser.click(".tabs a", "Policy");
    browser.click(".tabs a", "Replay");
    browser.click("#replay", "");
    browser.find("#outcome .cedar", r#"@id("no-dotenv) "#);
    browser.click("#revert", "");
    browser.find("#outcome", "The copy is valid");
    let learned = scene.cerco(&["learn", "last"]).succeed();
    browser.evaluate(&format!("policy.value = {}", json!(learned)));
    browser.click("#replay", "");
    browser.find("#newly-denied", "0");

    open("/events/abc");
    browser.find("#answer", "there is no event `abc`");
}
