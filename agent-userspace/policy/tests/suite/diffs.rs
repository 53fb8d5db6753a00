//! Comparing policies.

use crate::generator::{Generator, Vocabulary};
use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_policy::{Difference, Policy, diff};

use crate::{forbid, permit, policy, setting};

fn compare(action: &str, old: &str, new: &str) -> Difference {
    diff(&policy(&permit(action, old)), &policy(&permit(action, new))).unwrap()
}

#[test]
fn equivalence_is_proved_across_attributes_that_depend_on_each_other() {
    for (action, old, new) in [
        (
            "read",
            "resource in Path::\"/a\"",
            "resource.path == \"/a\" || resource.path like \"/a/*\"",
        ),
        ("read", "resource.name == \"a\"", "resource.path like \"*/a\""),
        (
            "read",
            "resource in Path::\"/a\"",
            "resource in Path::\"/a\" && !(resource.path like \"*/../*\")",
        ),
        (
            "exec",
            "context.command == \"git\"",
            "context.command == \"git\" && context.commandLine like \"git*\"",
        ),
        ("connect", "resource.port > 1023", "resource.port >= 1024 && resource.port <= 65535"),
        (
            "connect",
            "resource.protocol != \"tcp\"",
            "[\"udp\", \"icmp\"].contains(resource.protocol)",
        ),
        ("listen", "resource.ip.isIpv4()", "!resource.ip.isIpv6()"),
    ] {
        assert_eq!(compare(action, old, new), Difference::default(), "{old} against {new}");
    }
}

#[test]
fn a_difference_comes_with_a_request() {
    let wider = compare("read", "resource in Path::\"/a\"", "resource.path like \"/a*\"");
    assert!(wider.only_old_allows.is_none());
    assert_eq!(wider.only_new_allows.witnesses[0].resource, Resource::file("/aa"));

    let (old, new) = ("context.commandLine like \"git push*\"", "context.args.contains(\"-f\")");
    let neither = compare("exec", old, &format!("context.command == \"git\" && {new}"));
    assert_eq!(
        (neither.only_old_allows.witnesses.len(), neither.only_new_allows.witnesses.len()),
        (1, 1)
    );

    let http = diff(&policy(&forbid("http", "resource.method == \"PUT\"")), &policy("")).unwrap();
    let request = &http.only_new_allows.witnesses[0].resource;
    assert!(matches!(request, Resource::Http { method, .. } if method == "PUT"));
}

#[test]
fn what_cannot_be_decided_is_said() {
    let push = "context.args.contains(\"push\")";
    let difference =
        compare("exec", &format!("{push} && context.commandLine like \"*push*\""), push);
    assert_eq!(difference.only_new_allows.undecided, [Action::Exec]);
    assert!(difference.only_new_allows.witnesses.is_empty());
}

#[test]
fn a_mark_that_is_no_longer_gained_is_a_difference() {
    let rest = permit("read", "true") + &permit("connect", "!context.marks.contains(\"private\")");
    let marking = |folder| {
        policy(&format!(
            "@mark(\"private\") {}{rest}",
            permit("read", &format!("resource in Path::\"{folder}\""))
        ))
    };
    let difference = diff(&marking("/a"), &marking("/a/b")).unwrap();
    assert!(difference.only_new_allows.is_none());
    assert_eq!(difference.marks_shed[0].1.witnesses[0].resource, Resource::file("/a"));
    assert_eq!(diff(&marking("/a/b"), &marking("/a")).unwrap(), Difference::default());
}

#[test]
fn no_proof_is_contradicted_by_a_random_request() {
    let (mut proofs, mut witnesses, mut undecided) = (0, 0, 0);
    for seed in 0..100 {
        let action = Vocabulary::default().actions[seed as usize % 10];
        let mut words = Vocabulary { actions: vec![action], ..Vocabulary::default() };
        words.paths.retain(|path| path.starts_with('/'));
        let mut generator = Generator::new(seed, words);
        let (text, new) = generator.policy(6, &setting()).unwrap();
        let setting = cerco_policy::Setting { marks: new.marks().into(), ..setting() };
        let old = Policy::from_text(text.split_once('\n').unwrap().1, &setting).unwrap();
        let Difference { only_old_allows, only_new_allows, .. } = diff(&old, &new).unwrap();
        for (excess, wider, narrower) in
            [(only_old_allows, &old, &new), (only_new_allows, &new, &old)]
        {
            witnesses += excess.witnesses.len();
            undecided += excess.undecided.len();
            proofs += usize::from(excess.is_none());
            for it in (0..200).map(|_| generator.sample(&new)).filter(|_| excess.is_none()) {
                let allows = |policy: &Policy| {
                    policy.decide(action, &it.resource, &it.program, it.marks).allowed
                };
                assert!(!allows(wider) || allows(narrower), "{it:?}\n{text}");
            }
        }
    }
    assert!(proofs > 30 && witnesses > 30 && undecided < 5, "{proofs} {witnesses} {undecided}");
}
