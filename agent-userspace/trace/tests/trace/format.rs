//! Every version must read, verify and add to a trace of every released format.
//!
//! `format-1.db` holds one run of `Script::everything` and `read_many(4100)`, signed with [`KEY`].
//! It is never made again.

use std::fs;
use std::path::PathBuf;

use cerco_trace::*;
use rusqlite::Connection;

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

/// A copy of the trace of format 1.
pub(crate) fn fixture() -> Place {
    let place = place_with_key();
    fs::write(&place.location.file, include_bytes!("../format-1.db")).unwrap();
    place
}

fn migrate(place: &Place) -> Result<Store> {
    Store::open(&place.location, Box::new(place.key()))
}

fn log_of(place: &Place) -> PathBuf {
    place.folder.path().join("trace.db-wal")
}

/// Asserts that the views show all that they did of `before`, and that its key and state still hold.
#[track_caller]
fn check_kept(place: &Place, before: &Place) {
    let early = before.verify();
    let pinned = Check { key: early.key, earlier_state: early.state, ..Check::default() };
    assert_eq!(place.open().verify(&pinned, &mut |_, _| {}).unwrap().first_problem(), None);
    // Not through cerco, which would give the old file the new views.
    let old = Connection::open(&before.location.file).unwrap();
    let sql = "SELECT count(*) || '|' || sum(seq * length(resource || program || time || decision) + pid + count)
               FROM events WHERE run = (SELECT id FROM runs WHERE name = 'fixture')";
    assert_eq!(place.query(sql), [old.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()]);
}

/// A kill or a full disk leaves some first part of what was to be written.
#[test]
fn a_migration_that_stops_anywhere_loses_nothing_and_the_next_succeeds() {
    let (before, migrated) = (fixture(), fixture());
    drop(migrate(&migrated).unwrap());
    let (file, log) =
        (fs::read(&migrated.location.file).unwrap(), fs::read(log_of(&migrated)).unwrap());
    let mut formats = vec![];
    for length in (0..log.len()).step_by(3000).chain([log.len() - 1, log.len()]) {
        let cut = place_with_key();
        fs::write(&cut.location.file, &file).unwrap();
        fs::write(log_of(&cut), &log[..length]).unwrap();
        check_kept(&cut, &before);
        formats.extend(cut.query("SELECT count(*) FROM main.sqlite_schema WHERE name = 'pack'"));
        Script::start(&cut.location, "later").finish();
        check_kept(&cut, &before);
    }
    formats.dedup();
    assert_eq!(formats, ["0", "1"]);
}

#[test]
fn a_recorder_of_format_1_goes_on_after_a_migration() {
    let (before, place) = (fixture(), fixture());
    let old = Connection::open(&place.location.file).unwrap();
    old.execute_batch(
        "CREATE TEMP TABLE later AS SELECT * FROM event WHERE id % 8192 > 4000;
         DELETE FROM event WHERE id % 8192 > 4000",
    )
    .unwrap();
    let mut insert = old.prepare("INSERT OR FAIL INTO event SELECT * FROM later").unwrap();
    let mut new = Script::start(&place.location, "new");
    new.read_many(300);
    new.commit();
    assert_eq!(insert.execute([]).unwrap(), 106);
    new.finish();
    check_kept(&place, &before);
    assert_eq!(place.query("SELECT count(*) FROM events"), ["4407"]);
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
