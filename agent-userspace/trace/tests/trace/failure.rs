//! A killed supervisor, and a commit that fails.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use cerco_core::Action;
use cerco_trace::*;

use crate::script::*;

const CHILD: &str = "CERCO_TEST_RECORD_IN";

/// Each batch is 700 events, and its cursor is the number of events so far.
fn record_until_killed(folder: PathBuf) {
    let location = Location {
        file: folder.join("trace.db"),
        state: folder.join("state"),
        ..Location::find(None)
    };
    let mut script = Script::start(&location, "killed");
    for batch in 1..2000 {
        script.read_many(700);
        script.recorder.commit(&[batch * 700 + 1]).unwrap();
        println!("committed");
    }
}

#[test]
fn a_killed_run_is_interrupted_and_can_be_finished() {
    if let Some(folder) = std::env::var_os(CHILD) {
        return record_until_killed(folder.into());
    }
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(3));
    for round in 0..6 {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["a_killed_run_is_interrupted", "--nocapture"])
            .env(CHILD, place.folder.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        // The last round gets as far as a stored digest.
        let batches = if round == 5 { 50 } else { round * 2 };
        lines.by_ref().filter(|line| line.ends_with("committed")).nth(batches).unwrap();
        assert_eq!(place.open().run("last").unwrap().status, Status::Running);
        std::thread::sleep(Duration::from_micros(random.u64(..5000)));
        child.kill().unwrap();
        child.wait().unwrap();

        let [run] = &place.open().open_runs().unwrap()[..] else { unreachable!() };
        assert_eq!((run.status, run.sealed), (Status::Interrupted, false));
        assert_eq!(place.verify().runs[round].integrity, Integrity::Interrupted);

        let (recorder, cursor) = Recorder::resume(&place.location, &run.id).unwrap();
        let (mut rival, _) = Recorder::resume(&place.location, &run.id).unwrap();
        assert_eq!(cursor, [run.totals.events]);
        let mut script = Script { recorder, id: run.id.clone(), time: now() };
        script.deny(100, Action::Read, file("/last"), "no-dotenv");
        script.read_many(1100);
        script.recorder.finish(Outcome::Interrupted, Usage::default()).unwrap();
        assert!(matches!(
            rival.finish(Outcome::Interrupted, Usage::default()),
            Err(Error::Superseded(_))
        ));
        assert!(matches!(Recorder::resume(&place.location, &run.id), Err(Error::Sealed(_))));

        let trace = place.open();
        let denial = &trace.denials_after(run, 0, 9).unwrap()[0].event;
        assert_eq!(
            (denial.seq, denial.process, &*denial.program),
            (cursor[0] + 1, 1, "/usr/bin/agent")
        );
        let counted: u64 =
            trace.overview(run).unwrap().tallies.iter().map(|tally| tally.count).sum();
        assert_eq!(counted, cursor[0] + 1101);
    }
    let result = place.verify();
    assert!(result.intact && result.runs.iter().all(|run| run.integrity == Integrity::Interrupted));
}

#[test]
fn a_failed_commit_stores_nothing_and_can_be_repeated() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "retry");
    script.read_many(5000);
    script.commit();
    let batch = |script: &mut Script| {
        script.everything();
        script.read_many(4000);
        script.recorder.commit(&[2])
    };
    // The gap is written after the events, so the commit fails part of the way through.
    let other = rusqlite::Connection::open(&place.location.file).unwrap();
    other
        .execute_batch("CREATE UNIQUE INDEX obstacle ON gap (abs(-9223372036854775801 - lost))")
        .unwrap();
    assert!(batch(&mut script).is_err());
    assert_eq!(
        place.query("SELECT count(*), (SELECT count(*) FROM processes) FROM events"),
        ["5001|1"]
    );

    other.execute_batch("DROP INDEX obstacle").unwrap();
    batch(&mut script).unwrap();
    script.finish();
    assert_eq!(
        place.query("SELECT events, denied, lost, (SELECT count(*) FROM processes) FROM runs"),
        ["9006|1|7|2"]
    );
    assert_eq!(place.verify().first_problem(), None);
}

#[test]
fn a_file_that_is_no_trace_is_left_alone() {
    let place = Place::new();
    assert!(matches!(Trace::open(&place.location.file), Err(Error::NoTrace(_))));
    let start = || Recorder::start(&place.location, RunStart::default()).map(drop);

    rusqlite::Connection::open(&place.location.file)
        .unwrap()
        .execute_batch("CREATE TABLE mine (a)")
        .unwrap();
    for contents in [std::fs::read(&place.location.file).unwrap(), b"notes\n".repeat(200)] {
        std::fs::write(&place.location.file, &contents).unwrap();
        assert!(matches!(start(), Err(Error::NotATrace(_))));
        assert!(matches!(Trace::open(&place.location.file), Err(Error::NotATrace(_))));
        assert_eq!(std::fs::read(&place.location.file).unwrap(), contents);
    }
}

#[test]
fn a_trace_keeps_to_one_key() {
    let place = Place::new();
    Script::start(&place.location, "first").finish();
    let elsewhere = Location { state: place.folder.path().join("other"), ..place.location.clone() };
    assert!(matches!(Recorder::start(&elsewhere, RunStart::default()), Err(Error::OtherKey(_))));
}
