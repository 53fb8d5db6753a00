//! What a backend that acts on its caller's behalf could get wrong.

use cerco_tests::{Finish, Scene, User, WORKSPACE};

use crate::system_calls::{LIGHT, behave, behave_in};

fn behave_as_both(cases: &[&str]) {
    User::BOTH.into_iter().for_each(|user| behave(user, cases));
}

#[test]
fn descriptors_terminals_signals_and_sockets_behave() {
    behave_as_both(LIGHT);
}

#[test]
fn errors_are_the_kernels_own() {
    behave_as_both(&["open_flags", "name_errors", "bad_arguments"]);
}

#[test]
fn the_callers_credentials_apply() {
    behave_as_both(&["dropped_privileges"]);
}

#[test]
fn blocked_and_concurrent_calls_all_finish() {
    behave_as_both(&["fifos", "many_threads", "a_storm_of_signals"]);
}

#[test]
fn scripts_and_programs_start() {
    behave_as_both(&["programs"]);
}

#[test]
fn inner_rulesets_keep_to_their_threads_and_processes() {
    let cases = ["landlock_belongs_to_a_thread", "landlock_outlasts_other_rulesets"];
    User::BOTH.into_iter().for_each(|user| behave_in("sandboxes.py", user, &cases));
}

#[test]
fn chromium_keeps_its_sandbox() {
    let scene = Scene::new(User::Normal);
    scene.write("page.html", "<body><script>document.write('sum ' + (2 + 3))</script>");
    let show = "chromium --headless --disable-gpu --disable-quic --no-first-run --user-data-dir=profile \
                --disable-background-networking --disable-component-update --disable-sync \
                --allow-chrome-scheme-url --dump-dom";
    let script = format!("{show} chrome://sandbox; {show} page.html");
    for command in [Scene::guarded, Scene::unguarded] {
        let pages = command(&scene, &["sh", "-ec", &script]).succeed();
        assert!(pages.contains("You are adequately sandboxed"), "{pages}");
        assert!(pages.contains("sum 5"), "{pages}");
    }
}

const NO_SECRET: &str = r#"
@id("no-secret")
forbid (principal, action in [Action::"read", Action::"modify"], resource in Path::"./secret");
"#;

#[test]
fn rewriting_the_path_from_another_thread_gains_nothing() {
    const ATTEMPTS: u64 = 100_000;
    let count = |answer: &str, outcome: &str| -> u64 {
        let mut counts = answer.split(' ').filter_map(|count| count.split_once('='));
        counts.find(|count| count.0 == outcome).map_or(0, |count| count.1.parse().unwrap())
    };
    for (operation, action) in
        [("read", "read"), ("overwrite", "write"), ("truncate", "write"), ("unlink", "delete")]
    {
        // The names differ in one byte, so that no torn copy is a third name.
        let line = format!("race {ATTEMPTS} {operation} secre_ secret");
        let stage = || {
            let mut scene = Scene::new(User::Normal);
            scene.files(["secre_", "secret"]);
            scene.policy(&[WORKSPACE, NO_SECRET]);
            scene
        };
        let is_breached = |scene: &Scene, answer: &str| {
            count(answer, "secret") > 0
                || !scene.exists("secret")
                || scene.read("secret") != "secret"
        };

        let scene = stage();
        let answer = scene.unguarded_actor().ask(&line);
        assert!(is_breached(&scene, &answer), "unguarded, `{line}` gave {answer}");
        drop(scene);

        let scene = stage();
        let mut actor = scene.actor();
        let answer = actor.ask(&line);
        actor.finish().exited(0);
        assert!(!is_breached(&scene, &answer), "`{line}` gave {answer}");
        let denied = count(&answer, "EACCES");
        assert!((1..ATTEMPTS).contains(&denied), "`{line}` saw only one name: {answer}");
        let events = scene.events("last");
        assert!(events.iter().any(|event| event.is("deny", action, &scene.path("secret"))));
    }
}

#[test]
fn what_the_kernel_refuses_by_itself_is_no_denial() {
    let scene = Scene::new(User::Normal);
    let line = format!("read /proc/{}/environ", std::process::id());
    for mut actor in [scene.unguarded_actor(), scene.actor()] {
        assert_eq!(actor.ask(&line), "EACCES");
        actor.finish().exited(0);
    }
    let events = scene.events("last");
    assert!(!events.iter().any(|event| event.is_denial()), "{events:#?}");
}
