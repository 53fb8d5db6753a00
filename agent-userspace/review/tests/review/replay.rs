use cerco_core::Action;
use cerco_review::replay;

use crate::judged::*;
use crate::script::{Place, WORKSPACE, file};

const WORK: &str = "read ./src/a, read ./src/b, exec /usr/bin/npm publish, exec /usr/bin/npm test,
    resolve docs.example, connect docs.example:443, read ./customers/list, connect docs.example:443,
    http POST docs.example /a, write ~/.bashrc, system bpf";

#[test]
fn a_runs_own_policy_changes_no_verdict() {
    let policy = presets(&["full-access", "no-publish", "trifecta"]);
    for audit in [false, true] {
        let place = Place::new();
        let mut run = Judged::start(&place, &policy, audit).play(WORK);
        for name in HOSTILE {
            run.attempt((Action::Create, file([WORKSPACE.as_bytes(), b"/", name].concat())));
        }
        let run = run.finish(&place);
        assert!(run.totals.denied + run.totals.would_deny >= 3);
        for policy in [None, Some(&policy)] {
            let result = replay(&place.open(), &run, policy, &mut |_| true).unwrap();
            assert_eq!((result.judged, result.skipped, result.differences.len()), (18, 1, 0));
            assert_eq!((result.marks_after.len(), &result.marks_after), (2, &result.marks_before));
        }
    }
}

#[test]
fn another_policys_marks_carry_on_to_later_events() {
    let (place, open) = (
        Place::new(),
        text(r#"permit (principal, action, resource) unless { action == Action::"write" };"#),
    );
    let run = Judged::start(&place, &open, false).play(WORK).finish(&place);
    let marking = text(
        r#"@id("all") permit (principal, action, resource);
           @id("data") @mark("private") permit (principal, action == Action::"read", resource in Path::"./customers");
           @id("sealed") forbid (principal, action == Action::"connect", resource) when { context.marks.contains("private") };"#,
    );
    let result = replay(&place.open(), &run, Some(&marking), &mut |_| true).unwrap();
    let differences: Vec<_> = result
        .differences
        .iter()
        .map(|it| (it.seq, it.after.allowed, it.after.gained.concat()))
        .collect();
    assert_eq!(
        differences,
        [(7, true, "private".into()), (8, false, String::new()), (10, true, String::new())]
    );
    assert_eq!((result.newly_denied, result.newly_allowed), (1, 1));
    assert_eq!(result.differences[1].after.rules, ["sealed"]);
}
