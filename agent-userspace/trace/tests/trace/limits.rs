//! A run adds only so much to its trace.

use cerco_core::Action;
use cerco_core::event::{Record, Resource};
use cerco_trace::*;

use crate::script::*;

const MIB: u64 = 1 << 20;

fn size(place: &Place) -> u64 {
    std::fs::metadata(&place.location.file).unwrap().len()
}

fn program(path: &str, arguments: &[Vec<u8>]) -> Resource {
    Resource::Program {
        context: Default::default(),
        path: path.into(),
        command: "x".into(),
        arguments: arguments.to_vec(),
    }
}

#[test]
fn past_the_limit_allowed_operations_are_counted_and_denials_stored() {
    let place = Place::new();
    let mut script = Script::limited(&place.location, "flood", Limit { bytes: MIB, refuse: false });
    script.read_many(30_000);
    script.commit();
    assert!(place.open().run("flood").unwrap().totals.lost_past_limit > 0);

    // The limit and the count outlast the supervisor.
    script.recorder = place.resume(&script.id).unwrap().0;
    script.read_many(1000);
    script.recorder.record(Record::Gap { from: script.time, to: script.time, lost: 5, denials: 1 });
    script.spawn(100, 101, "/usr/bin/cat .env");
    script.deny(101, Action::Read, file("/.env"), "no-dotenv");
    script.finish();

    let totals = place.open().run("flood").unwrap().totals;
    assert_eq!((totals.operations + totals.lost, totals.lost_past_limit), (31_008, totals.lost));
    assert_eq!(place.query("SELECT lost, denials FROM gaps"), [format!("{}|1", totals.lost)]);
    let denials = place.query("SELECT resource, program FROM events WHERE decision = 'deny'");
    assert_eq!(denials, ["/.env|/usr/bin/cat"]);
    assert!((MIB * 3 / 4..MIB * 5 / 4).contains(&size(&place)), "{}", size(&place));
    assert!(place.verify().intact);
}

#[test]
fn a_flood_of_long_denials_is_bounded_too() {
    let place = Place::new();
    let mut script = Script::limited(&place.location, "flood", Limit { bytes: MIB, refuse: false });
    for number in 0..300 {
        let arguments = [format!("{number:020000}").into_bytes()];
        script.deny(100, Action::Exec, program("/bin/x", &arguments), "severe");
    }
    script.finish();

    let totals = place.open().run("flood").unwrap().totals;
    assert!(totals.denied > 100, "those past the limit are short: {totals:?}");
    assert_eq!(place.query("SELECT denials FROM gaps"), [(300 - totals.denied).to_string()]);
    // Only the earlier ones can be sure of their caller.
    let callers = place.query("SELECT DISTINCT program FROM events WHERE decision = 'deny'");
    assert_eq!(callers, ["/usr/bin/agent", ""]);
    assert!(size(&place) < MIB * 3 / 2, "{}", size(&place));
}

#[test]
fn a_run_that_refuses_stores_all_that_it_is_given_and_asks_for_no_more() {
    let place = Place::new();
    let mut script = Script::limited(&place.location, "strict", Limit { bytes: MIB, refuse: true });
    assert!(script.recorder.wants_more());
    script.read_many(30_000);
    script.commit();
    assert!(!script.recorder.wants_more() && !place.resume(&script.id).unwrap().0.wants_more());
    assert_eq!(place.query("SELECT events, lost FROM runs"), ["30001|0"]);
}

#[test]
fn long_arguments_are_stored_once_and_within_bounds() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "long");
    let arguments: Vec<Vec<u8>> = (b'a'..b'k').map(|letter| vec![letter; 100_000]).collect();
    let with_script = [&["/go".into()], &arguments[..]].concat();
    script.allow(100, Action::Exec, program("/go", &arguments));
    script.allow(100, Action::Exec, program("/bin/sh", &with_script));
    let (time, program, folder) = (script.tick(), "/bin/sh".into(), "/".into());
    let arguments = with_script;
    script.recorder.record(Record::Exec {
        time,
        process: process(100),
        program,
        arguments,
        folder,
    });
    script.finish();

    let sql = "SELECT length(detail) >> 10 FROM events WHERE detail LIKE '%aa%for length)%jj%'
               UNION ALL SELECT length(arguments) >> 10 FROM processes";
    assert_eq!(place.query(sql), ["256", "16", "16"]);
}
