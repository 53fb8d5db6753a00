//! A run's story in the browser.

use cerco_test_servers::{Model, Step};
use cerco_tests::Finish;

use super::{MARKUP, NONE, visit};
use crate::dashboard::Server;
use crate::models::Stage;

#[test]
fn the_story_grows_as_it_happens_and_a_denial_is_one_click_from_its_prompt() {
    let commands =
        ["echo one >notes", "until [ -e go ]; do sleep 0.1; done", "echo two >>notes; cat .env"];
    let stage = Stage::new(Model::scripted(commands.map(|it| Step::Run(it.into())).into()));
    let (scene, server) = (&stage.scene, Server::start(&stage.scene));
    let browser = visit(scene, &server);
    let mut run = stage.agent(&[&format!("Fix {MARKUP}")]).start();
    browser.click(".runs a.row", "");
    browser.find(".prompt", "Fix ");
    browser.find("#call-1 .diff .added", "+one");
    assert_eq!(browser.count("img, [onerror], #call-3"), 0);

    scene.write("go", "");
    browser.find("#call-3 .diff .added", "+two");
    assert_eq!(
        (browser.count("#call-1 .diff .added"), browser.count("#call-3 .diff .added")),
        (1, 1)
    );
    run.finish().exited(0);
    browser.find("#totals", "$0.00");

    browser.click(".tabs a", "Overview");
    browser.click("#denials .evidence a", ".env");
    browser.find("#origin .prompt", "Fix ");
    browser.find("#origin .call", "cat .env");
    browser.click("#origin a", "story");
    browser.click("#call-3:target .line a", "3");
    browser.find("#rows tr", "cat");
    browser.click(".brand", "");
    browser.find("#spending", "in 1 run");
    assert_eq!(browser.count("#spending .bars a"), 1);
    assert_eq!(browser.complaints(), NONE);
}
