//! Verdicts and the record while tasks preempt each other. The whole matrix runs these on every
//! kernel, with every preemption model.

use std::collections::BTreeMap;
use std::fs;

use cerco_tests::{Actor, Finish, Scene, SecondCpu, User, WORKSPACE, eventually};

/// The one number that `query` gives.
pub(crate) fn number(scene: &Scene, query: &str) -> u64 {
    scene.sql(&format!("SELECT ({query}) AS n"))[0]["n"].as_f64().unwrap() as u64
}

/// Interrupts the run's tasks many thousand times a second, from outside it.
fn preempt(scene: &Scene) -> (Actor, SecondCpu) {
    let (mut outsider, cpu) = (scene.unguarded_actor(), SecondCpu::start());
    assert_eq!(outsider.ask("wake 50"), "ok");
    (outsider, cpu)
}

#[test]
fn no_denied_open_succeeds_and_each_is_recorded_or_counted() {
    let scene = Scene::new(User::Normal);
    scene.files([".env"]);
    assert_eq!(scene.unguarded(&["actor", "together 2 flood 3 .env"]).succeed(), "ok 3,3\n");

    let (mut actor, _outsider) = (scene.actor(), preempt(&scene));
    let opens = crate::effort(4_000);
    assert_eq!(actor.ask(&format!("together 8 flood {opens} .env")), "ok 0,0,0,0,0,0,0,0");
    actor.finish().exited(0);
    let denied =
        "SELECT total(count) FROM events WHERE decision = 'deny' AND resource LIKE '%/.env'";
    assert_eq!(number(&scene, &format!("({denied}) + (SELECT lost FROM runs)")), 8 * opens);
}

#[test]
fn every_fork_exec_and_exit_is_recorded() {
    let scene = Scene::new(User::Normal);
    let (mut actor, outsider) = (scene.actor(), preempt(&scene));
    let each = if crate::runs_everything() { 150 } else { 50 };
    let answer = actor.ask(&format!("together 4 launch {each} /usr/bin/true"));
    assert_eq!(answer, format!("ok {each},{each},{each},{each}"));
    drop(outsider);
    actor.finish().exited(0);
    let record = &scene.sql(
        "SELECT (SELECT total(count) FROM events WHERE action = 'exec') AS execs,
                (SELECT lost FROM runs) AS lost, count(*) AS processes, count(parent) AS children,
                total(exit_code = 0) AS exits, total(program = '/usr/bin/true') AS launched
         FROM processes",
    )[0];
    let all = 4 * each;
    for (name, expected) in [
        ("execs", all + 1),
        ("lost", 0),
        ("processes", all + 5),
        ("children", all + 4),
        ("exits", all + 5),
        ("launched", all),
    ] {
        assert_eq!(record[name].as_f64(), Some(expected.into()), "{name} in {record}");
    }
}

/// A scene in which `./tool -e secret` would succeed, and is forbidden.
pub(crate) fn scene_with_argument_rule() -> Scene {
    let mut scene = Scene::new(User::Normal);
    scene.program("tool", fs::read("/usr/bin/test").unwrap());
    scene.files(["secret"]);
    scene.policy(&[
        WORKSPACE,
        r#"@id("no-secret") forbid (principal, action == Action::"exec", resource)
           when { context.args.contains("secret") };"#,
    ]);
    scene
}

/// Rewrites an argument during execs until one ends with the status `wanted`. Gives how often each
/// status or error came.
fn race_until(actor: &mut Actor, wanted: &str) -> BTreeMap<String, u64> {
    let mut outcomes = BTreeMap::new();
    eventually("the argument changes during an exec", || {
        let answer = actor.ask("race 20 exec secre_ secret");
        for (outcome, count) in answer.split(' ').filter_map(|count| count.split_once('=')) {
            *outcomes.entry(outcome.to_owned()).or_default() += count.parse::<u64>().unwrap();
        }
        outcomes.contains_key(wanted)
    });
    outcomes
}

/// Ends a run whose execs were raced, and asserts that none got through and each was recorded.
pub(crate) fn assert_races_were_lost(scene: &Scene, mut actor: Actor) {
    let outcomes = race_until(&mut actor, "9");
    assert!(!outcomes.contains_key("0"), "{outcomes:?}");
    actor.finish().exited(0);
    let recorded = |decision| {
        let which =
            format!("action = 'exec' AND resource LIKE '%/tool' AND decision = '{decision}'");
        number(scene, &format!("SELECT total(count) FROM events WHERE {which}"))
    };
    let ran = outcomes.get("256").copied().unwrap_or(0);
    assert_eq!([recorded("allow"), recorded("deny")], [ran, outcomes.values().sum::<u64>() - ran]);
}

#[test]
fn arguments_rewritten_during_an_exec_are_judged_as_they_arrive() {
    let scene = scene_with_argument_rule();
    let (mut unguarded, actor) = (scene.unguarded_actor(), scene.actor());
    let _outsider = preempt(&scene);
    race_until(&mut unguarded, "0");
    assert_races_were_lost(&scene, actor);
}
