//! Damaged rules, and paths through random links, against Cedar and the filesystem.

use std::fs;
use std::os::unix::fs::symlink;

use cerco_policy::{Policy, Setting, write};
use fastrand::Rng;

use crate::differential::compare;
use crate::fuzzing::{pick, rounds};
use crate::generator::{Generator, Vocabulary};
use crate::{forbid, permit, reads};

/// Words that binding has to find its way around.
const INSERTIONS: [&str; 24] = [
    "(",
    ")",
    "!",
    ",",
    ";",
    "\"",
    "\\",
    "*",
    "é",
    "\r",
    "\n",
    "// \" ; permit (\n",
    "/",
    "/..",
    "~",
    " is Path ",
    " != ",
    " in ",
    "[",
    "]",
    "@permit",
    " when { true } ",
    "\\u{2f}",
    "\u{a0}",
];

fn damage(random: &mut Rng, text: &mut String) {
    let at = text.floor_char_boundary(random.usize(..text.len()));
    let end = text.floor_char_boundary(at + random.usize(..4));
    let space = text[at..].find(' ').map_or(at, |index| at + index);
    match random.u8(..8) {
        0 => text.replace_range(at..end, ""),
        1 | 2 => text.insert_str(at, pick(random, &INSERTIONS)),
        3 => text.insert_str(space, pick(random, &INSERTIONS)),
        4 => text.insert_str(space, pick(random, &["// \" ; ) Path::\"~\"\n", "\r\n", "\t"])),
        5 => *text = text.replacen("Path::", "Path // \"\n :: ", random.usize(..3)),
        _ => {
            // Brackets around one entity literal.
            let Some(start) = text[at..].find("Path::\"").map(|index| at + index) else { return };
            let Some((index, _)) = text[start..].match_indices('"').nth(1) else { return };
            text.insert(start + index + 1, ')');
            text.insert(start, '(');
        }
    }
}

/// Cedar reads the text that binding wrote, and the compiler the original.
#[test]
fn fuzz_whatever_loads_means_what_its_bound_text_does() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("real/inner")).unwrap();
    symlink("real", root.join("link")).unwrap();
    symlink("../link/inner", root.join("real/again")).unwrap();
    let names = ["real/a", "link/a", "link/inner/b", "real/inner/b", "link/again/b"];
    let paths = Vec::from(names.map(|name| root.join(name).display().to_string()));
    let words = Vocabulary { programs: paths.clone(), paths, ..Default::default() };
    let (setting, mut loaded) = (Setting::new("/no/home", root, "user", "agent"), 0);
    rounds(40, |random| {
        let mut generator = Generator::new(random.u64(..), words.clone());
        let (valid, _) = generator.policy(3, &setting).unwrap();
        for _ in 0..8 {
            let mut text = valid.clone();
            damage(random, &mut text);
            match Policy::from_text(&text, &setting) {
                Ok(policy) => {
                    compare(&mut generator, &policy, 20);
                    let again = Policy::from_bound(policy.text(), "agent", "user").unwrap();
                    assert_eq!(again.text(), policy.text());
                    compare(&mut generator, &again, 20);
                    loaded += 1;
                }
                Err(error) => {
                    let shown = error.to_string();
                    assert!(shown.chars().all(|it| it == '\n' || !it.is_control()), "{shown}");
                    assert!(error.location.is_some(), "{shown}\n{text}");
                }
            }
        }
    });
    assert!(loaded > 40);
}

#[test]
fn fuzz_a_literal_means_the_file_that_the_kernel_would_open() {
    let names = ["a", "b", "c \"é\\", "..", "."];
    let route = |random: &mut Rng| {
        Vec::from_iter((0..random.usize(1..5)).map(|_| pick(random, &names))).join("/")
    };
    rounds(30, |random| {
        let scratch = tempfile::tempdir().unwrap();
        // Deep enough that no route leaves the scratch folder by much.
        let workspace = scratch.path().canonicalize().unwrap().join("1/2/3/4/5/6/7/8");
        fs::create_dir_all(&workspace).unwrap();
        let mut folders = vec![workspace.clone()];
        for _ in 0..12 {
            let path = folders[random.usize(..folders.len())].join(pick(random, &names[..3]));
            match random.bool() {
                true => folders.extend(fs::create_dir(&path).ok().map(|()| path)),
                false => drop(symlink(route(random), path)),
            }
        }
        let setting = Setting::new("/no/home", &workspace, "user", "agent");
        for _ in 0..20 {
            let route = route(random);
            let Ok(real) = workspace.join(&route).canonicalize() else { continue };
            let condition = match random.bool() {
                true => write::path_in("resource", format!("./{route}").as_bytes()).unwrap(),
                false => format!("resource.path like \"./{}/*\"", write::pattern(&route)),
            };
            let text = permit("read", "true") + &forbid("read", &condition);
            let policy = Policy::from_text(&text, &setting).unwrap();
            assert!(!reads(&policy, real.join("file")), "{route}\n{}", policy.text());
            assert!(reads(&policy, "/no/other") || real.parent().is_none(), "{route}");
        }
    });
}
