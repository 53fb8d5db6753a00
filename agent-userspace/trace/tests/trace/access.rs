//! Who can read a trace. What other users really can do is tested against the binary, as root.

use std::fs;
use std::os::unix::fs::MetadataExt;

use cerco_trace::*;

use crate::script::*;

#[test]
fn the_default_trace_names_its_reader_and_the_key_is_private() {
    let place = Place::new();
    let (state, reader) = (place.location.state.clone(), 54_321_u32);
    let location = Location { file: state.join("54321/trace.db"), state: state.clone(), reader };
    Script::start(&location, "shared").finish();

    let mode = |name: &str| fs::metadata(state.join(name)).unwrap().mode() & 0o777;
    assert_eq!([mode(""), mode("key"), mode("key.pub")], [0o755, 0o600, 0o644]);
    for name in ["54321", "54321/trace.db", "54321/trace.db-wal", "54321/trace.db-shm"] {
        let mut list = [0; 64];
        rustix::fs::getxattr(state.join(name), "system.posix_acl_access", &mut list).unwrap();
        assert_eq!((&list[16..20], mode(name) & 0o027), (&reader.to_le_bytes()[..], 0), "{name}");
    }
}

#[test]
fn a_plain_copy_of_a_finished_trace_is_whole() {
    let (place, copy) = (Place::new(), Place::new());
    Script::start(&place.location, "copied").finish();
    fs::copy(&place.location.file, &copy.location.file).unwrap();
    assert_eq!(copy.verify().runs[0].integrity, Integrity::Sealed);
    assert_eq!(fs::read_dir(copy.folder.path()).unwrap().count(), 1, "reading makes no files");
}

#[test]
fn a_query_can_only_read() {
    let place = Place::new();
    Script::start(&place.location, "queried").finish();
    let query = |sql: &str| place.open().query(sql, |_, _| std::ops::ControlFlow::Continue(()));
    let target = place.folder.path().join("made.db");
    let (attach, vacuum) =
        (format!("ATTACH {target:?} AS x"), format!("VACUUM INTO '{}'", target.display()));
    for sql in
        ["DELETE FROM pack", "PRAGMA user_version = 2", "SELECT 1; SELECT 2", "", &attach, &vacuum]
    {
        assert!(matches!(query(sql), Err(Error::NotAQuery)), "{sql}: {:?}", query(sql));
    }
    assert!(!target.exists());
}
