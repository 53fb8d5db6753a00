//! Asking a person, on each backend. `native::questions` has what doesn't depend on one.

use cerco_test_servers::Echo;
use cerco_tests::{Actor, Backend, Finish, Internet, Scene, Terminal, User, WORKSPACE, eventually};

/// Someone at `cerco watch`, in a terminal.
pub(crate) struct Person(pub(crate) Terminal);

impl Person {
    pub(crate) fn arrive(scene: &Scene) -> Self {
        let mut terminal = Terminal::open(scene);
        terminal.press("cerco watch\n");
        terminal.until("watching");
        Self(terminal)
    }

    /// Waits for the next question, which must be about `wish`, and gives all that it shows.
    #[track_caller]
    pub(crate) fn sees(&mut self, wish: &str) -> String {
        let shown = self.0.until("Your answer?");
        assert!(shown.contains(wish), "no {wish:?} in:\n{shown}");
        shown
    }

    /// Gives the outcome.
    #[track_caller]
    pub(crate) fn presses(&mut self, key: &str) -> String {
        self.0.press(key);
        self.0.until("→ ");
        self.0.until("\r\n")
    }

    #[track_caller]
    pub(crate) fn answers(&mut self, wish: &str, key: &str) -> String {
        self.sees(wish);
        self.presses(key)
    }

    pub(crate) fn leave(mut self) {
        self.0.press("q");
        self.0.until(Terminal::PROMPT);
    }
}

/// What the last run's record says of its questions.
pub(crate) fn outcomes(scene: &Scene) -> Vec<String> {
    let events = scene.events("last").into_iter();
    events.filter(|event| event.names("control:question")).map(|event| event.resource).collect()
}

pub(crate) const NO_OTHER: &str = r#"@id("no-other") forbid (principal, action == Action::"connect", resource)
    when { resource.host == "other.test" };"#;

pub(crate) fn fetch(host: &str) -> String {
    format!("run curl -sSf -o /dev/null https://{host}/")
}

#[test]
fn a_connection_waits_and_one_key_keeps_its_host() {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE, NO_OTHER]);
    let (internet, echo) = (Internet::start(&scene), Echo::start("127.0.7.2:5432"));
    let start = || Actor::start(&mut internet.reach(scene.guarded(&["actor"])));
    let mut person = Person::arrive(&scene);
    let mut actor = start();

    actor.tell(&fetch("docs.example.test"));
    let shown = person.sees("connect to docs.example.test:443");
    assert!(shown.contains("$ curl -sSf -o /dev/null https://docs.example.test/"), "{shown}");
    assert!(!internet.resolver.heard("docs") && internet.web.seen().is_empty());
    person.presses("a");
    assert_eq!(actor.answer(), "ok");
    assert!(scene.read("cerco.toml").contains(r#"hosts = ["docs.example.test:443"]"#));

    actor.tell(&fetch("api.example.test"));
    assert_eq!(person.answers("connect to api.example.test:443", "o"), "allowed once");
    assert_eq!(actor.answer(), "ok");
    actor.tell(&fetch("api.example.test"));
    assert_eq!(person.answers("connect to api.example.test:443", "n"), "refused");
    assert!(actor.answer().starts_with("exit 35"));
    assert!(actor.ask(&fetch("api.example.test")).starts_with("exit 35"), "it isn't asked again");
    assert!(actor.ask(&fetch("other.test")).starts_with("exit 6"), "a forbid doesn't ask");
    assert_eq!(internet.web.seen().len(), 2);

    actor.tell("to=dial stream 127.0.7.2:5432 ; put $to word ; shutdown $to 1 ; slurp $to");
    person.sees("connect to 127.0.7.2:5432");
    assert_eq!(echo.received(), "");
    person.presses("r");
    assert_eq!(actor.answer(), "ok word");
    actor.finish().exited(0);

    let events = scene.events("last");
    let count = |decision, host: &str| {
        events.iter().filter(|it| it.decision == decision && it.resource.starts_with(host)).count()
    };
    assert_eq!(
        [count("deny", "docs."), count("deny", "127."), count("allow", "127.0.7.2:5432")],
        [0, 0, 1],
        "{events:#?}"
    );
    assert!(
        count("deny", "api.") > 0 && count("allow", "docs.example.test:443") == 1,
        "{events:#?}"
    );
    let starts =
        ["allowed always", "allowed once, by tester", "refused, by tester", "allowed for this run"];
    let outcomes = outcomes(&scene);
    assert!(
        outcomes.len() == 4 && outcomes.iter().zip(starts).all(|(it, start)| it.starts_with(start)),
        "{outcomes:#?}"
    );

    person.leave();
    let mut actor = start();
    assert_eq!(actor.ask(&fetch("docs.example.test")), "ok");
    assert!(actor.ask(&fetch("forge.example.test")).starts_with("exit 6"), "nobody is there");
    assert_eq!(actor.ask("dial stream 127.0.7.2:5432"), "EPERM");
    assert!(!internet.resolver.heard("forge") && !internet.resolver.heard("other"));
    actor.finish().exited(0);
}

#[test]
fn a_file_waits_where_it_can_and_elsewhere_the_agent_is_told_to_try_again() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/diary", "~/data/a", "~/data/b", "~/letter"]);
    scene.write("hook", "echo '{}' | cerco hook claude-code");
    scene.policy(&[WORKSPACE]);
    let is_held = matches!(Backend::under_test(), Backend::Portable | Backend::Rootless);
    let mut person = Person::arrive(&scene);
    let mut actor = scene.actor();
    let mut with_answer = |actor: &mut Actor, line: &str, wish: &str, key: &str| {
        actor.tell(line);
        let shown = person.sees(&wish.replace('~', &scene.path("~")));
        assert_eq!(shown.contains("It is waiting."), is_held, "{shown}");
        if !is_held {
            assert!(!actor.answer().starts_with("ok"));
            assert!(actor.ask("run sh hook").contains("try again"));
        }
        person.presses(key);
        if is_held { actor.answer() } else { actor.ask(line) }
    };
    let cat = format!("run cat {}", scene.path("~/diary"));
    assert_eq!(with_answer(&mut actor, &cat, "read ~/diary", "o"), "ok diary");
    eventually("the permit is taken back", || scene.sql("SELECT * FROM policies").len() == 3);
    assert!(with_answer(&mut actor, &cat, "read ~/diary", "n").starts_with("exit 1"));
    assert!(actor.ask("run sh hook").contains("The user refused"));
    assert_eq!(with_answer(&mut actor, "read ~/data/a", "read ~/data/a", "f"), "ok a");
    assert_eq!(actor.ask("read ~/data/b"), "ok b");
    assert_eq!(with_answer(&mut actor, "save ~/out text", "change ~/out", "a"), "ok");
    assert!(scene.read("cerco.toml").contains(r#"write = ["~/out"]"#));
    scene.unguarded(&["cerco", "check", "write", "~/out"]).succeed();

    // Whatever is open when the person leaves is denied, and so is all that comes later.
    actor.tell("read ~/letter");
    person.sees("letter");
    person.leave();
    assert_eq!([actor.answer(), actor.ask("save ~/letter text")], ["EACCES", "EACCES"]);
    actor.finish().exited(0);
    assert!(outcomes(&scene)[4].starts_with("denied, as "), "{:#?}", outcomes(&scene));
    assert!(scene.events("last").iter().any(|it| it.is("deny", "read", &scene.path("~/letter"))));
}

#[test]
fn no_run_answers_a_question_or_reaches_the_dashboard_by_way_of_one() {
    let mut scene = Scene::new(User::Normal);
    let sockets = r#"permit (principal, action == Action::"connectUnix", resource);"#;
    scene.policy(&[WORKSPACE, sockets]);
    let (internet, server) = (Internet::start(&scene), crate::dashboard::Server::start(&scene));
    internet.resolver.set("here.test 127.0.0.1");
    let (mut person, mut actor) = (Person::arrive(&scene), scene.actor());
    let control =
        actor.ask("run printenv CERCO_SOCKET").replace("ok ", "").replace("/agent", "/control");
    let place = server.address.replace("127.0.0.1", "here.test");
    assert_eq!(actor.ask(&format!("curl=spawn curl -so page http://{place}/")), "ok");
    person.sees(&format!("connect to {place}"));

    let order = r#"{"answer":{"question":1,"answer":"run"}}"#;
    let line = format!("to=dial stream {control} ; put $to {order} ; shutdown $to 1 ; slurp $to");
    let mut neighbour = scene.actor();
    assert_eq!([actor.ask(&line), neighbour.ask(&line)], ["EACCES in dial", "EACCES in dial"]);
    neighbour.finish().exited(0);
    assert!(scene.unguarded_actor().ask(&line).contains("allowed for this run"));

    actor.ask("wait $curl");
    assert!(scene.read("page").contains("builtin:dashboard"), "{}", scene.read("page"));
    actor.finish().exited(0);
}
