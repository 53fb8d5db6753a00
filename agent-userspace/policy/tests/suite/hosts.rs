//! Which names may be looked up, and which are inspected.

use crate::generator::{Generator, Vocabulary};
use cerco_core::Action;
use cerco_policy::Hosts;

use crate::{forbid, permit, policy, setting};

const NAMED: &str = "resource.host == \"a.test\"";
const PRIVATE: &str = "resource.ip.isInRange(ip(\"10.0.0.0/8\"))";

/// Whether a.test and b.test resolve.
fn resolves(text: &str) -> [bool; 2] {
    let policy = policy(text);
    ["A.Test.", "b.test"].map(|host| policy.may_resolve(host, 0).allowed)
}

#[test]
fn a_lookup_needs_a_permit_by_name_or_for_every_address() {
    let (allow, deny) = (|it: &str| permit("connect", it), |it: &str| forbid("connect", it));
    assert_eq!(resolves(""), [false, false]);
    assert_eq!(resolves(&allow(&format!("{NAMED} && resource.port == 22"))), [true, false]);
    assert_eq!(
        resolves(&allow(&format!("{NAMED} && context.program.name == \"git\""))),
        [true, false]
    );
    assert_eq!(
        resolves(&(allow(PRIVATE) + &allow(&format!("{NAMED} && {PRIVATE}")))),
        [true, false]
    );
    assert_eq!(resolves(&(allow(PRIVATE) + &deny(&format!("!({NAMED})")))), [true, false]);
    assert_eq!(resolves(&(allow("true") + &deny(NAMED))), [false, true]);
    assert_eq!(resolves(&(allow("resource.port == 443") + &deny(PRIVATE))), [true, true]);
    assert_eq!(resolves(&allow("resource.ip.isIpv6()")), [true, true]);

    assert_eq!(resolves(&(allow("context.sameRun") + &allow(PRIVATE))), [false, false]);
    assert_eq!(resolves(&allow(&format!("{NAMED} && context.sameRun"))), [false, false]);
    assert_eq!(resolves(&allow("resource.host == \"\"")), [false, false]);
    assert_eq!(resolves(&(allow("true") + &deny(&format!("!{PRIVATE}")))), [false, false]);
    assert_eq!(resolves(&permit("listen", "true")), [false, false]);
}

#[test]
fn a_lookup_must_pass_with_the_marks_that_connecting_would_add() {
    let policy = policy(&format!(
        "@id(\"web\") @mark(\"untrusted\") {}@mark(\"private\") {}@id(\"both\") {}@id(\"local\") {}",
        permit("connect", NAMED),
        permit("read", "true"),
        forbid("connect", "context.marks.containsAll([\"private\", \"untrusted\"])"),
        forbid("connect", PRIVATE),
    ));
    let lookup = |host, marks: &[&str]| {
        let ruling = policy.may_resolve(host, policy.mark_bits(marks));
        (ruling.allowed, ruling.rules.join(" "))
    };
    assert_eq!(lookup("a.test", &["untrusted"]), (true, "web".into()));
    assert_eq!(lookup("a.test", &["private"]), (false, "both".into()));
    assert_eq!(lookup("b.test", &[]), (false, String::new()));
}

#[test]
fn only_hosts_that_http_rules_can_touch_are_inspected() {
    let only = |names: &[&str], domains: &[&str]| {
        let [names, domains] =
            [names, domains].map(|list| list.iter().map(|it| it.to_string()).collect());
        Hosts::Only { names, domains }
    };
    assert_eq!(policy("permit (principal, action, resource);").inspected_hosts(), only(&[], &[]));
    let some = policy(&forbid(
        "http",
        &format!("resource.method == \"PUT\" && ({NAMED} || resource.host like \"*.b.test\")"),
    ));
    assert_eq!(some.inspected_hosts(), only(&["a.test"], &["b.test"]));
    assert!(some.inspects("a.test") && some.inspects("x.b.test") && !some.inspects("b.test"));
    for open in [
        "resource.method == \"PUT\"",
        "resource.host like \"api.*\"",
        "resource.host != \"a.test\"",
    ] {
        assert_eq!(policy(&forbid("http", open)).inspected_hosts(), Hosts::Any);
    }
}

#[test]
fn a_host_that_is_not_inspected_has_no_request_denied_or_marked() {
    let mut passed_by = 0;
    for seed in 0..100 {
        let mut generator =
            Generator::new(seed, Vocabulary { actions: vec![Action::Http], ..Default::default() });
        let (text, policy) = generator.policy(2, &setting()).unwrap();
        for sample in (0..30).map(|_| generator.sample(&policy)).collect::<Vec<_>>() {
            let cerco_core::event::Resource::Http { host, .. } = &sample.resource else { continue };
            if !policy.inspects(host) {
                let ruling =
                    policy.decide(Action::Http, &sample.resource, &sample.program, sample.marks);
                assert!(ruling.allowed && ruling.gained == 0, "{sample:?}\n{text}");
                passed_by += 1;
            } else if let Hosts::Only { names, domains } = policy.inspected_hosts() {
                let beneath = domains.iter().any(|domain| host.ends_with(&format!(".{domain}")));
                assert!(beneath || names.contains(host), "{host}\n{text}");
            }
        }
    }
    assert!(passed_by > 100);
}
