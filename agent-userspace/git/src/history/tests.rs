use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::*;
use crate::{dotenv, files, refs};

#[path = "../../../policy/tests/suite/fuzzing.rs"]
mod fuzzing;

/// Thirty commits that each change `a/b/7` among enough files for git to store trees as deltas.
const COMMITS: &str = "mkdir -p a/b; for n in $(seq 40); do echo $n >a/b/$n; done; ln -s b a/link
    echo A=1 >a/.env.test; echo B=1 >.env
    for n in $(seq 30); do echo version $n >a/b/7; git add .; git commit -qm $n; done
    echo B=secret >.env";

fn repository(options: &str, then: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "git init -q {options}; git config user.name A; git config user.email a@a.test\n{COMMITS}\n{then}"
    );
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(&folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    assert!(shell.status().unwrap().success());
    folder
}

fn history(folder: &TempDir) -> History {
    let folder = folder.path().join(".git");
    History::new(&folder, &Vec::from_iter(refs::tips(&folder).0.into_values()))
}

#[test]
fn every_committed_version_is_found_however_it_is_stored() {
    for (options, then) in [
        ("", ""),
        ("", "git gc -q"),
        (
            "",
            "git -c repack.useDeltaBaseOffset=false repack -qad; git update-index --index-version 4",
        ),
        ("--object-format=sha256", "git gc -q; touch 0; git add -N 0"),
    ] {
        let folder = repository(options, then);
        let mut history = history(&folder);
        let mut has = |path: &str, version: Version<'_>| history.has(path.as_ref(), version);
        for number in [30, 1, 17, 2] {
            assert!(
                has("a/b/7", Version::File(format!("version {number}\n").as_bytes())),
                "{then}"
            );
        }
        assert!(has("a/b/8", Version::File(b"8\r\n")));
        assert!(has("a/link", Version::Link(b"b")) && has("a/b", Version::Folder));
        assert!(!has("a/b/7", Version::File(b"version 31\n")));
        assert!(!has("a/b/8", Version::File(b"version 1\n")));
        assert!(!has("a/link", Version::File(b"b")) && !has("a/b/8", Version::Link(b"8\n")));
        assert!(!has("a/c", Version::Folder) && !has("a/b/8", Version::Folder));

        let top = folder.path().canonicalize().unwrap();
        assert_eq!(dotenv::committed(&top.join(".git"), &top), [top.join("a/.env.test")], "{then}");
    }
}

#[test]
fn an_object_that_was_swapped_counts_for_nothing() {
    let swap = r#"place() { git rev-parse $1 | sed 's,..,.git/objects/&/,'; }
        echo planted >a/b/7; git add a; cp -f $(place $(git write-tree)) $(place HEAD^{tree})
        test "$(git show HEAD:a/b/7 2>/dev/null)" != 'version 30'"#;
    assert!(!history(&repository("", swap)).has("a/b/7".as_ref(), Version::File(b"planted\n")));
}

#[test]
fn fuzz_a_damaged_pack_or_index_vouches_for_nothing_new() {
    let folder = repository("", "git gc -q; git update-index --index-version 4");
    let (top, mut found) = (folder.path().canonicalize().unwrap(), 0);
    let packs = files::list(&top.join(".git/objects/pack")).unwrap().into_iter().map(|it| it.0);
    let all = Vec::from_iter(packs.chain([top.join(".git/index")]));
    fuzzing::rounds(300, |random| {
        let file = &all[fuzzing::pick(random, &Vec::from_iter(0..all.len()))];
        let whole = fs::read(file).unwrap();
        let mut damaged = whole.clone();
        for _ in 0..random.usize(1..20) {
            damaged[random.usize(..whole.len())] = random.u8(..);
        }
        let replace = |content| fs::remove_file(file).and_then(|()| fs::write(file, content));
        replace(damaged).unwrap();
        let mut history = history(&folder);
        assert!(!history.has("a/b/7".as_ref(), Version::File(b"version 31\n")));
        found += usize::from(history.has("a/b/7".as_ref(), Version::File(b"version 30\n")));
        assert!(!dotenv::committed(&top.join(".git"), &top).contains(&top.join(".env")));
        replace(whole).unwrap();
    });
    assert!(found > 30);
}
