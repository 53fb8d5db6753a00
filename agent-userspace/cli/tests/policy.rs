//! The commands that examine a policy. They need no privileges.
#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the failure")]

mod project;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

/// A home that holds a project, where commands run.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("project")).unwrap();
        Self(home)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join("project").join(name), text).unwrap();
    }

    /// The exit status, then stdout and stderr together.
    fn cerco(&self, line: &str) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cerco"));
        command.args(shlex::split(line).unwrap()).env("HOME", self.0.path());
        let output = command.current_dir(self.0.path().join("project")).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    }

    #[track_caller]
    fn expect(&self, line: &str, status: i32, words: &str) {
        let (found, text) = self.cerco(line);
        assert!(found == status && text.contains(words), "{line}: exit {found}\n{text}");
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.cerco(&format!("{line} --json")).1).unwrap()
    }
}

#[test]
fn the_presets_pass_their_cases() {
    let home = Home::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies");
    home.expect("policy test", 0, " passed, 0 failed");
    // Those in the catalog aside, they are the folder's.
    let passed = |line: &str| home.json(line)["passed"].as_u64().unwrap();
    let catalog = std::fs::read_to_string(format!("{folder}/catalog.toml")).unwrap();
    let in_catalog = catalog.matches("\"allow ").chain(catalog.matches("\"deny ")).count();
    assert_eq!(
        passed("policy test"),
        passed(&format!("policy test '{folder}'")) + in_catalog as u64
    );
}

#[test]
fn the_cookbook_is_right() {
    let page =
        concat!(include_str!("../../../docs/policies.md"), include_str!("../../../docs/story.md"));
    let blocks = |kind: &str| -> Vec<_> {
        page.split("```").filter_map(|block| block.strip_prefix(kind)).collect()
    };
    let (recipes, cases) = (blocks("cedar\n"), blocks("cases\n"));
    assert!(recipes.len() == cases.len() && recipes.len() > 5);
    let home = Home::new();
    for (recipe, cases) in recipes.into_iter().zip(cases) {
        home.write("recipe.cedar", recipe);
        home.write("recipe.cases", cases);
        let all = format!("{} passed, 0 failed", cases.lines().count());
        home.expect("policy test recipe.cedar", 0, &all);
    }
}

#[test]
fn a_failing_or_malformed_case_is_reported_by_line() {
    let home = Home::new();
    home.write(
        "a.cases",
        "\u{feff}# Note\r\nallow read ./a\r\nallow read ./.env\r\ndeny read ~/a --by other",
    );
    home.expect(
        "policy test a.cases",
        1,
        "a.cases:3: allow read ./.env\n  but found: deny --by no-dotenv",
    );
    home.expect("policy test a.cases", 1, "1 passed, 2 failed");
    for (case, cause) in [
        ("\nallow raed ./a", "a.cases:2: invalid value 'raed'"),
        ("permit read ./a", "starts with allow, deny or policy"),
        ("allow read 'a", "not closed"),
        ("deny read “a”", "smart quote"),
        ("# Nothing", "no cases"),
    ] {
        home.write("a.cases", case);
        home.expect("policy test a.cases", 2, cause);
    }
}

#[test]
fn check_names_the_rule_and_resolves_like_the_kernel() {
    let home = Home::new();
    std::os::unix::fs::symlink(".env", home.0.path().join("project/notes")).unwrap();
    home.expect("check read notes", 1, "/project/.env\n  by no-dotenv: Files named .env");
    home.expect("check delete notes", 0, "/project/notes\n  by workspace");
    home.expect("check write ../file", 1, "no rule permits it");
    home.expect("check read ~/.config/cerco/a --preset full-access", 1, "builtin:cerco-files");
    home.expect(&format!("check read {}", "a/".repeat(2100)), 1, "builtin:unnameable");
    home.expect("check --preset no-publish exec /usr/bin/git -- -C . push", 1, "no-git-push");
    home.expect("check http https://example.com/", 0, "no connection");
    home.expect("check http https://a.test/b/../%63", 0, "https://a.test:443/c\n");
    assert!(!home.cerco("check read 'a\u{1b}[2J'").1.contains('\u{1b}'));
    let answer = home.json("check connect A.test.:80 --allow-host a.test --preset trifecta");
    assert_eq!((&answer["decision"], &answer["marks"]), (&json!("allow"), &json!(["untrusted"])));
    for mistake in ["modify a", "connect a:b", "http example.com", "read a b", "read a --mark x"] {
        assert_eq!(home.cerco(&format!("check {mistake}")).0, 2, "{mistake}");
    }
}

#[test]
fn validate_and_show() {
    let home = Home::new();
    home.write("good.cedar", "permit (principal, action, resource in Path::\"~/a\");");
    home.write("bad.cedar", "\npermit (principal, action, resource in Path::\"a\");");
    home.expect("policy validate good.cedar", 0, "valid");
    home.expect("policy validate bad.cedar", 2, "bad.cedar:2:40");
    home.expect("policy validate missing.cedar", 2, "can't read");
    assert_eq!(home.json("policy validate bad.cedar")["error"]["location"]["line"], 2);
    let real = home.0.path().canonicalize().unwrap();
    home.expect("policy show --policy good.cedar", 0, &format!("Path::\"{}/a\"", real.display()));
    let shown = home.json("policy show --preset none good.cedar");
    assert_eq!(shown["rules"].as_array().unwrap().last().unwrap()["id"], "good.cedar:1");
}

#[test]
fn diff_gives_requests_that_check_confirms() {
    let home = Home::new();
    let web = "permit (principal, action == Action::\"connect\", resource) when { resource.port == 443 };";
    let more = "permit (principal == Agent::\"codex\", action == Action::\"exec\", resource)
        when { context.commandLine like \"git *-f\" && context.args.contains(\"a b\") };
        permit (principal, action == Action::\"connect\", resource)
        when { context.sameRun && resource.protocol == \"udp\" && context.program.name == \"dig\" };";
    home.write("a.cedar", web);
    home.write("same.cedar", &web.replace("== 443", "- 1 == 442"));
    home.write("b.cedar", &format!("{web}{more}"));
    home.write("c.cedar", more);
    home.expect("policy diff a.cedar same.cedar", 0, "B is equivalent to A");
    home.expect("policy diff b.cedar a.cedar", 0, "B is narrower than A\n  only A allows:");
    home.expect("policy diff a.cedar c.cedar", 1, "neither");
    home.expect("policy diff workspace-write workspace-write,no-publish", 0, "narrower");
    home.expect("policy diff workspace-write workspace-write,trifecta", 0, "equivalent");
    home.expect("policy diff read-only full-access", 1, "wider");
    home.expect("policy diff a.cedar missing.cedar", 2, "neither a file nor a preset");

    let (status, text) = home.cerco("policy diff a.cedar b.cedar");
    let requests: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("  only B allows: ")).collect();
    assert_eq!((status, requests.len()), (1, 2), "{text}");
    for request in requests {
        home.expect(&format!("check --preset none --policy a.cedar {request}"), 1, "deny");
        home.expect(&format!("check --preset none --policy b.cedar {request}"), 0, "allow");
    }
}

#[test]
fn an_empty_file_loads_and_is_pointed_out() {
    let home = Home::new();
    home.write("rules.cedar", "");
    home.expect("check --preset none --policy rules.cedar read notes", 1, "rules.cedar is empty");
}
