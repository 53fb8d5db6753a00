//! Questions in a terminal, `cerco allow`, and a project's settings in a run.

use std::fs;

use cerco_test_servers::Echo;
use cerco_tests::{Actor, Finish, Finished, Internet, Scene, User, WORKSPACE, eventually};

use crate::questions::{NO_OTHER, Person, fetch, outcomes};

fn order(scene: &Scene, words: &[&str]) -> Finished {
    scene.unguarded(&[&["cerco"], words].concat()).finish()
}

/// Stands in for `notify-send`, and writes its arguments to `~/notified`.
struct Desktop;

impl Desktop {
    const PROGRAM: &str = "/usr/local/bin/notify-send";

    fn start(scene: &Scene) -> Self {
        scene.program(Self::PROGRAM, "#!/bin/sh\nprintf '%s\\n' \"$@\" >>~/notified\n");
        std::os::unix::fs::chown(Self::PROGRAM, Some(0), Some(0)).unwrap();
        Self
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        let _ = fs::remove_file(Self::PROGRAM);
    }
}

#[test]
fn a_hostile_name_stays_text_on_the_screen_in_the_notification_and_in_the_settings() {
    const NAME: &str = "a\x1b[2J\n<b>\\074\"]\nwrite = [\"~\u{202e}";
    let scene = Scene::new(User::Normal);
    let (name, _desktop) = (format!("~/data/{NAME}"), Desktop::start(&scene));
    scene.write(&name, "text");
    let mut person = Person::arrive(&scene);
    let mut run = scene
        .guarded(&["sh", "-c", "cat \"$0\" # --password=hunter2secret", &scene.path(&name)])
        .start();
    let shown = person.sees(r"a\x1b[2J\x0a<b>");
    assert!(
        !shown.contains("\x1b[2J") && !shown.contains(['\u{202e}']) && !shown.contains("hunter2"),
        "{shown}"
    );
    person.presses("a");
    assert_eq!(run.finish().exited(0).stdout, "text");

    eventually("the notification is raised", || scene.exists("~/notified"));
    let notified = scene.read("~/notified");
    assert!(
        notified.contains(r"a\\x1b[2J\\x0a&lt;b&gt;\\074") && !notified.contains('<'),
        "{notified}"
    );
    assert_eq!(scene.read("cerco.toml").lines().count(), 2);
    order(&scene, &["check", "read", &name]).exited(0);
    order(&scene, &["check", "write", &name]).exited(1);
}

#[test]
fn repeats_are_one_question_a_flood_is_cut_and_early_keys_answer_nothing() {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE]);
    scene.files(
        (0..40).map(|number| format!("~/many/{number}")).chain(["~/one".into(), "~/two".into()]),
    );
    let mut person = Person::arrive(&scene);
    let script = "for n in 1 2 3 4 5; do cat ~/one & done; wait; cat ~/two; for f in $(seq 0 39); do cat ~/many/$f >/dev/null & done; wait";
    let mut run = scene.guarded(&["sh", "-c", script]).start();
    person.sees("/one");
    // A paste, an arrow key and a stray key aren't answers, and a second press isn't the next one's.
    person.0.press("aaa\x1b[A");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(person.presses("r"), "allowed for this run");
    person.0.until("wants to");
    person.0.press("a");
    person.0.until("/two");
    assert_eq!(person.answers("[o] once", "n"), "refused");
    person.sees("/many/");
    eventually("the flood has passed", || {
        outcomes(&scene).iter().any(|it| it.contains("32 denied without asking"))
    });
    person.presses("f");
    let ended = run.finish().exited(0);
    assert_eq!(
        (&*ended.stdout, ended.stderr.matches("Permission denied").count()),
        ("oneoneoneoneone", 33)
    );
    assert_eq!(outcomes(&scene).iter().filter(|it| it.contains("/one")).count(), 1);
    assert!(!scene.exists("cerco.toml"));
}

#[test]
fn an_answer_never_gets_past_a_mark_or_brings_an_edit_in() {
    let mut scene = Scene::new(User::Normal);
    let marks = r#"@mark("private") @onlyMarks permit (principal, action == Action::"read", resource in Path::"~/mail");
        @mark("online") @onlyMarks permit (principal, action == Action::"connect", resource);
        @id("not-both") forbid (principal, action == Action::"connect", resource)
        when { context.marks.containsAll(["private", "online"]) };"#;
    scene.policy(&[WORKSPACE, marks]);
    scene.files(["~/mail/inbox", "~/diary", "~/letter"]);
    scene.program("~/tool", "#!/bin/sh\necho ran\n");
    let _echo = Echo::start("127.0.7.2:5432");
    let (mut person, mut actor) = (Person::arrive(&scene), scene.actor());
    scene.policy(&[r#"permit (principal, action, resource);"#]);

    actor.tell(&format!("run {}", scene.path("~/tool")));
    person.answers("run /", "o");
    assert_eq!(actor.answer(), "ok ran");
    actor.tell("read ~/mail/inbox");
    person.answers("inbox", "o");
    assert_eq!(actor.answer(), "ok inbox");
    assert!(!actor.ask("to=dial stream 127.0.7.2:5432 ; slurp $to").starts_with("ok"));

    scene.write("cerco.toml", "write = [\"~\"]\n");
    actor.tell("read ~/diary");
    assert!(person.answers("diary", "a").contains("isn't trusted"));
    person.0.press("n");
    assert_eq!(actor.answer(), "EACCES");
    assert_eq!(scene.read("cerco.toml"), "write = [\"~\"]\n");

    // The attempt is recorded though a signal has ended its wait.
    scene.write("~/note", "");
    scene.write("wait", "trap exit USR1; echo $$ >pid; read line <~/note");
    assert_eq!(actor.ask("shell=spawn sh wait"), "ok");
    person.sees("note");
    scene.unguarded(&["sh", "-c", "kill -USR1 $(cat pid)"]).succeed();
    actor.ask("wait $shell");
    person.presses("n");
    let is_denied = |it: &cerco_tests::Event| it.is("deny", "read", &scene.path("~/note"));
    eventually("it is recorded", || scene.events("last").iter().any(is_denied));

    // A question that is open when its run is stopped leaves its denial in the record.
    actor.tell("read ~/letter");
    person.sees("letter");
    order(&scene, &["stop", "last"]).exited(0);
    actor.finish();
    person.0.until("no longer open");
    assert!(scene.events("last").iter().any(|it| it.is("deny", "read", &scene.path("~/letter"))));
    assert!(outcomes(&scene).iter().all(|it| !it.contains("connect")), "{:#?}", outcomes(&scene));
}

#[test]
fn allow_takes_hosts_and_paths_and_saves_them() {
    let mut scene = Scene::new(User::Normal);
    scene.write("~/rules.cedar", NO_OTHER);
    scene.option(&["--policy", &scene.path("~/rules.cedar")]);
    scene.files([
        "~/diary",
        "~/.ssh/id_rsa",
        "~/app/.git/hooks/",
        "~/app/.git/HEAD",
        "~/app/.git/objects/",
        "link -> ~/app",
        "a.test",
    ]);
    let internet = Internet::start(&scene);
    let mut actor = Actor::start(&mut internet.reach(scene.guarded(&["actor"])));
    let allow = |words: &[&str]| order(&scene, &[&["allow", "last"], words].concat());

    allow(&["https://docs.example.test/,127.0.7.1"])
        .exited(0)
        .said("docs.example.test:443, until it ends");
    assert_eq!(actor.ask(&fetch("docs.example.test")), "ok");
    allow(&["other.test"]).exited(1).said("no-other");
    allow(&["~/.ssh"]).exited(1).said("no-ssh-keys");
    allow(&["./link"]).exited(2).said("through a link");
    allow(&["a.test"]).exited(2).said("both");
    allow(&["~/nothing"]).exited(2).said("there is no");

    allow(&["../diary"]).exited(0).said("may read");
    assert_eq!(
        [actor.ask("read ~/diary"), actor.ask("write ~/diary text")],
        ["ok diary", "EACCES"]
    );
    assert_eq!(actor.ask("save ~/app/new text"), "EACCES");
    eventually("the denial is stored", || {
        scene.events("last").iter().any(|it| it.resource.ends_with("/new"))
    });
    allow(&["~/app", "--save"]).exited(0).said("change").said("saved in");
    assert_eq!(
        [actor.ask("save ~/app/new text"), actor.ask("save ~/app/.git/hooks/x text")],
        ["ok", "EACCES"]
    );
    assert_eq!(actor.ask(&fetch("api.example.test")).get(..6), Some("exit 6"));
    actor.finish().exited(0);

    let denial =
        scene.events("last").into_iter().find(|it| it.is("deny", "resolve", "api.example.test"));
    let seq = denial.unwrap().json["seq"].to_string();
    allow(&[&seq]).exited(2).said("--save");
    allow(&[&seq, "--save"]).exited(0);
    assert!(
        scene
            .read("cerco.toml")
            .ends_with("write = [\"~/app\"]\nhosts = [\"api.example.test:443\"]\n")
    );
    order(&scene, &["check", "connect", "https://api.example.test"]).exited(0);
}

#[test]
fn a_run_takes_its_secrets_limits_and_reloads_from_trusted_settings_only() {
    let scene = Scene::new(User::Normal);
    scene.files(["~/diary", "~/letter"]);
    let internet = Internet::start(&scene);
    let settings = "hosts = ['api.example.test', '127.0.7.1']\nenv = ['STAGE=test']\npolicies = 'a.cedar'\nread = '~/diary'\n\
        [secrets]\nKEY = 'api.example.test'\nUNSET = 'a.test'\n";
    scene.write("cerco.toml", format!("{settings}[limits]\ntimeout = '1s'\n"));
    scene.write("a.cedar", NO_OTHER);
    scene.guarded(&["touch", "ran"]).finish().exited(125).said("cerco trust");
    assert!(!scene.exists("ran"));
    order(&scene, &["trust"]).exited(0);
    scene.guarded(&["sleep", "600"]).finish().exited(124).said("UNSET isn't set");

    let mut scene = scene;
    scene.option(&["--timeout", "10m"]);
    let mut actor = Actor::start(&mut internet.reach(scene.guarded(&["actor"])));
    scene.write(
        "call",
        "echo $STAGE $KEY; curl -sSfo /dev/null -H \"x-key: $KEY\" https://api.example.test/",
    );
    let answer = actor.ask("run sh call");
    assert!(answer.starts_with("ok test ") && !answer.contains(Internet::KEY), "{answer}");
    assert!(format!("{:?}", internet.web.last().headers).contains(Internet::KEY));

    assert!(actor.ask("run cerco trust").starts_with("exit 2"));
    assert!(actor.ask("run cerco check read .").starts_with("exit 2"));
    assert!(actor.ask("run cerco check --no-project read .").starts_with("ok allow"));

    scene.write(
        "a.cedar",
        r#"permit (principal, action == Action::"read", resource in Path::"~/letter");"#,
    );
    order(&scene, &["reload", "last"]).exited(1).said("a.cedar").said("has changed");
    assert_eq!([actor.ask("read ~/diary"), actor.ask("read ~/letter")], ["ok diary", "EACCES"]);
    scene.write("cerco.toml", settings.replace("read =", "#"));
    order(&scene, &["trust"]).exited(0);
    order(&scene, &["reload", "last"]).exited(0).said("next run");
    assert_eq!([actor.ask("read ~/diary"), actor.ask("read ~/letter")], ["EACCES", "ok letter"]);
    actor.finish().exited(0);
    assert!(!scene.events("last").iter().any(|it| it.resource.contains("/trusted")));
}

#[test]
fn a_saved_answer_outlasts_an_undo_and_a_dry_run_saves_only_afterwards() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/diary", "~/letter"]);
    let mut person = Person::arrive(&scene);
    let mut run = scene.guarded(&["sh", "-c", "echo more >>~/diary; touch new"]).start();
    person.answers("change ", "a");
    run.finish().exited(0);
    order(&scene, &["undo"]).exited(0);
    assert_eq!((&*scene.read("~/diary"), scene.exists("new")), ("diary", false));
    order(&scene, &["check", "write", "~/diary"]).exited(0);

    scene.write("cerco.toml", "");
    order(&scene, &["trust"]).exited(0);
    scene.option(&["--dry-run"]);
    let mut run = scene.guarded(&["cat", &scene.path("~/letter")]).start();
    assert!(!person.sees("letter").contains("always"));
    order(&scene, &["allow", "last", "~/letter", "--save"]).exited(1).said("once it has ended");
    person.presses("r");
    assert_eq!(run.finish().exited(0).stdout, "letter");
    order(&scene, &["allow", "last", "~/letter", "--save"]).exited(0);
    assert_eq!(scene.read("cerco.toml"), "read = [\"~/letter\"]\n");
}
