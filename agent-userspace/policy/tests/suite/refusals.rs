//! What is refused at load: the message, the hint and the underlined span.

use std::fs;

use cerco_policy::{Error, Policy, Selection};

use crate::{forbid, permit, policy, reads, setting};

#[track_caller]
fn assert_error(error: &Error, message: &str, hint: &str, underlined: &str) {
    let at = error.location.as_ref();
    let span =
        at.map(|at| at.source_line.chars().skip(at.column - 1).take(at.length).collect::<String>());
    assert!(error.message.contains(message), "{error}");
    assert!(error.hint.as_ref().is_some_and(|text| text.contains(hint)), "{error}");
    assert_eq!(span.unwrap_or_default(), underlined, "{error}");
}

#[track_caller]
fn refused(text: &str, message: &str, hint: &str, underlined: &str) {
    assert_error(&Policy::from_text(text, &setting()).unwrap_err(), message, hint, underlined);
}

/// The whole of `condition` is underlined.
#[track_caller]
fn condition_refused(action: &str, condition: &str, message: &str, hint: &str) {
    refused(&forbid(action, condition), message, hint, condition);
}

#[test]
fn an_error_shows_its_line() {
    let text = "// é\npermit (principal, action,\n\tresource in Path::\"./*.pem\");";
    assert_eq!(
        Policy::from_text(text, &setting()).unwrap_err().to_string(),
        "this can never match: a Path is one name, not a pattern
 --> policy:3:14
3 |  resource in Path::\"./*.pem\");
  |              ^^^^^^^^^^^^^^^
hint: write `resource.path like \"./*.pem\"`"
    );
}

#[test]
fn invalid_cedar() {
    refused("permit (principal, action, resource) wen { true };", "wen", "when", "wen");
    refused(
        "permit (principal, action, resource) when { 1 + };",
        "unexpected token",
        "expected",
        "}",
    );
    refused(&permit("raed", "true"), "unrecognized action", "Action::\"read\"", "Action::\"raed\"");
    refused(&permit("read", "resource.nmae == \"a\""), "`nmae`", "`name`", "resource.nmae");
    refused(&permit("listen", "context.sameRun"), "`sameRun`", "limit the rule", "context.sameRun");
    let template = "permit (principal == ?principal, action, resource);";
    refused(template, "template", "replace `?principal`", template);
}

#[test]
fn tests_that_can_never_match() {
    let never =
        |action, condition, hint| condition_refused(action, condition, "can never match", hint);
    never("connect", "resource.host == \"API.example.com\"", "\"api.example.com\"");
    never("connect", "resource.host == \"*.example.com\"", "use `like`");
    never("connect", "resource.host == \"example.com:443\"", "resource.port");
    never("connect", "resource.host like \"https://*\"", "leave out the scheme");
    never("connect", "resource.host == \"example.com.\"", "\"example.com\"");
    never("connect", "resource.host == \"bücher.example\"", "xn--");
    never("connect", "resource.host == \"10.0.0.1\"", "ip(\"10.0.0.1\")");
    never("connect", "resource.protocol == \"TCP\"", "lower case");
    never("connect", "resource.port == 70000", "65535");
    never("connect", "resource.ip == ip(\"10.0.0.0/8\")", "isInRange");
    never("connect", "resource.ip == ip(\"::ffff:a00:1\")", "IPv4");
    never("http", "[\"GET\", \"post\"].contains(resource.method)", "\"POST\"");
    never("http", "resource.urlPath like \"api/*\"", "add the `/`");
    never("read", "resource.path like \"src/*\"", "\"./\"");
    never("read", "resource.path like \"$HOME/*\"", "\"~/\"");
    never("read", "resource.name == \"a/b\"", "`.path`");
    never("read", "resource.name == \"*.pem\"", "use `like`");
    never("exec", "context.command == \"/usr/bin/git\"", "`.path`");
    refused(&permit("read", "resource in Path::\"src\""), "absolute", "\"./\"", "Path::\"src\"");
    let endpoint = "Endpoint::\"example.com\"";
    refused(
        &permit("connect", &format!("resource == {endpoint}")),
        "never",
        "resource.host",
        endpoint,
    );
}

#[test]
fn rules_that_have_no_effect() {
    for rule in [
        forbid("read", "resource in Path::\"/a\" && resource in Path::\"/b\""),
        forbid("connect", "resource in Path::\"/a\""),
        forbid("connect", "resource.port == 80 && resource.port == 443"),
    ] {
        refused(&rule, "`policy:1` can never match", "`||`", rule.trim());
    }
    let http = permit("http", "resource.host == \"example.com\"");
    refused(&http, "`http` alone", "permit `connect`", http.trim());
    policy(&format!("@mark(\"web\") {http}"));
    policy("permit (principal == Agent::\"someone-else\", action, resource);");
}

#[test]
fn what_is_inexact_or_could_fail() {
    condition_refused("read", "resource.name == context.program.name", "exactly", "literals");
    condition_refused("exec", "context.args.contains(resource.path)", "exactly", "literals");
    condition_refused(
        "read",
        "Path::\"/a/b\" in resource",
        "not part of the request",
        "resource in",
    );
    let name = "Path::\"/a\".name";
    refused(
        &forbid("read", &format!("{name} == \"a\"")),
        "not part of the request",
        "resource",
        name,
    );
    let product = "resource.port * 9223372036854775807";
    refused(&forbid("connect", &format!("{product} > 1")), "overflow", "plain number", product);
}

#[test]
fn annotations() {
    let all = "permit (principal, action, resource);";
    let annotated = |annotation: &str, message, hint| {
        refused(&format!("{annotation} {all}"), message, hint, annotation);
    };
    annotated("@severity(\"severe\")", "not a severity", "\"critical\"");
    annotated("@marks(\"a\")", "not an annotation", "`@mark`");
    annotated("@id(\"builtin:mine\")", "cerco's own", "another id");
    annotated("@id", "needs a printable name", "@id(\"name\")");
    refused(&format!("@id(\"a\") {all}\n@id(\"a\") {all}"), "also used", "its own", "@id(\"a\")");
    refused(
        "@mark(\"a\") forbid (principal, action, resource);",
        "forbid",
        "permit",
        "@mark(\"a\")",
    );
    let typo = forbid("read", "context.marks.contains(\"privte\")");
    refused(
        &format!("@mark(\"private\") {all}\n{typo}"),
        "no rule sets",
        "`private`",
        "\"privte\"",
    );
    let ids: Vec<_> = policy(&format!("@owner(\"ops\") {all} {all}\n{all}"))
        .rules()
        .iter()
        .map(|it| it.id.clone())
        .collect();
    assert!(ids.ends_with(&["policy:1", "policy:1#2", "policy:2"].map(String::from)), "{ids:?}");
}

#[test]
fn text_as_editors_save_it() {
    let clean = "// Note\n@id(\"a\")\npermit (principal, action, resource)\nwhen { resource in Path::\"/a\" };\n";
    let expected = policy(clean);
    assert!(reads(&expected, "/a/b"));
    for variant in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        clean.trim_end().into(),
        format!("{clean}// “quoted”"),
    ] {
        assert_eq!(policy(&variant).text(), expected.text());
    }
    refused(&clean.replace("\"/a\"", "“/a”"), "smart quote", "straight", "“");
    refused(&clean.replace("(\"a\")", "(\"a”)"), "smart quote", "straight", "”");
    refused(&clean.replace('"', "'"), "single quotes", "double quotes", "'");
    refused(&clean.replace("//", "#"), "`#` comments", "//", "#");
    refused(&clean.replace("when", "\u{200b}when"), "U+200B", "invisible", "\u{200b}");

    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: Vec<u8>| {
        let path = folder.path().join("rules.cedar");
        fs::write(&path, bytes).unwrap();
        Policy::load(&Selection { paths: vec![path], ..Selection::default() }, &setting())
            .unwrap_err()
    };
    for start in ["", "\u{feff}"] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let wide = format!("{start}{clean}").encode_utf16().flat_map(order).collect();
            assert_error(&load(wide), "UTF-16", "UTF-8", "");
        }
    }
    assert_error(&load(b"// caf\xe9\n".into()), "not UTF-8", "save it", "\u{fffd}");
}

#[test]
fn options() {
    let load = |presets: &[&str], hosts: &[&str], dropped: &[&str]| {
        let [presets, allow_hosts, drop_rules] =
            [presets, hosts, dropped].map(|list| list.iter().map(|it| it.to_string()).collect());
        Policy::load(
            &Selection { presets, allow_hosts, drop_rules, ..Default::default() },
            &setting(),
        )
    };
    assert_error(&load(&["pyhton"], &[], &[]).unwrap_err(), "no preset", "`python`", "");
    assert_error(&load(&["none", "read-only"], &[], &[]).unwrap_err(), "both base", "only one", "");
    assert_error(&load(&[], &[], &["no-dotnev"]).unwrap_err(), "no rule", "`no-dotenv`", "");
    let builtin = load(&[], &[], &["builtin:http"]).unwrap_err();
    assert_error(&builtin, "can't be dropped", "every run", "@id(\"builtin:http\")");
    for host in
        ["", "*", "https://a.test", "a.test/x", "a.test:0", "a.test:x", "a\".test", "1.2.3", "a..b"]
    {
        assert_error(&load(&[], &[host], &[]).unwrap_err(), "can't allow", "example.com:443", "");
    }
    assert!(!reads(&load(&[], &[], &[]).unwrap(), "/no/home/project/.env"));
    assert!(reads(&load(&[], &[], &["no-dotenv"]).unwrap(), "/no/home/project/.env"));
    assert!(reads(&load(&["danger-full-access"], &["A.test.", "a.test."], &[]).unwrap(), "/a"));
}

#[test]
fn a_file_may_use_a_presets_id() {
    let load = |dropped: &[&str]| {
        let rule = r#"@id("no-dotenv") forbid (principal, action, resource in Path::"./keys");"#;
        let texts = vec![("mine.cedar".into(), rule.into())];
        let drop_rules = dropped.iter().map(|id| id.to_string()).collect();
        Policy::load(&Selection { texts, drop_rules, ..Default::default() }, &setting()).unwrap()
    };
    let by = |policy: &Policy, path| crate::on_file(policy, cerco_core::Action::Read, path).rules;
    let both = load(&[]);
    assert_eq!(by(&both, "/no/home/project/keys/a"), ["no-dotenv"]);
    assert_eq!(by(&both, "/no/home/project/.env"), ["preset:no-dotenv"]);
    assert!(both.text().contains(r#"@id("preset:no-dotenv")"#));
    for dropped in ["no-dotenv", "preset:no-dotenv"] {
        let policy = load(&[dropped]);
        assert!(
            reads(&policy, "/no/home/project/.env") && !reads(&policy, "/no/home/project/keys/a")
        );
    }
}
