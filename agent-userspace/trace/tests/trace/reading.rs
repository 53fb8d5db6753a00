//! Searches and aggregates agree with a plain scan.

use std::time::Duration;

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_core::story::{Prompt, Step, Turn};
use cerco_trace::*;

use crate::script::*;

#[test]
fn filters_and_pages_miss_nothing() {
    let place = Place::new();
    random_run(&place, 9000);
    let trace = place.open();
    let run = trace.run("random").unwrap();
    let all: Vec<Event> = trace.events(&run, &Filter::default()).map(Result::unwrap).collect();
    assert!(all.iter().map(|event| event.seq).eq(1..=9001));

    let check = |filter: Filter, wanted: &dyn Fn(&Event) -> bool| {
        let expected: Vec<u64> =
            all.iter().filter(|event| wanted(event)).map(|event| event.seq).collect();
        assert!(!expected.is_empty(), "{filter:?}");
        for (backwards, patience) in [(false, Duration::MAX), (true, Duration::ZERO)] {
            let (mut found, mut next) = (vec![], Some(if backwards { u64::MAX } else { 0 }));
            while let Some(from) = next {
                let events = trace.events(&run, &filter);
                let page = if backwards { events.before(from) } else { events.after(from) };
                let page = page.page(700, patience).unwrap();
                found.extend(page.events.iter().map(|event| event.seq));
                next = page.next;
            }
            if backwards {
                found.reverse();
            }
            assert_eq!(found, expected, "{filter:?}");
        }
    };
    let any = Filter::default;
    check(any(), &|_| true);
    check(Filter { decisions: vec![Verdict::Deny], ..any() }, &|it| it.ruling.is_denial());
    check(Filter { actions: vec![Action::Connect], ..any() }, &|it| it.host().is_some());
    check(Filter { rule: Some("no-dotenv".into()), ..any() }, &|it| it.ruling.is_denial());
    check(Filter { resource: Some("/home/*/d*.pem".into()), ..any() }, &|it| it.ruling.is_denial());
    check(Filter { program: Some("tool-102".into()), ..any() }, &|it| it.program.ends_with("102"));
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..25 {
        let (one, other) = (&all[random.usize(..4000)], &all[random.usize(4000..9000)]);
        let start = random.usize(..one.resource.len());
        let piece = &one.resource[start..random.usize(start..=one.resource.len())];
        check(Filter { resource: Some(piece.into()), ..any() }, &|it| it.resource.contains(piece));
        check(Filter { pid: Some(one.pid), ..any() }, &|it| it.pid == one.pid);
        check(Filter { process: Some(other.process), ..any() }, &|it| it.process == other.process);
        let period = Filter { since: Some(one.time), until: Some(other.time), ..any() };
        check(period, &|it| (one.seq..=other.seq).contains(&it.seq));
    }
}

#[test]
fn an_event_leads_back_through_its_processes() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "tree");
    script.spawn(100, 101, "/usr/bin/sh -c job");
    script.spawn(101, 102, "/usr/bin/cat .env");
    script.deny(102, Action::Read, file("/.env"), "no-dotenv");
    script.exec(101, "/usr/bin/later");
    script.exec(102, "/usr/bin/later");
    script.finish();

    let trace = place.open();
    let run = trace.run("tree").unwrap();
    let chain = trace.ancestry(&run, &trace.event(&run, 4).unwrap()).unwrap();
    assert_eq!(
        chain.iter().map(|it| shell_words(&it.arguments)).collect::<Vec<_>>(),
        ["agent", "sh -c job", "cat .env"]
    );
    let children = trace.children(&run, Some(2), 0, 10).unwrap();
    assert_eq!(
        children.iter().map(|it| (it.pid, &*it.program)).collect::<Vec<_>>(),
        [(102, "/usr/bin/later")]
    );
    assert!(matches!(trace.event(&run, 0).and(trace.event(&run, 7)), Err(Error::NoSuchRow { .. })));
}

#[test]
fn a_run_is_found_by_id_prefix_name_or_last() {
    let place = Place::new();
    for (id, name) in [("aa11", "job"), ("aa22", "job"), ("bb33", "aa2")] {
        let start = RunStart { id: id.into(), name: Some(name.into()), ..RunStart::default() };
        local::start(&place.location, start, summarizer()).unwrap();
    }
    let find = |name| place.open().run(name).map(|run| run.about.id);
    for (name, id) in
        [("aa11", "aa11"), ("aa1", "aa11"), ("job", "aa22"), ("aa2", "bb33"), ("last", "bb33")]
    {
        assert_eq!(find(name).unwrap(), id);
    }
    assert!(matches!(find("aa"), Err(Error::AmbiguousRun(_))));
    assert!(matches!((find("%"), find("")), (Err(Error::NoSuchRun(_)), Err(Error::NoSuchRun(_)))));
}

#[test]
fn the_manuals_queries_find_something() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "queried");
    script.everything();
    script.tell(100, Step::Prompt(Prompt { number: 1, text: None, has_tools: true }));
    script.tell(100, Step::Turn(Turn::default()));
    script.call(1, "", &[".env"]);
    script.deny(100, Action::Read, file(format!("{WORKSPACE}/.env")), "no-dotenv");
    script.finish();
    let manual = include_str!("../../../../docs/trace.md");
    let queries: Vec<&str> =
        manual.split("```").nth(1).unwrap()["sql".len()..].split("\n\n").collect();
    assert_eq!(queries.len(), 12);
    for query in queries {
        assert!(!place.query(query.trim()).is_empty(), "{query}");
    }
}
