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

        let mut runs = place.open().runs().unwrap();
        runs.retain(|run| !run.sealed);
        let [run] = &runs[..] else { unreachable!() };
        assert_eq!((run.status, run.sealed), (Status::Interrupted, false));
        assert_eq!(place.verify().runs[round].integrity, Integrity::Interrupted);

        let (recorder, cursor) = place.resume(&run.id).unwrap();
        let (mut rival, _) = place.resume(&run.id).unwrap();
        assert_eq!(cursor, [run.totals.events]);
        let mut script = Script { recorder, id: run.id.clone(), time: now() };
        script.deny(100, Action::Read, file("/last"), "no-dotenv");
        script.read_many(1100);
        script.recorder.finish(Outcome::Interrupted, Usage::default()).unwrap();
        assert!(matches!(
            rival.finish(Outcome::Interrupted, Usage::default()),
            Err(Error::Superseded(_))
        ));
        assert!(matches!(place.resume(&run.id), Err(Error::Sealed(_))));

        let trace = place.open();
        assert!(trace.refresh(run).unwrap().sealed);
        assert_eq!(trace.stored_digest(run).unwrap().is_some(), run.totals.events + 1102 >= 4096);
        let denial = &trace.denials_after(run, 0, 9).unwrap()[0].event;
        assert_eq!(
            (denial.seq, denial.process, &*denial.program),
            (cursor[0] + 1, 1, "/usr/bin/agent")
        );
        assert_eq!(crate::counter::operations(&trace, run), cursor[0] + 1101);
    }
    let result = place.verify();
    let integrities = Vec::from_iter(result.runs.iter().map(|run| run.integrity));
    assert_eq!((result.first_problem(), integrities), (None, vec![Integrity::Interrupted; 6]));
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
    assert_eq!(batch(&mut script).unwrap_err().to_string(), "integer overflow");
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
    let start = || local::start(&place.location, RunStart::default(), summarizer()).map(drop);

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
    assert!(matches!(
        local::start(&elsewhere, RunStart::default(), summarizer()),
        Err(Error::OtherKey(_))
    ));
}

#[test]
fn a_trace_that_cannot_be_made_leaves_nothing() {
    let place = Place::new();
    let folder = place.folder.path().join("traces");
    std::fs::create_dir(&folder).unwrap();
    // The last has room for its own name, and not for that of its log.
    for name in ["", ".", "new/", "new/..", &format!("a/b/{}", "x".repeat(253))] {
        let location = Location { file: folder.join(name), ..place.location.clone() };
        let missing = location.missing();
        let error = local::start(&location, RunStart::default(), summarizer()).err();
        location.remove_unused(&missing);
        let expected = if name.len() < 253 { "it is a folder" } else { "unable to open" };
        assert!(error.as_ref().unwrap().to_string().contains(expected), "{name}: {error:?}");
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0, "{name}");
    }
    let gone = Location { file: folder.join("gone/trace.db"), ..place.location.clone() };
    assert!(matches!(Store::reopen(&gone, Box::new(place.key())), Err(Error::NoTrace(_))));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_failed_start_leaves_the_run_of_another_alone() {
    let place = Place::new();
    let missing = place.location.missing();
    assert!(missing.contains(&place.location.file));
    Script::start(&place.location, "other").finish();
    place.location.remove_unused(&missing);
    assert_eq!(place.verify().runs[0].integrity, Integrity::Sealed);
}

#[test]
fn an_outcome_that_was_kept_stands_when_the_run_is_sealed_later() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "full");
    script.commit();
    script.recorder.keep_outcome(Outcome::Exited(7), Usage::default()).unwrap();
    let run = place.open().run("full").unwrap();
    assert_eq!((run.exit_code, run.awaits_room()), (Some(7), true));
    assert_eq!(place.verify().runs[0].integrity, Integrity::Interrupted);

    script.recorder = place.resume(&script.id).unwrap().0;
    script.allow(100, Action::Read, file(format!("/{SECRET}")));
    script.recorder.finish(Outcome::Interrupted, Usage::default()).unwrap();
    assert_eq!(place.query("SELECT status, exit_code FROM runs"), ["exited|7"]);
    assert_eq!(place.query("SELECT resource FROM events WHERE seq = 2"), ["/[redacted]"]);
    assert_eq!(place.verify().runs[0].integrity, Integrity::Sealed);
}

#[test]
fn a_gap_that_nobody_could_count_has_no_number() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "unread");
    script.commit();
    let (id, last) = (script.id, jiff::Timestamp::from_nanosecond(script.time.into()).unwrap());
    let (mut recorder, _) = place.resume(&id).unwrap();
    recorder.record_uncounted_gap();
    recorder.finish(Outcome::Interrupted, Usage::default()).unwrap();

    let trace = place.open();
    let run = trace.run(&id).unwrap();
    assert!(run.totals.has_gaps() && run.totals.lost == 0);
    let [gap] = trace.gaps(&run, 9).unwrap()[..] else { unreachable!() };
    assert_eq!((gap.lost, gap.denials, gap.from, run.ended), (None, None, last, Some(last)));
}

#[test]
fn a_pruning_that_is_cut_short_verifies_and_the_next_finishes_it() {
    let place = Place::new();
    for name in ["old", "new"] {
        let mut script = Script::start(&place.location, name);
        script.everything();
        script.finish();
    }
    // Gaps are removed after events, and this keeps them from going.
    let other = rusqlite::Connection::open(&place.location.file).unwrap();
    other.execute_batch("ALTER TABLE gap RENAME COLUMN id TO other").unwrap();
    let error = prune(&place.location, &[place.open().run("old").unwrap()], "ana").unwrap_err();
    assert!(error.to_string().contains("no such column: id"), "{error}");
    other.execute_batch("ALTER TABLE gap RENAME COLUMN other TO id").unwrap();
    let rows = || place.query("SELECT count(*), (SELECT count(*) FROM gaps) FROM gap");
    assert_eq!((rows(), place.verify().first_problem()), (vec!["2|1".to_owned()], None));

    other
        .execute_batch("INSERT INTO program_hash SELECT min(id) + 9, max(id), '', NULL, 0 FROM gap")
        .unwrap();
    assert!(!place.verify().intact, "a row of the old run passes for one of the new");

    prune(&place.location, &[], "ana").unwrap();
    assert_eq!((rows(), place.verify().first_problem()), (vec!["1|1".to_owned()], None));
}
