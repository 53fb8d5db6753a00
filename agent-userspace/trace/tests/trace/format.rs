//! Every version must read, verify and add to a trace of every released format.
//!
//! `format-1.db` holds one run of `Script::everything` and `read_many(4100)`, signed with [`KEY`].
//! It is never made again.

use std::fs;

use cerco_trace::*;

use crate::script::*;

/// A private key for this test alone.
const KEY: &str = "0101010101010101010101010101010101010101010101010101010101010101";

fn place_with_key() -> Place {
    let place = Place::new();
    fs::create_dir(&place.location.state).unwrap();
    fs::write(place.location.state.join("key"), KEY).unwrap();
    place
}

#[test]
fn format_1_stays_usable() {
    let place = place_with_key();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1.db");
    fs::copy(fixture, &place.location.file).unwrap();
    for runs in 1..=2 {
        let result = place.verify();
        assert_eq!((result.first_problem(), result.runs.len()), (None, runs));
        let trace = place.open();
        let run = trace.run("fixture").unwrap();
        assert_eq!(run.totals.events, 4106);
        let filter = Filter {
            resource: Some("/30/f1500.rs".into()),
            pid: Some(100),
            rule: Some("workspace".into()),
            ..Filter::default()
        };
        assert_eq!(
            trace.events(&run, &filter).map(|event| event.unwrap().seq).collect::<Vec<_>>(),
            [1507]
        );
        assert_eq!(
            place.query("SELECT seq, resource FROM events WHERE decision = 'deny'"),
            ["5|/home/ana/app/.env"]
        );
        assert_eq!(
            place.query("SELECT count(call), (SELECT count(*) FROM turns) FROM events"),
            ["0|0"]
        );
        assert_eq!(
            fs::read(&place.location.file).unwrap() == fs::read(fixture).unwrap(),
            runs == 1,
            "only writing migrates"
        );
        Script::start(&place.location, "later").finish();
    }
}

#[test]
fn a_newer_format_is_refused() {
    let place = Place::new();
    Script::start(&place.location, "future").finish();
    rusqlite::Connection::open(&place.location.file)
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    assert!(matches!(Trace::open(&place.location.file), Err(Error::NewerFormat(99))));
    assert!(matches!(
        local::start(&place.location, RunStart::default(), summarizer()),
        Err(Error::NewerFormat(99))
    ));
}
