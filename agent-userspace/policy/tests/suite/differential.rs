//! The tables against Cedar's own authorizer.

use std::fs;
use std::os::unix::fs::symlink;

use crate::generator::{Generator, Sample, Vocabulary};
use cerco_policy::{Policy, Preset, Rule, Selection, Setting, default_forbids};

use crate::setting;

/// Returns how many of the requests were allowed.
pub(crate) fn compare(generator: &mut Generator, policy: &Policy, requests: usize) -> usize {
    let allowed = (0..requests).filter(|_| {
        let Sample { action, resource, program, marks } = generator.sample(policy);
        let [mut ours, mut cedars] = [Policy::decide, Policy::ask_cedar]
            .map(|ask| ask(policy, action, &resource, &program, marks));
        ours.rules.sort();
        cedars.rules.sort();
        assert_eq!(ours, cedars, "{action:?} {resource:?} {program:?} {marks}\n{}", policy.text());
        assert!(!ours.rules.iter().any(|id| id == "builtin:internal-error"));
        ours.allowed
    });
    allowed.count()
}

/// A number that `cargo xtask differential` can set.
fn setting_or(name: &str, otherwise: usize) -> usize {
    std::env::var(format!("CERCO_DIFFERENTIAL_{name}")).map_or(otherwise, |it| it.parse().unwrap())
}

#[test]
fn tables_agree_with_cedar() {
    let (decisions, first_seed) = (setting_or("DECISIONS", 100_000), setting_or("SEED", 0));
    let per_policy = if decisions > 100_000 { 1000 } else { 250 };
    // Cedar itself judges `http`, so that would compare it with itself.
    let compiled = &Vocabulary::default().actions[..cerco_core::Action::COMPILED];
    let mut allowed = 0;
    for seed in (first_seed..).take(decisions.div_ceil(per_policy)) {
        // Few actions at a time, so that the rules overlap.
        let actions = vec![compiled[seed % 9], compiled[seed / 9 % 9]];
        let mut generator =
            Generator::new(seed as u64, Vocabulary { actions, ..Default::default() });
        let (_, policy) = generator.policy(1 + seed % 16, &setting()).unwrap();
        allowed += compare(&mut generator, &policy, per_policy);
    }
    println!("{decisions} decisions, {allowed} allowed, no disagreement");
    assert!((decisions / 10..decisions * 9 / 10).contains(&allowed));
}

/// Cedar reads the rewritten text and the compiler the original, so this checks the rewriting.
#[test]
fn literals_that_cross_links_agree_with_cedar() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("real/inner")).unwrap();
    symlink("real", root.join("link")).unwrap();
    symlink("../link/inner", root.join("real/again")).unwrap();
    let names =
        ["real/a", "link/a", "link/inner/b", "real/inner/b", "link/again/b", "real/again/b"];
    let paths: Vec<_> = names.iter().map(|name| root.join(name).display().to_string()).collect();
    let setting = Setting::new("/no/home", root, "user", "agent");
    for seed in 0..40 {
        let actions = vec![cerco_core::Action::Read];
        let words = Vocabulary {
            actions,
            programs: paths.clone(),
            paths: paths.clone(),
            ..Default::default()
        };
        let mut generator = Generator::new(seed, words);
        let (_, policy) = generator.policy(6, &setting).unwrap();
        compare(&mut generator, &policy, 100);
        let again = Policy::from_bound(policy.text(), "agent", "user").unwrap();
        assert_eq!(again.text(), policy.text());
        compare(&mut generator, &again, 20);
    }
}

/// A run doesn't validate the presets, so this does: recompiling bound text validates it.
#[test]
fn every_preset_is_valid_and_agrees_with_cedar() {
    let list = |words: &str| words.split(' ').map(String::from).collect();
    let words = Vocabulary {
        paths: list(
            "/no/home/project/.env /no/home/project/.git/hooks /no/home/.ssh /no/home/.cargo/git \
             /tmp/tmux-1 /usr/bin /no/package.json /run/cerco/run.sock /run/user/1/bus private:/a \
             /no/home/project/data/a /no/home/.claude",
        ),
        hosts: list("api.anthropic.com github.com pypi.org localhost"),
        ..Vocabulary::default()
    };
    let setting = Setting {
        protected: vec!["/run/cerco".into()],
        own_socket: Some("/run/cerco/run.sock".into()),
        own_binary: Some("/no/cerco".into()),
        ..setting()
    };
    let presets = Preset::all();
    for base in presets.iter().filter(|preset| preset.is_base) {
        let chosen = presets.iter().filter(|preset| !preset.is_base).chain([base]);
        let selection = Selection {
            presets: chosen.map(|preset| preset.name.into()).collect(),
            allow_hosts: list("*.example.com:443 10.0.0.0/8 [::1]:80"),
            ..Selection::default()
        };
        let policy = Policy::load(&selection, &setting).unwrap();
        compare(&mut Generator::new(0, words.clone()), &policy, 1000);
        let again = Policy::from_bound(policy.text(), "agent", "user").unwrap();
        assert_eq!((again.rules(), again.marks()), (policy.rules(), policy.marks()));
        assert_eq!(again.table(), policy.table());
    }
}

/// As a user's files, the presets also meet the checks for rules that can never match.
#[test]
fn presets_load_as_ordinary_policies() {
    let is_written = |rule: &&Rule| !rule.id.starts_with("builtin:");
    let in_repository = tempfile::tempdir().unwrap();
    fs::create_dir(in_repository.path().join(".git")).unwrap();
    fs::write(in_repository.path().join(".git/HEAD"), "").unwrap();
    let setting = Setting { workspace: in_repository.path().into(), ..setting() };
    for preset in Preset::all() {
        // With a host to reach, the marks of `trifecta` can be gained.
        let (presets, allow_hosts) = (vec![preset.name.into()], vec!["example.com".into()]);
        let selection = Selection { presets, allow_hosts, ..Selection::default() };
        let policy = Policy::load(&selection, &setting).unwrap();
        let text: String = policy.rules().iter().filter(is_written).map(|it| &*it.text).collect();
        assert_eq!(crate::policy(&text).rules().len(), policy.rules().len(), "{}", preset.name);
    }
    crate::policy(&default_forbids().unwrap().concat());
}

/// A preset's name comes from its file or from its entry, so two could clash.
#[test]
fn each_preset_has_a_name_of_its_own() {
    let names = Vec::from_iter(Preset::all().iter().map(|preset| preset.name));
    assert_eq!(std::collections::BTreeSet::from_iter(&names).len(), names.len(), "{names:?}");
}
