//! Many runs at once, each with its own policy and workspace, and one trace.

use cerco_tests::{Actor, Finish, Scene, User, WORKSPACE};

pub(crate) fn check(runs: usize) {
    let mut scene = Scene::new(User::Normal);
    let start = |run: usize| {
        scene.files([
            format!("{run}/notes"),
            format!("{run}/{run}.key"),
            format!("{run}/{}.key", run + 1),
        ]);
        let forbid = format!(
            r#"@id("key-{run}") forbid (principal, action, resource == Path::"./{run}.key");"#
        );
        scene.policy(&[WORKSPACE, &forbid]);
        scene.option(&["--name", &format!("run-{run}")]);
        Actor::start(scene.guarded(&["actor"]).current_dir(scene.path(&run.to_string())))
    };
    let mut actors: Vec<_> = (0..runs).map(start).collect();
    for (run, actor) in actors.iter_mut().enumerate() {
        actor.tell(&format!(
            "tally 20 notes {run}.key {}.key ../{}/notes",
            run + 1,
            (run + 1) % runs
        ));
    }
    for (run, actor) in actors.iter_mut().enumerate() {
        assert_eq!(
            actor.answer(),
            format!("ok 0:notes=20 1:EACCES=20 2:{}.key=20 3:EACCES=20", run + 1)
        );
    }
    std::thread::scope(|scope| {
        for actor in actors {
            scope.spawn(|| actor.finish().exited(0));
        }
    });

    let rows = scene.sql(&format!(
        "SELECT name, status, lost, sum(count) AS operations, sum(iif(decision = 'deny', count, 0)) AS denials,
                sum(iif(rules LIKE '%\"key-' || substr(name, 5) || '\"%', count, 0)) AS by_own_rule
         FROM runs JOIN events ON run = id WHERE resource LIKE '{}/%' GROUP BY id",
        scene.path(".")
    ));
    assert_eq!(rows.len(), runs);
    for row in rows {
        let expected = serde_json::json!({
            "name": row["name"], "status": "exited", "lost": 0, "operations": 80, "denials": 40, "by_own_rule": 20,
        });
        assert_eq!(row, expected);
    }
    scene.cerco(&["verify"]).succeed();
}

#[test]
fn a_few_runs_get_only_their_own_verdicts() {
    check(3);
}
