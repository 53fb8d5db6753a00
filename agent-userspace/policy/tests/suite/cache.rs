//! A table that was kept decides as Cedar does for the run that uses it.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use cerco_core::Action;
use cerco_core::event::{FileContext, Resource};
use cerco_policy::{Policy, Selection, Setting, TableCache};

use crate::differential::compare;
use crate::generator::{Generator, Vocabulary};
use crate::{on_file, permit, reads, setting};

const IDS: [&str; 3] = ["0123456789ab", "cafecafecafe", "aaaaaaaaaaaa"];

fn of_run(folder: &Path, run: &str) -> Setting {
    Setting {
        temporary: Some(format!("/no/tmp/cerco-{run}").into()),
        protected: vec!["/no/runs".into()],
        own_bundle: Some(format!("/no/runs/{run}/bundle").into()),
        cache: Some(TableCache { folder: folder.join("tables"), run: run.into() }),
        ..setting()
    }
}

/// Each save gives a new one.
fn inodes(folder: &Path) -> Vec<u64> {
    let files = fs::read_dir(folder.join("tables")).unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().ino()).collect()
}

#[test]
fn the_presets_are_compiled_once_and_each_run_gets_only_its_own_files() {
    let (scratch, mut first) = (tempfile::tempdir().unwrap(), None);
    for run in IDS {
        let setting = of_run(scratch.path(), run);
        let policy = Policy::load(&Selection::default(), &setting).unwrap();
        let kept = inodes(scratch.path());
        assert_eq!((kept.len(), &*first.get_or_insert(kept.clone())), (1, &kept));
        let blank = String::from_iter((0x10..0x1c).map(char::from));
        for other in IDS.into_iter().chain([&blank, &run[..11], &run.to_uppercase()]) {
            assert_eq!(reads(&policy, format!("/no/runs/{other}/bundle")), other == run);
            let ruling = on_file(&policy, Action::Write, format!("/no/tmp/cerco-{other}/a"));
            assert_eq!(ruling.allowed, other == run);
        }
        // Only a table that was compiled for this very run would be the same as this.
        let afresh = Policy::load(&Selection::default(), &Setting { cache: None, ..setting });
        assert_ne!(policy.table(), afresh.unwrap().table());
    }
}

#[test]
fn a_forbid_on_the_runs_folder_holds_in_every_spelling() {
    let scratch = tempfile::tempdir().unwrap();
    let text =
        permit("read", "true") + r#"forbid (principal, action, resource in Path::"$TMPDIR");"#;
    for run in IDS {
        let policy = Policy::from_text(&text, &of_run(scratch.path(), run)).unwrap();
        for other in IDS {
            let path = format!("/no/tmp/cerco-{other}/a").to_uppercase().into();
            let context = FileContext { ignores_case: true, ..FileContext::default() };
            let ruling = policy.decide(Action::Read, &Resource::File { path, context }, b"/", 0);
            assert_eq!(ruling.allowed, other != run);
        }
    }
}

#[test]
fn rules_that_look_inside_an_id_agree_with_cedar() {
    let scratch = tempfile::tempdir().unwrap();
    let paths = Vec::from_iter(IDS.map(|run| format!("/no/tmp/cerco-{run}/cafe")));
    for part in ["*cafe*", "*a", "*-0*", "/no/tmp/cerco-a*", "*\u{10}*", "*/*b/*", "*aa/cafe"] {
        let text = permit("read", r#"resource in Path::"$TMPDIR""#)
            + &format!(
                r#"forbid (principal, action, resource is Path) when {{ resource.path like "{part}" }};"#
            );
        for run in IDS {
            let policy = Policy::from_text(&text, &of_run(scratch.path(), run)).unwrap();
            paths.iter().for_each(|path| drop(on_file(&policy, Action::Read, path)));
        }
    }
    for seed in 0..90 {
        let words = Vocabulary {
            actions: vec![Action::Read],
            programs: paths.clone(),
            paths: paths.clone(),
            ..Default::default()
        };
        let mut generator = Generator::new(seed / 3, words);
        let (_, policy) =
            generator.policy(6, &of_run(scratch.path(), IDS[seed as usize % 3])).unwrap();
        compare(&mut generator, &policy, 100);
    }
    assert_eq!(inodes(scratch.path()).len(), 32);
}

#[test]
fn a_changed_link_or_a_damaged_file_gives_a_new_table() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let text = permit("read", &format!("resource in Path::{:?}", root.join("link")));
    let readable = || {
        let policy = Policy::from_text(&text, &of_run(&root, IDS[0])).unwrap();
        ["a", "b"].map(|name| reads(&policy, root.join(name)))
    };
    symlink("a", root.join("link")).unwrap();
    assert_eq!(readable(), [true, false]);
    let tables =
        || Vec::from_iter(fs::read_dir(root.join("tables")).unwrap().map(|it| it.unwrap().path()));
    let of_a = fs::read(&tables()[0]).unwrap();
    fs::remove_file(root.join("link")).unwrap();
    symlink("b", root.join("link")).unwrap();
    assert_eq!(readable(), [false, true]);
    for damaged in [&of_a[..], &of_a[..of_a.len() / 2], b""] {
        tables().iter().for_each(|file| fs::write(file, damaged).unwrap());
        assert_eq!(readable(), [false, true]);
    }
    fs::remove_dir_all(root.join("tables")).unwrap();
    fs::write(root.join("tables"), "").unwrap();
    assert_eq!(readable(), [false, true]);
}
