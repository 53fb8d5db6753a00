//! A recorder that has no access to any path once its store is open.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::thread;

use cerco_core::Action;
use cerco_core::event::{Decision, Record};
use cerco_trace::*;
use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::counter::operations;
use crate::script::*;

/// Does `work` on a thread that Landlock lets open, make, rename and remove nothing.
fn without_paths<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    on_thread(|| {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(ABI::V5)).unwrap();
        ruleset.create().unwrap().restrict_self().unwrap();
        assert!(File::open("/proc/self/stat").is_err(), "this test needs Landlock");
        work()
    })
}

/// Does `work` on a thread that can set no more space aside, which is how a full disk first shows.
fn on_a_full_disk<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    on_thread(|| {
        let (calls, full) = ([(libc::SYS_fallocate, vec![])], libc::ENOSPC as u32);
        let arch = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(
            calls.into(),
            SeccompAction::Allow,
            SeccompAction::Errno(full),
            arch,
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        work()
    })
}

fn on_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn a_recorder_without_paths_records_survives_a_full_disk_and_seals() {
    let (place, id) = (Place::new(), new_run_id());
    let tool = place.folder.path().canonicalize().unwrap().join("tool");
    fs::write(&tool, "abc").unwrap();
    fs::set_permissions(&tool, fs::Permissions::from_mode(0o755)).unwrap();
    let (name, opened) = (tool.clone(), open_program(&place.location, &[], &tool).unwrap());
    let parts = Parts {
        summarizer: summarizer(),
        open_program: Box::new(move |path| opened.try_clone().ok().filter(|_| path == name)),
    };
    let store = Store::open(&place.location, place.signer_for(&id)).unwrap();

    without_paths(|| {
        let start = RunStart { id: id.clone(), ..RunStart::default() };
        let mut script = Script::with(Recorder::start(store, start, parts).unwrap(), id.clone());
        script.spawn(100, 101, tool.to_str().unwrap());
        let again = script.decision(101, Action::Read, file("/again"));
        (0..3).for_each(|_| script.recorder.record(Record::Decision(Decision::clone(&again))));
        script.deny(101, Action::Read, file("/.env"), "no-dotenv");
        script.read_many(40_000);
        script.commit();

        let trace = script.recorder.trace();
        let run = trace.run(&id).unwrap();
        assert_eq!((run.status, trace.event(&run, 3).unwrap().count), (Status::Running, 3));
        assert_eq!(trace.denials_after(&run, 0, 9).unwrap()[0].event.resource, "/.env");
        assert_eq!(operations(trace, &run), 40_006);

        let batch = |script: &mut Script| {
            for number in 0..4000 {
                script.allow(100, Action::Read, file(format!("/{number:04000}")));
            }
            script.recorder.commit(&[1])
        };
        on_a_full_disk(|| {
            assert!(matches!(batch(&mut script), Err(Error::Full)));
            script.recorder.keep_outcome(Outcome::Exited(7), Usage::default()).unwrap();
        });
        batch(&mut script).unwrap();
        script.finish();
    });

    assert_eq!(place.query("SELECT events, operations, exit_code FROM runs"), ["44004|44006|7"]);
    assert_eq!(
        place.query("SELECT sha256 FROM processes WHERE pid = 101"),
        ["ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"]
    );
    let result = place.verify();
    assert_eq!((result.first_problem(), result.runs[0].integrity), (None, Integrity::Sealed));
    let log = fs::metadata(&Location::files(&place.location.file)[1]).unwrap();
    assert_eq!(log.len(), 0, "the log was moved into the trace");
}

#[test]
fn a_recorder_without_paths_takes_over_a_run() {
    let place = Place::new();
    let id = Script::start(&place.location, "left").id;
    let store = Store::reopen(&place.location, place.signer_for(&id)).unwrap();
    without_paths(|| {
        let parts = local::parts(&place.location, summarizer());
        let (recorder, _) = Recorder::resume(store, &id, Fingerprints::of(&[]), parts).unwrap();
        let mut script = Script { recorder, id, time: now() };
        script.read_many(5000);
        script.finish();
    });
    let result = place.verify();
    assert_eq!((result.runs[0].integrity, result.runs[0].totals.events), (Integrity::Sealed, 5000));
}

#[test]
fn the_trace_and_the_key_are_never_opened_as_programs() {
    let place = Place::new();
    Script::start(&place.location, "own").finish();
    let folder = place.folder.path().canonicalize().unwrap();
    fs::write(folder.join("other"), "").unwrap();
    for name in ["other", "trace.db", "trace.db-wal", "state/key"] {
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o700)).unwrap();
        let opened = open_program(&place.location, &[], &folder.join(name));
        assert_eq!(opened.is_some(), name == "other", "{name}");
    }
}

#[test]
fn a_running_program_is_opened_only_by_the_name_that_it_has() {
    let (location, own) = (Place::new().location, std::env::current_exe().unwrap());
    let open = |name: &str| {
        open_program(&location, &[], format!("/proc/{}/exe/{name}", std::process::id()).as_ref())
    };
    assert!(open(own.to_str().unwrap()).is_some() && open("/usr/bin/other").is_none());
}

#[test]
fn what_a_recorder_is_sent_survives_postcard() {
    fn sent<T: Serialize + DeserializeOwned>(value: &T) -> T {
        postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap()
    }
    let odd: std::ffi::OsString = std::os::unix::ffi::OsStringExt::from_vec(b"/\xff".into());
    let limit = Limit { bytes: 9, refuse: true };
    let start = sent(&RunStart { workspace: odd.clone(), limit, ..RunStart::default() });
    assert_eq!((start.workspace, start.limit.bytes, start.limit.refuse), (odd, 9, true));
    let usage = Usage { peak_pids: Some(2), ..Usage::default() };
    let rest = (policy(), Outcome::Signalled(9), usage, Place::new().key().public());
    assert_eq!(sent(&rest), rest);
    let secrets = Fingerprints::of(&[SECRET.into()]);
    assert_eq!(serde_json::json!(sent(&secrets)), serde_json::json!(secrets));
}
