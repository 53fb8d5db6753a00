//! Rules on tools, and those that aren't.

use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_policy::Policy;

use crate::{forbid, permit, policy, reads, setting};

fn calls(policy: &Policy, server: &str, name: &str) -> bool {
    let tool = Resource::Tool { server: server.into(), name: name.into() };
    policy.decide(Action::Tool, &tool, b"/no/agent", 0).allowed
}

#[test]
fn a_forbid_names_tools_and_servers() {
    let rules =
        policy(&forbid("tool", r#"resource.server == "forge" && !(resource.name like "get_*")"#));
    assert!(
        calls(&rules, "forge", "get_issue")
            && calls(&rules, "", "merge")
            && !calls(&rules, "forge", "merge")
    );
    assert_eq!((rules.rules_on_server("forge").len(), rules.rules_on_server("docs").len()), (1, 0));
}

#[test]
fn a_rule_for_every_action_says_nothing_of_tools() {
    let rules = policy(
        r#"@mark("any") permit (principal, action, resource);
        forbid (principal, action, resource) unless { resource in Path::"/no/home" };
        forbid (principal, action, resource) when { resource has name && resource.name == "Bash" };
        forbid (principal, action, resource) when { !(resource is Path) && resource.port == 22 };"#,
    );
    assert!(
        calls(&rules, "", "Bash") && !rules.has_tool_rules() && !reads(&rules, "/no/home/Bash")
    );
    let named =
        policy(r#"forbid (principal, action, resource) when { action == Action::"tool" };"#);
    assert!(!calls(&named, "", "Bash"));
}

#[test]
fn a_rule_that_could_have_no_effect_is_refused() {
    for (text, cause) in [
        (permit("tool", r#"resource.name == "Bash""#), "a permit for `tool` alone has no effect"),
        (forbid("tool", r#"resource.name == "mcp__forge__merge""#), "without its server's"),
        (forbid("tool", r#"resource.name == "get_*""#), "only after `like`"),
        (forbid("tool", r#"resource.host == "a.test""#), "host"),
    ] {
        let error = Policy::from_text(&text, &setting()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
