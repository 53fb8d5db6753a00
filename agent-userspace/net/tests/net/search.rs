//! Search domains.

use cerco_net::ResolvConf;

use crate::fixture::{BY_NAME, Fixture};

fn permit(host: &str) -> String {
    format!(
        r#"@id("{host}") permit (principal, action == Action::"connect", resource)
        when {{ resource.host == "{host}" }};"#
    )
}

fn searching(rules: &[&str]) -> Fixture {
    let fixture = Fixture::new(rules);
    fixture.network.follow(ResolvConf::parse("search a.corp b.corp\noptions ndots:5"));
    fixture.resolver.set("db.b.corp 127.0.0.1");
    fixture
}

/// Whether libc would find `name`.
fn search(fixture: &Fixture, name: &str) -> bool {
    let steps = [format!("{name}.a.corp"), format!("{name}.b.corp"), name.into()];
    steps
        .iter()
        .any(|step| fixture.look_up(step).answers.iter().any(|it| it.data.ip_addr().is_some()))
}

#[test]
fn a_permitted_short_name_is_found_and_gives_its_full_name_nothing() {
    for audit in [false, true] {
        let fixture = searching(&[&permit("db")]);
        fixture.kernel().audit = audit;
        assert!(search(&fixture, "db"));
        assert_eq!(Vec::from_iter(fixture.kernel().bound.keys().map(|it| it.1.clone())), ["db"]);
        let events = fixture.final_events();
        assert_eq!(events.last().unwrap(), "allow resolve db [127.0.0.1] [db]");
        assert!(events.iter().all(|event| event.starts_with("allow")), "{events:?}");
    }
}

#[test]
fn a_permitted_full_name_works_under_its_short_one() {
    let fixture = searching(&[&permit("db.b.corp")]);
    assert!(search(&fixture, "db"));
    assert_eq!(fixture.http("db.b.corp").ask("GET /", "db", &[]).status, 200);
    assert!(!fixture.resolver.heard("\\x01a\\x04corp"));
    assert_eq!(fixture.final_events(), ["allow resolve db.b.corp [127.0.0.1] [db.b.corp]"; 2]);
}

#[test]
fn a_short_name_does_not_lead_to_a_forbidden_one() {
    let forbid = r#"@id("no-db") forbid (principal, action == Action::"connect", resource)
        when { resource.host == "db.b.corp" };"#;
    let fixture = searching(&[&permit("db"), forbid]);
    assert!(!search(&fixture, "db") && !fixture.resolver.heard("\\x01b\\x04corp"));
    assert!(fixture.final_events().contains(&"deny resolve db.b.corp [] [no-db]".into()));
}

#[test]
fn a_search_is_one_event_and_none_of_its_steps_leaves() {
    let fixture = searching(&[BY_NAME]);
    assert!(search(&fixture, "api.example.test") && !search(&fixture, "other.test"));
    // With fewer `ndots` the steps come afterwards.
    for name in ["late.test", "late.test.a.corp", "alone.a.corp"] {
        fixture.look_up(name);
    }
    assert!(!fixture.resolver.heard("corp"));
    let expected = [
        "allow resolve api.example.test [127.0.0.1] [sites]",
        "deny resolve other.test [] []",
        "deny resolve late.test [] []",
        "deny resolve alone.a.corp [] []",
    ];
    assert_eq!(fixture.final_events(), expected);
}
