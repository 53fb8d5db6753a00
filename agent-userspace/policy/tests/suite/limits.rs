//! Large policies compile, and larger ones are refused by name.

use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_policy::Policy;

use crate::{forbid, on_file, permit, policy, reads, setting};

pub(crate) fn many(count: usize, rule: impl Fn(usize) -> String) -> String {
    (0..count).map(rule).collect()
}

/// A word that shares little with its neighbours.
fn word(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    (0..8).map(|_| random.lowercase()).collect()
}

/// A rule with an open pattern, and a second condition that no other rule has.
fn search_in_own_way(n: usize) -> String {
    forbid("read", &format!("resource.path like \"*{}*\" && resource.name != \"{n}\"", word(n)))
}

#[track_caller]
pub(crate) fn refusal(text: &str, message: &str) {
    let error = Policy::from_text(text, &setting()).unwrap_err();
    assert!(error.message.contains(message) && error.hint.is_some(), "{error}");
    assert!(error.location.is_some() && error.to_string().len() < 1000, "{error}");
}

#[test]
fn two_thousand_mixed_rules() {
    let text = many(2000, |n| match (n % 5, word(n)) {
        (0, word) => {
            format!("permit (principal, action, resource in Path::\"/srv/{word}/data\");\n")
        }
        (1, word) => forbid("read", &format!("resource.name like \"*.{word}\"")),
        (2, word) => {
            forbid("modify", &format!("resource.path like \"/srv/{}/*/{word}\"", self::word(n - 2)))
        }
        (3, word) => permit(
            "connect",
            &format!("resource.host like \"*.{word}.test\" && resource.port == {n}"),
        ),
        (_, word) => forbid(
            "exec",
            &format!("context.command == \"{word}\" && context.args.contains(\"-{n}\")"),
        ),
    });
    let policy = policy(&text);
    for n in (0..2000).step_by(195) {
        let folder = format!("/srv/{}/data", word(n));
        assert_eq!(
            on_file(&policy, Action::Read, format!("{folder}/a")).rules,
            [format!("policy:{}", n + 1)]
        );
        assert!(!reads(&policy, format!("{folder}/a.{}", word(n + 1))));
        assert!(!on_file(&policy, Action::Write, format!("{folder}/{}", word(n + 2))).allowed);
    }
}

#[test]
fn two_thousand_rules_that_can_all_hold_at_once() {
    let forbids =
        many(2000, |n| forbid("exec", &format!("context.args.contains(\"{}\")", word(n))));
    let policy = policy(&(forbids + &permit("exec", "true")));
    let run = |numbers: &[usize]| {
        let arguments = numbers.iter().map(|n| word(*n).into()).collect();
        let resource = Resource::Program {
            context: Default::default(),
            path: "/a".into(),
            command: "a".into(),
            arguments,
        };
        let ruling = policy.decide(Action::Exec, &resource, b"/b", 0);
        (ruling.allowed, ruling.rules)
    };
    assert_eq!(run(&[2001]), (true, vec!["policy:2001".into()]));
    assert_eq!(run(&[2001, 1999]), (false, vec!["policy:2000".into()]));
    assert_eq!(run(&[900, 7]), (false, vec!["policy:8".into()]));
}

#[test]
fn patterns_that_multiply_spread_over_lanes() {
    let forbids = many(32, search_in_own_way);
    let policy = policy(&(forbids + &permit("read", "resource in Path::\"/a\"")));
    assert!(reads(&policy, "/a/b"));
    for n in 0..30 {
        assert_eq!(
            on_file(&policy, Action::Read, format!("/a/{}{}", word(n + 2), word(n))).rules.len(),
            2
        );
    }
    let together = (0..200).map(|n| format!("resource.path like \"*{}*\"", word(n)));
    let policy = crate::policy(&permit("read", &together.collect::<Vec<_>>().join(" || ")));
    assert!(reads(&policy, format!("/a{}/b", word(150))) && !reads(&policy, "/a/b"));
}

#[test]
fn a_lookup_is_judged_among_two_thousand_address_rules() {
    let address = |n| {
        format!("resource.ip == ip(\"10.0.{}.{}\") && resource.port == {n}", n / 100, n % 100 * 2)
    };
    let policy = policy(
        &(many(2000, |n| permit("connect", &address(n)))
            + &permit("connect", "resource.host == \"a.test\"")),
    );
    assert_eq!(policy.may_resolve("a.test", 0).rules, ["policy:2001"]);
    assert_eq!(policy.may_resolve("b.test", 0), Default::default());
}

#[test]
fn two_thousand_open_patterns_in_rules_that_are_alike() {
    let search = |n| format!("resource.path like \"*{}*\" && resource.name != \"open\"", word(n));
    let hidden = forbid("read", &search(0).replace("*\" &&", "x*\" &&"));
    let policy =
        policy(&(many(2000, |n| forbid("read", &search(n))) + &hidden + &permit("read", "true")));
    let judge = |path: String| policy.decide(Action::Read, &Resource::file(path), b"/a", 0);
    for n in (0..1900).step_by(97) {
        assert_eq!(
            judge(format!("/{}/{}", word(n + 50), word(n))).rules,
            [format!("policy:{}", n + 51)]
        );
        assert!(
            judge(format!("/{}/open", word(n))).allowed
                && judge(format!("/{}", &word(n)[1..])).allowed
        );
    }
}

/// Stopping at the first match must not hide a pattern from a rule that differs in any way.
#[test]
fn open_patterns_in_rules_that_differ_keep_cedars_verdicts() {
    let like = |n: usize| format!("resource.path like \"*{}*\"", word(n));
    let text = many(60, |n| forbid("read", &format!("{} && resource.name == \"a\"", like(n))))
        + &many(60, |n| permit("read", &like(n + 60)))
        + &format!("@mark(\"m\") {}", permit("read", &like(60)))
        + &permit("read", &format!("{} && !({})", like(120), like(1)))
        + &forbid("read", &format!("{} && resource.name == \"b\"", like(2)));
    let policy = policy(&text);
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..300 {
        let mut part = || word(random.choice([0, 1, 2, 3, 30, 60, 61, 90, 120, 121]).unwrap());
        let path = format!("/{}/{}{}/{}", part(), part(), part(), random.char('a'..='c'));
        let file = Resource::file(path.clone());
        let [ours, cedars] = [Policy::decide, Policy::ask_cedar]
            .map(|ask| ask(&policy, Action::Read, &file, b"/a", 0));
        assert_eq!((ours.allowed, ours.gained), (cedars.allowed, cedars.gained), "{path}");
        assert_eq!(ours.rules.is_empty(), cedars.rules.is_empty(), "{path}");
        assert!(ours.rules.iter().all(|id| cedars.rules.contains(id)), "{path}");
    }
}

#[test]
fn long_literals() {
    for length in [65, 257, 4095, 4096] {
        let path = format!("/{}", "a".repeat(length - 1));
        for condition in
            [format!("resource == Path::\"{path}\""), format!("resource.path like \"*{path}\"")]
        {
            let policy = policy(&permit("read", &condition));
            assert!(reads(&policy, &path) && !reads(&policy, &path[..length - 1]));
        }
    }
}

#[test]
fn the_deepest_rules_are_still_judged_by_cedar() {
    let chain =
        many(240, |n| format!("resource.method == \"M{n}\" || ")) + "resource.method == \"PUT\"";
    let policy = policy(&forbid("http", &chain));
    for (method, allowed) in [("M0", false), ("PUT", false), ("GET", true)] {
        let [scheme, host, method, path, query] =
            ["https", "a.test", method, "/", ""].map(String::from);
        let request = Resource::Http { scheme, host, port: 443, method, path, query };
        let ruling = policy.decide(Action::Http, &request, b"/a", 0);
        assert_eq!((ruling.allowed, ruling.builtin), (allowed, false));
    }
}

#[test]
fn text_past_the_limits() {
    refusal(
        &permit("read", &format!("{}true{}", "(".repeat(100_000), ")".repeat(100_000))),
        "nested",
    );
    refusal(
        &permit("read", &("if true then true else ".repeat(50_000) + "true")),
        "too many `if`s",
    );
    refusal(&permit("read", &("true || ".repeat(20_000) + "true")), "depth");
    refusal(&permit("read", &format!("resource{} == 1", ".a".repeat(20_000))), "depth");
    refusal(&permit("read", &format!("resource.name == \"{}\"", "a".repeat(20_000))), "literal");
    refusal(&permit("read", &format!("[{}1].isEmpty()", "1,".repeat(300_000))), "words and signs");
    refusal(&many(33, |n| format!("@mark(\"m{n}\") {}", permit("read", "true"))), "32 marks");
    let huge = Policy::from_text(&" ".repeat(3 << 20), &setting()).unwrap_err();
    assert!(huge.message.contains("2 MiB"), "{huge}");
}

#[test]
fn tables_past_the_limits() {
    let doubling = (0..40).fold("context.sameRun".into(), |inner: String, n| {
        format!("({inner}) == (resource.port == {n})")
    });
    refusal(&permit("connect", &doubling), "too intricate");
    let searches = many(300, search_in_own_way);
    refusal(&searches, "doesn't fit: too many patterns");
    let long =
        many(100, |n| permit("read", &format!("resource.name == \"{}\"", word(n).repeat(500))));
    refusal(&long, "doesn't fit: the policy needs a table larger than 4 MiB");
    let arguments = many(5000, |n| format!("\"{n}\", "));
    refusal(
        &permit("exec", &format!("context.args.containsAny([{arguments}\"a\"])")),
        "`policy:1` doesn't fit",
    );
}
