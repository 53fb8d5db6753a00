//! Small policies that would take long if nothing bounded them. Each test would hang, or run out of
//! memory, rather than fail.

use cerco_policy::{Policy, diff};

use crate::limits::{many, refusal};
use crate::{permit, policy, reads, setting};

fn nested(depth: usize, innermost: &str, level: &str) -> String {
    (0..depth).fold(innermost.into(), |inner: String, _| level.replace('X', &inner))
}

#[test]
fn is_in_nested_on_its_left() {
    let choice = r#"(if X is Path in Path::"/a" then resource else resource)"#;
    let shallow = format!("{} in Path::\"/a\"", nested(5, "resource", choice));
    assert!(reads(&policy(&permit("read", &shallow)), "/a/b"));
    for level in [
        choice,
        r#"{ a: resource, b: X is Path in Path::"/a" }.a"#,
        r#"([X is Path in Path::"/a"] + A::"b")"#,
    ] {
        // With a wrong type, Cedar's parser would print the whole expression.
        for ending in ["in Path::\"/a\"", "is 1"] {
            let text = format!("{} {ending}", nested(28, "resource", level));
            refusal(&permit("read", &text), "repeats its left side");
        }
    }
    policy(&permit(
        "read",
        &(many(200, |n| format!("resource is Path in Path::\"/{n}\" || ")) + "false"),
    ));
}

#[test]
fn conditions_that_double_at_each_level() {
    let name = r#"resource.name == "a""#;
    for (innermost, level, ending) in [
        (name, "[X].containsAny([true, true])", ""),
        (name, "[true, true].contains(X)", ""),
        (name, r#"(X) == (resource.name == "b")"#, ""),
        (name, r#"if (X) then resource.name == "b" else resource.name == "c""#, ""),
        ("1", r#"X + (if resource.name == "b" then 1 else 2)"#, " == 40"),
    ] {
        refusal(&permit("read", &(nested(28, innermost, level) + ending)), "too intricate");
    }
    // Sets are compared both ways round.
    let set = nested(28, "resource.name", "[X]");
    refusal(&permit("read", &format!("{set} == {}", nested(28, "\"a\"", "[X]"))), "too intricate");
}

#[test]
fn mistakes_that_are_costly_to_explain() {
    let [long, other] = ["a", "b"].map(|letter| letter.repeat(16_000));
    refusal(&permit("read", &format!("{{ {long}: true }}.{other}")), "longer than 64 bytes");
    let marking = format!("@mark(\"{long}\") {}", permit("read", "true"));
    let testing = permit("read", &format!("context.marks.contains(\"{other}\")"));
    let error = Policy::from_text(&(marking + &testing), &setting()).unwrap_err();
    assert!(error.message.contains("no rule sets the mark"));
    let padding = format!("//{}\n", " ".repeat(1 << 20));
    let errors = permit("read", &format!("[{}true].isEmpty()", "!1, ".repeat(5000)));
    let error = Policy::from_text(&(padding + &errors), &setting()).unwrap_err();
    assert!(error.message.contains("unexpected type"), "{error}");
    refusal(
        &permit("read", &format!("[{}true].isEmpty()", "resource has a, ".repeat(300))),
        "`has`",
    );
}

#[test]
fn many_mistakes_of_syntax() {
    refusal(&permit("read", &"[ ), ".repeat(100_000)), "nested too deeply");
    let deep = "if true then true else ".repeat(250) + &"(".repeat(60);
    refusal(&permit("read", &(deep + &" * ".repeat(100_000))), "words and signs");
    let stars = "\\*".repeat(8000);
    refusal(&permit("read", &format!("resource.name == \"{stars}\"")), "many invalid escapes");
    let name = format!("{}{}", "\\\\q".repeat(50), "\\*\\u{e9}\\\"".repeat(50));
    policy(&permit("read", &format!("resource.name like \"{name}\"")));
}

#[test]
fn markers_times_permits() {
    let rules = |head: &str| {
        many(150, |n| format!("{head} {}", permit("read", &format!("resource.name == \"{n}\""))))
    };
    refusal(&(rules("@mark(\"m\") @onlyMarks") + &rules("")), "20000 pairs");
}

#[test]
fn marks_that_combine_in_every_way() {
    let marking = |n| {
        format!("@mark(\"m{n}\") {}", permit("exec", &format!("context.args.contains(\"{n}\")")))
    };
    let marks = policy(&many(12, marking));
    assert_eq!(diff(&marks, &marks).unwrap(), Default::default());
}

#[test]
fn unnamed_rules_on_one_line_are_numbered() {
    let policy = policy(&"permit(principal,action==Action::\"read\",resource);".repeat(3));
    assert!(["policy:1", "policy:1#2", "policy:1#3"].iter().all(|id| policy.rule(id).is_some()));
}
