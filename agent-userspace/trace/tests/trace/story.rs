//! Each event is put down to the call that caused it, or to none.

use cerco_core::Action::{Create, Read, Write};
use cerco_core::story::{Call, Prompt, Step, command_print};
use cerco_trace::*;

use crate::script::*;

fn touch(script: &mut Script, pid: u32, action: cerco_core::Action, name: &str) {
    script.allow(pid, action, file(format!("{WORKSPACE}/{name}")));
}

/// Each file's name with its call, or `?` where that is a finding. SQL must agree.
fn causes(place: &Place) -> String {
    let trace = place.open();
    let events = Vec::from_iter(
        trace.events(&trace.run("last").unwrap(), &Filter::default()).map(Result::unwrap),
    );
    let calls = events.iter().map(|it| serde_json::to_string(&it.call).unwrap());
    assert_eq!(Vec::from_iter(calls), place.query("SELECT call FROM events ORDER BY seq"));
    let describe = |event: &Event| {
        let call = event
            .call
            .map_or(if event.unexplained { "?" } else { "-" }.into(), |it| it.to_string());
        Some(format!("{}:{call}", event.resource.strip_prefix("/home/ana/app/")?))
    };
    Vec::from_iter(events.iter().filter_map(describe)).join(" ")
}

#[test]
fn parallel_calls_keep_their_own_work_across_a_crash_too() {
    for crashes in [false, true] {
        let place = Place::new();
        let mut script = Script::start(&place.location, "story");
        script.call(1, "", &["make 'a'"]);
        script.call(2, "", &["sh -c test"]);
        script.call(3, "", &["sub/../dir/c.txt"]);
        script.spawn(100, 101, "/usr/bin/sh -c test");
        script.spawn(100, 102, "/usr/bin/make a");
        if crashes {
            script.commit();
            script.recorder = place.resume(&script.id).unwrap().0;
        }
        script.spawn(102, 103, "/usr/bin/cc");
        script.spawn(100, 104, "/usr/bin/hook");
        for (pid, action, name) in [
            (101, Write, "b"),
            (103, Write, "a"),
            (104, Write, "hooked"),
            (100, Create, "dir"),
            (100, Read, "settings"),
            (100, Write, "dir/c.txt.tmp.1"),
            (100, Write, "dir/c.txt"),
            (100, Write, "dir/c.txt2"),
        ] {
            touch(&mut script, pid, action, name);
        }
        (1..=3).for_each(|call| script.tell(100, Step::Result { call }));
        touch(&mut script, 103, Write, "late");
        touch(&mut script, 100, Write, "dir/c.txt");
        script.finish();
        assert_eq!(
            causes(&place),
            "b:2 a:1 hooked:? dir:3 settings:- dir/c.txt.tmp.1:3 dir/c.txt:3 dir/c.txt2:? late:1 dir/c.txt:?"
        );
        assert_eq!(
            place.query("SELECT pid, call FROM processes WHERE call"),
            ["101|2", "102|1", "103|1"]
        );
        assert_eq!(place.verify().first_problem(), None);
    }
}

#[test]
fn a_servers_work_is_a_calls_only_while_no_other_could_be_meant() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "servers");
    for name in ["one", "two"] {
        script.tell(0, Step::Server { name: name.into(), command: command_print(["serve", name]) });
    }
    script.tell(100, Step::Prompt(Prompt { number: 1, text: None, has_tools: true }));
    script.spawn(100, 101, "/usr/bin/serve one");
    script.spawn(100, 102, "/usr/bin/serve two");
    touch(&mut script, 101, Write, "unasked");
    script.call(1, "one", &[]);
    touch(&mut script, 101, Write, "asked");
    touch(&mut script, 102, Write, "meanwhile");
    script.call(2, "one", &["named.txt"]);
    touch(&mut script, 101, Write, "either");
    touch(&mut script, 101, Write, "named.txt");
    script.finish();
    assert_eq!(causes(&place), "unasked:? asked:1 meanwhile:? either:- named.txt:2");
}

#[test]
fn text_is_redacted_bounded_and_can_be_left_out() {
    let text = format!("Don't leak {SECRET},\nor TOKEN=made-up-token\x1b {}", "x".repeat(5000));
    let arguments =
        [("command", "mysql -pmade-up-word"), ("password", "made-up-word"), ("title", "It's fine")];
    for omits_text in [false, true] {
        let place = Place::new();
        let start = RunStart {
            id: new_run_id(),
            secrets: vec![SECRET.into()],
            omits_text,
            ..RunStart::default()
        };
        let mut script = Script::with(
            local::start(&place.location, start.clone(), summarizer()).unwrap(),
            start.id,
        );
        script.tell(
            100,
            Step::Prompt(Prompt { number: 1, text: Some(text.clone()), has_tools: true }),
        );
        let arguments =
            Some(arguments.iter().map(|(key, it)| (key.to_string(), it.to_string())).collect());
        script.tell(100, Step::Call(Call { number: 1, arguments, ..Call::default() }));
        script.finish();
        let stored = place.query(
            "SELECT substr(text, 1, 52), length(text) < 2100, arguments FROM prompts, calls",
        );
        let expected = r#"Don't leak [redacted],\x0aor TOKEN=[redacted]\x1b xx|1|{"command":"mysql -p[redacted]","password":"[redacted]","title":"It's fine"}"#;
        assert_eq!(stored, [if omits_text { "null|null|null" } else { expected }]);
    }
}
