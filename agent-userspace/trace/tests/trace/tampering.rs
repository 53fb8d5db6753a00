//! `verify` catches any change to a sealed trace, and says where.

use std::fs;

use cerco_trace::*;
use fastrand::Rng;
use rusqlite::Connection;
use rusqlite::types::Value;

use crate::script::*;

/// Four runs: a pruned one, a small one, one with every kind of row, and another small one.
fn sealed_trace() -> (Place, Vec<String>) {
    let place = Place::new();
    let mut ids = vec![];
    for size in [3, 3, 4200, 3] {
        let mut script = Script::start(&place.location, "sealed");
        script.everything();
        script.spawn(100, 102, fs::canonicalize("/bin/sh").unwrap().to_str().unwrap());
        script.call(1, "", &["make"]);
        script.spawn(100, 103, "/usr/bin/make");
        script.read_many(size);
        ids.push(script.finish());
    }
    let first = place.open().run(&ids[0]).unwrap();
    prune(&place.location, &[first], "ana").unwrap();
    (place, ids)
}

fn edited(original: &Place, edit: impl FnOnce(&Connection)) -> Place {
    let copy = Place::new();
    fs::copy(&original.location.file, &copy.location.file).unwrap();
    let connection = Connection::open(&copy.location.file).unwrap();
    connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    edit(&connection);
    copy
}

fn column<T: rusqlite::types::FromSql>(connection: &Connection, sql: &str) -> Vec<T> {
    connection
        .prepare(sql)
        .unwrap()
        .query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

fn mutate(value: Value, random: &mut Rng) -> Value {
    match (value, random.u8(..6)) {
        (Value::Null, _) => Value::Text("x".into()),
        (_, 0) => Value::Null,
        (Value::Integer(integer), _) => Value::Integer(integer ^ 1 << random.u32(..63)),
        (Value::Text(text), 1) => Value::Blob(text.into_bytes()),
        (Value::Text(text), 2) => Value::Text(text + " "),
        (Value::Text(mut text), _) => {
            let at = random.usize(..text.len());
            text.replace_range(at..=at, if &text[at..=at] == "1" { "2" } else { "1" });
            Value::Text(text)
        }
        (Value::Blob(mut blob), _) => {
            let at = random.usize(..blob.len());
            blob[at] ^= 1 << random.u32(..8);
            Value::Blob(blob)
        }
        (Value::Real(_), _) => unreachable!(),
    }
}

/// Makes one change to a row of any table, and describes it.
fn random_edit(connection: &Connection, random: &mut Rng) -> String {
    let tables: Vec<String> =
        column(connection, "SELECT name FROM sqlite_schema WHERE type = 'table'");
    let has_rows = |table: &String| {
        !column::<i64>(connection, &format!("SELECT 1 FROM {table} LIMIT 1")).is_empty()
    };
    let tables = Vec::from_iter(tables.into_iter().filter(has_rows));
    let table = random.choice(tables).unwrap();
    let ids: Vec<i64> = column(connection, &format!("SELECT id FROM {table} ORDER BY id"));
    let names: Vec<String> =
        column(connection, &format!("SELECT name FROM pragma_table_info('{table}') WHERE cid > 0"));
    let (id, other) = (*random.choice(&ids).unwrap(), *random.choice(&ids).unwrap());
    let free = [(id + 1..).find(|id| ids.binary_search(id).is_err()).unwrap(), random.i64(..)];
    let free = free[random.usize(..2)];
    let contents =
        format!("SELECT DISTINCT {} FROM {table} WHERE id IN ({id}, {other})", names.join(", "));
    let differ = column::<Value>(connection, &contents).len() == 2;
    let sql = match random.u8(..9) {
        0 => format!("DELETE FROM {table} WHERE id = {id}"),
        1 => format!("DELETE FROM {table} WHERE id >= {id}"),
        2 => {
            let names = names.join(", ").replace("label", "label || 'x'");
            format!("INSERT INTO {table} SELECT {free}, {names} FROM {table} WHERE id = {id}")
        }
        3 => format!("UPDATE {table} SET id = {free} WHERE id = {id}"),
        4 if differ => [(id, -1), (other, id), (-1, other)]
            .map(|(from, to)| format!("UPDATE {table} SET id = {to} WHERE id = {from};"))
            .concat(),
        _ => {
            let name = random.choice(names).unwrap();
            let old = column(connection, &format!("SELECT {name} FROM {table} WHERE id = {id}"))
                .remove(0);
            let sql = format!("UPDATE {table} SET {name} = ? WHERE id = {id}");
            connection.execute(&sql, [mutate(old, random)]).unwrap();
            return sql;
        }
    };
    connection.execute_batch(&sql).unwrap();
    sql
}

#[test]
fn each_of_a_thousand_random_edits_is_caught() {
    let (original, _) = sealed_trace();
    let untouched =
        edited(&original, |connection| connection.execute_batch("VACUUM; ANALYZE").unwrap());
    let states: Vec<_> = untouched.verify().runs.iter().map(|run| run.integrity.name()).collect();
    assert_eq!(
        (untouched.verify().first_problem(), states),
        (None, vec!["pruned", "sealed", "sealed", "sealed"])
    );
    for seed in 0..1000 {
        let mut edit = String::new();
        let copy = edited(&original, |connection| {
            edit = random_edit(connection, &mut Rng::with_seed(seed))
        });
        assert!(!copy.verify().intact, "seed {seed}: {edit}");
    }
}

#[test]
fn a_flipped_byte_is_caught_or_changes_nothing_shown() {
    let (original, _) = sealed_trace();
    let shown = |place: &Place| {
        ["runs", "processes", "events", "gaps", "policies"]
            .map(|view| place.query(&format!("SELECT * FROM {view}")))
    };
    let (before, bytes, copy) =
        (shown(&original), fs::read(&original.location.file).unwrap(), Place::new());
    let (mut random, mut caught) = (Rng::with_seed(6), 0);
    for _ in 0..150 {
        let (mut bytes, at) = (bytes.clone(), random.usize(..bytes.len()));
        bytes[at] ^= 1 << random.u32(..8);
        fs::write(&copy.location.file, bytes).unwrap();
        match Trace::open(&copy.location.file)
            .and_then(|trace| trace.verify(&Check::default(), &mut |_, _| {}))
        {
            Ok(result) if result.intact => assert!(shown(&copy) == before, "byte {at}"),
            _ => caught += 1,
        }
    }
    assert!(caught > 50);
}

#[test]
fn the_first_bad_place_is_named() {
    let (original, ids) = sealed_trace();
    let big = "(SELECT id FROM run ORDER BY id LIMIT 1 OFFSET 1)";
    let pack = |number: u32| format!("({big} << 36) + {number}");
    let edit =
        |number, body: &str| format!("UPDATE pack SET body = {body} WHERE id = {}", pack(number));
    let in_run = |index: usize, what: &str| format!("run {}: {what}", ids[index]);
    let last_run = "DELETE FROM head WHERE id = (SELECT max(id) FROM run); DELETE FROM run WHERE id = (SELECT max(id) FROM run);";
    for (sql, expected) in [
        (
            edit(2, "json_set(body, '$[76][6]', 'x', '$[90][1]', 9)"),
            in_run(2, "event 333 was altered or moved"),
        ),
        (edit(1, "json_remove(body, '$[4]')"), in_run(2, "event 5 is missing")),
        (edit(1, "json_remove(body, '$[#-1]')"), in_run(2, "event 256 is missing")),
        (edit(2, "'['"), in_run(2, "event 257 was altered or moved")),
        (format!("DELETE FROM pack WHERE id = {}", pack(3)), in_run(2, "event 513 is missing")),
        (
            format!("DELETE FROM pack WHERE id BETWEEN {} AND {}", pack(17), pack(99)),
            in_run(2, "event 4097 is missing, and all after it"),
        ),
        (format!("INSERT INTO event (id) VALUES ({})", pack(7)), in_run(2, "event 7 was inserted")),
        ("DELETE FROM gap".into(), in_run(1, "gap 1 is missing, and all after it")),
        (last_run.into(), in_run(3, "the run's description is missing")),
        (
            format!("{last_run} DELETE FROM ledger WHERE id >= 7"),
            "entry 7 of the ledger of runs is missing".into(),
        ),
        (
            "DROP VIEW gaps; CREATE VIEW gaps AS SELECT 1 WHERE 0".into(),
            "the view `gaps` was added, changed or removed".into(),
        ),
    ] {
        let copy = edited(&original, |connection| connection.execute_batch(&sql).unwrap());
        assert_eq!(copy.verify().first_problem(), Some(expected));
    }
}

#[test]
fn an_edited_event_of_format_1_is_named_too() {
    let copy = edited(&crate::format::fixture(), |connection| {
        connection.execute_batch("UPDATE event SET name = 'x' WHERE id % 4096 = 77").unwrap();
    });
    assert!(copy.verify().first_problem().unwrap().ends_with("event 77 was altered or moved"));
}

#[test]
fn an_edit_that_mends_its_tag_still_breaks_the_chain() {
    let (original, ids) = sealed_trace();
    let copy = edited(&original, |connection| {
        let encoded = [&[3], &1_u64.to_le_bytes()[..], b"/"].concat();
        let tag = (crc32fast::hash(&encoded) ^ 1) as i16;
        let sql = "UPDATE string SET value = '/', tag = ? WHERE id = (SELECT min(id) FROM string)";
        connection.execute(sql, [tag]).unwrap();
    });
    assert!(
        copy.verify()
            .first_problem()
            .unwrap()
            .starts_with(&format!("run {}: some shared text from 1 to", ids[1]))
    );
}

#[test]
fn an_index_that_hides_a_row_is_caught() {
    let (original, _) = sealed_trace();
    let copy = edited(&original, |connection| {
        let sql = "DROP INDEX exit_by_process; CREATE INDEX exit_by_process ON exit (process) WHERE status = 0;
            PRAGMA writable_schema = ON;
            UPDATE sqlite_schema SET sql = 'CREATE INDEX exit_by_process ON exit (process)' WHERE name = 'exit_by_process'";
        connection.execute_batch(sql).unwrap();
    });
    assert_eq!(copy.query("SELECT count(*) FROM processes WHERE exit_code = 3"), ["0"]);
    assert!(copy.verify().first_problem().unwrap().contains("exit_by_process"));
}

#[test]
fn pinning_reveals_a_forgery_and_a_rollback() {
    let (place, forgery) = (Place::new(), Place::new());
    Script::start(&place.location, "first").finish();
    Script::start(&forgery.location, "first").finish();
    let (backup, early) = (edited(&place, |_| {}), place.verify());
    Script::start(&place.location, "second").finish();

    let intact =
        |place: &Place, check: &Check| place.open().verify(check, &mut |_, _| {}).unwrap().intact;
    let pinned = Check { key: early.key, earlier_state: early.state, ..Check::default() };
    assert!(intact(&place, &pinned) && intact(&forgery, &Check::default()));
    assert!(!intact(&forgery, &Check { earlier_state: None, ..pinned }));
    let latest = Check { earlier_state: place.verify().state, ..Check::default() };
    assert!(intact(&place, &latest) && !intact(&backup, &latest));
}

#[test]
fn resuming_a_run_does_not_sign_an_edit() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "open");
    script.everything();
    script.commit();
    assert_eq!(place.verify().runs[0].integrity, Integrity::Running);
    assert!(matches!(
        prune(&place.location, &place.open().runs().unwrap(), "ana"),
        Err(Error::NotSealed(_))
    ));

    Connection::open(&place.location.file)
        .unwrap()
        .execute_batch("UPDATE ruling SET decision = 'allow'")
        .unwrap();
    assert!(matches!(place.resume(&script.id), Err(Error::Damaged(_))));
    script.finish();
    assert_eq!(place.verify().runs[0].integrity, Integrity::Tampered);
}

#[test]
fn a_file_that_is_cut_or_overwritten_anywhere_fails_verification() {
    let (original, copy) = (Place::new(), Place::new());
    Script::start(&original.location, "whole").finish();
    let (bytes, file) = (fs::read(&original.location.file).unwrap(), &copy.location.file);
    let places = [0, 1, 16, 50, 100, 101].into_iter().chain((2048..bytes.len()).step_by(2048));
    for at in places {
        let mut overwritten = bytes.clone();
        overwritten[at..].fill(0xff);
        for damaged in [&bytes[..at], &overwritten] {
            fs::write(file, damaged).unwrap();
            let result = Trace::open(file).map_or_else(
                |error| Verification::of_unreadable(file, error),
                |trace| trace.verify(&Check::default(), &mut |_, _| {}),
            );
            assert!(result.as_ref().is_ok_and(|result| !result.intact), "{at}: {result:?}");
        }
    }
}
