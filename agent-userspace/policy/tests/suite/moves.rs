//! What the kernel concludes about renames, against trying the requests one by one.

use crate::generator::{Generator, Vocabulary};
use cerco_core::Action;
use cerco_core::event::{FileContext, Resource};
use cerco_core::moves::{Kind, Place};
use cerco_policy::{Policy, Selection, Setting};

use crate::setting;

fn may_move(policy: &Policy, old: &str, new: &str, kind: Kind) -> bool {
    let own = |path: &str| u8::from(path.contains("/tmp/own"));
    let [old, new] = [old, new].map(|path| Place::of(policy.table(), path.as_bytes(), own(path)));
    old.may_move(policy.table(), &new, kind)
}

fn moved(resource: &Resource, to: &str, same_run: bool) -> Resource {
    let mut moved = resource.clone();
    match &mut moved {
        Resource::File { path, context } | Resource::Program { path, context, .. } => {
            (*path, *context) = (to.into(), FileContext { same_run, ..FileContext::default() });
        }
        Resource::Socket { path, .. } => *path = to.into(),
        _ => {}
    }
    moved
}

#[test]
fn a_permitted_move_gains_no_right_and_sheds_no_mark() {
    use Action::*;
    let actions = vec![Read, Write, Create, Delete, SetAttributes, Exec, ConnectUnix];
    let words = Vocabulary { actions, ..Vocabulary::default() };
    let places: Vec<_> = words.paths.iter().filter(|path| path.starts_with('/')).collect();
    let endings = ["/a", "/b.pem", "/a/b", "/abab", "/.env", "/b/a/b", "/ü", "/aa/a"];
    let (mut permitted, mut refused, mut random) = (0, 0, fastrand::Rng::with_seed(1));
    for seed in 0..30 {
        let mut generator = Generator::new(seed, words.clone());
        let (text, policy) = generator.policy(2 + seed as usize % 8, &setting()).unwrap();
        let samples: Vec<_> = (0..40).map(|_| generator.sample(&policy)).collect();
        for (old, new) in places.iter().flat_map(|old| places.iter().map(move |new| (old, new))) {
            for kind in [Kind::File, Kind::Socket, Kind::Folder] {
                let (was_own, is_own) = (random.bool(), random.bool());
                let [from, to] = [(old, was_own), (new, is_own)]
                    .map(|(path, own)| Place::of(policy.table(), path.as_bytes(), own.into()));
                if !from.may_move(policy.table(), &to, kind) {
                    refused += 1;
                    continue;
                }
                permitted += 1;
                for it in &samples {
                    let at = |path: &str, own| {
                        policy.decide(
                            it.action,
                            &moved(&it.resource, path, own),
                            &it.program,
                            it.marks,
                        )
                    };
                    let held = match it.action {
                        Create | Delete => false,
                        Exec => kind == Kind::File,
                        ConnectUnix => kind == Kind::Socket,
                        _ => true,
                    };
                    let (before, after) = (at(old, was_own), at(new, is_own));
                    if held && after.allowed {
                        let kept = before.allowed && before.gained & !after.gained == 0;
                        assert!(kept, "{old} -> {new} {it:?}\n{text}");
                    }
                    for ending in endings.iter().filter(|_| kind == Kind::Folder) {
                        let [a, b] = [(old, was_own), (new, is_own)]
                            .map(|(folder, own)| at(&format!("{folder}{ending}"), own));
                        assert_eq!(
                            (a.allowed, a.gained),
                            (b.allowed, b.gained),
                            "{old} -> {new} {ending} {it:?}\n{text}"
                        );
                    }
                }
            }
        }
    }
    assert!(permitted > 2000 && refused > 2000, "{permitted} permitted, {refused} refused");
}

#[test]
fn the_default_preset_lets_package_managers_move_things() {
    let presets = ["no-publish", "claude-code"].map(String::from).into();
    let policy = Policy::load(&Selection { presets, ..Selection::default() }, &setting()).unwrap();
    let private = cerco_catalog::private_home("/no/home".as_ref(), "/no/home/project".as_ref());
    let [uv, npm, cargo] = [".cache/uv/archive/a", ".npm/_cacache/tmp", ".cargo/registryAbC123"]
        .map(|place| private.join(place).display().to_string());
    let places = [
        "/no/home/project/node_modules/a",
        "/no/home/project/new",
        "/no/home/project/.git/objects/ab",
        "/tmp/own",
        "/var/tmp/own/b",
        "/tmp/cerco-run/a",
        &uv,
        &npm,
        &cargo,
    ];
    for (old, new) in places.iter().flat_map(|old| places.map(|new| (old, new))) {
        assert!(may_move(&policy, old, new, Kind::File), "{old} -> {new}");
    }
    assert!(!may_move(&policy, "/no/home/.cache/uv/archive/a", places[0], Kind::File));
    assert!(may_move(&policy, &cargo, &cargo.replace("AbC123", ""), Kind::Folder));
    // A folder from elsewhere could hold a repository whose hooks no rule has guarded.
    assert!(may_move(&policy, places[0], places[1], Kind::Folder));
    assert!(!may_move(&policy, "/tmp/own", places[1], Kind::Folder));
    assert!(may_move(&policy, "/tmp/own", "/tmp/own2", Kind::Folder));
    assert!(!may_move(&policy, "/tmp/theirs", "/tmp/own", Kind::File));
    assert!(!may_move(&policy, "/no/home/project/.env", "/no/home/project/env", Kind::File));
    assert!(!may_move(&policy, "/usr/bin/git", "/tmp/own", Kind::File));
    for guarded in [".git", ".git/hooks", ".vscode", ".claude"] {
        let guarded = format!("/no/home/project/{guarded}");
        assert!(!may_move(&policy, "/tmp/own", &guarded, Kind::Folder), "{guarded}");
        assert!(!may_move(&policy, &guarded, "/tmp/own", Kind::Folder), "{guarded}");
    }
}

#[test]
fn built_in_rules_can_be_told_apart_from_the_rest() {
    let setting = Setting { protected: vec!["/no/state/cerco".into()], ..setting() };
    let policy = Policy::load(&Selection::default(), &setting).unwrap();
    let lets = |old: &str, kind| {
        let [old, new] = [old, "/tmp/a"].map(|path| Place::of(policy.table(), path.as_bytes(), 0));
        old.builtins_let_move(&new, kind)
    };
    assert!(lets("/no/home/.ssh", Kind::Folder) && lets("/no/state/other", Kind::Folder));
    assert!(!lets("/no/state", Kind::Folder) && !lets("/no/state/cerco/key", Kind::File));
}
