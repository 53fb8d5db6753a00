//! Rules on a filesystem that ignores case.

use cerco_core::Action;
use cerco_core::event::{FileContext, Resource};
use cerco_policy::{Policy, Ruling};

use crate::setting;

const RULES: &str = r#"
@id("all") permit (principal, action, resource in Path::"/w");
@id("exact") permit (principal, action, resource in Path::"/Open");
@id("marks") @mark("seen") permit (principal, action, resource in Path::"/w/Private");
@id("hidden") forbid (principal, action == Action::"read", resource)
when {
  resource in [Path::"/w/CLAUDE.md", Path::"/w/.ssh", Path::"/w/Données", Path::"/w/客户"] ||
  resource.name like "*.pem" || resource.path like "/w/*/key*s/*"
}
unless { resource.name == "public.pem" };
"#;

fn read(policy: &Policy, path: &str, ignores_case: bool) -> Ruling {
    let context = FileContext { ignores_case, ..FileContext::default() };
    policy.decide(Action::Read, &Resource::File { path: path.into(), context }, b"/a", 0)
}

#[test]
fn a_forbid_matches_every_spelling_and_a_permit_only_its_own() {
    let policy = Policy::from_text(RULES, &setting()).unwrap();
    for path in [
        "/w/claude.MD",
        "/w/.SSH/id",
        "/w/.ßh/id",
        "/w/DONNÉES/a",
        "/w/donne\u{301}es",
        "/w/a/B.PeM",
        "/w/a/KEYS/keYs/b",
        "/w/Public.pem",
    ] {
        assert_eq!(read(&policy, path, true).rules, ["hidden"], "{path}");
        assert_eq!(read(&policy, path, false).allowed, path != "/w/Public.pem", "{path}");
    }
    for path in
        ["/w/Makefile", "/w/public.pem", "/w/Donnees", "/w/文档", "/w/a_1.0~1.tar.gz", "/Open/a"]
    {
        assert!(read(&policy, path, true).allowed, "{path}");
    }
    assert!(!read(&policy, "/w/客户/a", true).allowed && !read(&policy, "/open/a", true).allowed);
    assert_eq!([true, false].map(|it| read(&policy, "/w/PRIVATE/a", it).gained), [1, 0]);
}

#[test]
fn spellings_that_patterns_cant_follow_are_refused() {
    let policy = Policy::from_text(RULES, &setting()).unwrap();
    for path in [
        "/w/.s\u{17f}h",
        "/w/a/\u{212a}eys/b",
        "/w/CLAU\u{200d}DE.md",
        "/w/a.p\u{e0100}em",
        "/w/CLAUDE.md.",
        "/w/.ssh /id",
        "/w/SSH~1/id",
        "/w/SECRET~12.PE",
    ] {
        let ruling = read(&policy, path, true);
        assert!(ruling.builtin && ruling.rules == ["builtin:spelling"], "{path} {ruling:?}");
        assert!(read(&policy, path, false).allowed, "{path}");
    }
}

#[test]
fn fuzz_a_path_is_forbidden_in_any_case_if_its_lower_case_is() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut word = |letters: &[&str], length| -> String {
        (0..length).map(|_| letters[random.usize(..letters.len())]).collect()
    };
    let mut forbidden = 0;
    for _ in 0..60 {
        let pattern = format!("/w/{}b", word(&["a", "B", "s", "é", "*"], 4));
        let rules = |pattern: &str| {
            let text = format!(
                "permit (principal, action, resource);
                 forbid (principal, action == Action::\"read\", resource) when {{ resource.path like {pattern:?} }};"
            );
            Policy::from_text(&text, &setting()).unwrap()
        };
        let (given, lower) = (rules(&pattern), rules(&pattern.to_lowercase()));
        for length in (0..1200).map(|turn| 2 + turn % 5) {
            let path = format!("/w/{}B", word(&["a", "A", "b", "B", "s", "S", "é", "É"], length));
            let expected = read(&lower, &path.to_lowercase(), false).allowed;
            assert_eq!(read(&given, &path, true).allowed, expected, "{path} {pattern}");
            forbidden += u32::from(!expected);
        }
    }
    assert!(forbidden > 500, "{forbidden}");
}
