use cerco_core::Action;
use cerco_core::event::Record;
use cerco_review::report::{Report, Scope, Strength};
use cerco_review::summarize;

use crate::judged::*;
use crate::script::{Place, WORKSPACE, file};

const TIGHT: &str =
    r#"permit (principal, action in [Action::"read", Action::"modify"], resource in Path::".");"#;

fn report(place: &Place, pinned: bool) -> Report {
    let trace = place.open();
    Report::new(&trace, Scope::default(), trace.key().ok().filter(|_| pinned), &mut |_, _| {})
        .unwrap()
}

fn weak(report: &Report) -> String {
    let weak = report.controls.iter().filter(|control| control.status != Strength::Strong);
    weak.map(|control| control.id).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_status_follows_from_the_trace() {
    let weak_under = |policy, audit, lost, pinned| {
        let place = Place::new();
        let mut run = Judged::start(&place, policy, audit).play("read ./a, read ~/b");
        if lost > 0 {
            run.script.recorder.record(Record::Gap { from: 0, to: 0, lost, denials: 0 });
        }
        run.finish(&place);
        weak(&report(&place, pinned))
    };
    let (tight, default, open) = (text(TIGHT), presets(&[]), presets(&["full-access"]));
    let enforcement = "CC6.1 CC6.7 CC6.8 A.8.3 AC-3 CM-7(2) SC-7 ASI02 ASI05";
    assert_eq!(weak_under(&tight, false, 0, true), "");
    assert_eq!(weak_under(&default, false, 0, true), "CM-7(2)");
    assert_eq!(weak_under(&open, false, 0, true), enforcement);
    assert_eq!(weak_under(&tight, true, 0, true), enforcement);
    assert_eq!(weak_under(&tight, false, 0, false), "A.8.15 AU-9");
    assert_eq!(weak_under(&tight, false, 5, true).split(' ').count(), 15, "all but AU-9");
}

#[test]
fn a_tampered_trace_is_no_evidence() {
    let (place, policy) = (Place::new(), text(TIGHT));
    Judged::start(&place, &policy, false).play("read ~/original").finish(&place);
    let mut bytes = std::fs::read(&place.location.file).unwrap();
    let at = bytes.windows(8).position(|window| window == b"original").unwrap();
    bytes[at] = b'O';
    std::fs::write(&place.location.file, bytes).unwrap();

    let report = report(&place, true);
    assert!(report.controls.iter().all(|control| control.status == Strength::None));
    assert!(report.markdown().contains("event 1 was altered"));
}

#[test]
fn hostile_names_stay_text() {
    let (place, policy) = (Place::new(), text(TIGHT));
    let mut run = Judged::start(&place, &policy, false);
    for name in HOSTILE.into_iter().rev() {
        run.attempt((Action::Read, file([b"/", name, b"/.env"].concat())));
    }
    run.finish(&place);
    let report = report(&place, true);
    let (html, markdown) = (report.html(), report.markdown());
    for output in [&html, &markdown, &serde_json::to_string(&report).unwrap()] {
        assert!(output.contains("alert(1)") && output.contains(r"\xff"));
        assert!(output.chars().all(|it| it == '\n' || (!it.is_control() && it != '\u{202e}')));
    }
    assert!(!html.contains("<script") && !html.contains("href") && !html.contains("src="));
    let outside_code: String =
        markdown.lines().flat_map(|line| line.split('`').step_by(2)).collect();
    assert!(!outside_code.contains("script>") && !outside_code.contains("[link]"));
}

#[test]
fn a_summary_tells_work_from_noise() {
    let (place, policy) = (Place::new(), presets(&["full-access"]));
    let work = "read /usr/lib/locale/C, create ./new, write ./new, write ./old, delete ./gone, write /dev/null,
        create ./saved.tmp, delete ./saved.tmp, write ./saved, delete ./saved, create ./saved,
        create ./target/a.o, create ./target/b.o, create /tmp/x, write ~/notes";
    let run = Judged::start(&place, &policy, false).play(work).finish(&place);
    let trace = place.open();
    let files = summarize(&trace, &run).unwrap().files;
    let short = |paths: &[String]| paths.join(" ").replace(WORKSPACE, ".");
    assert_eq!(
        [short(&files.created), short(&files.changed), short(&files.deleted)],
        ["./new", "/home/ana/notes ./old ./saved", "./gone"]
    );
    let generated: Vec<_> =
        files.generated.iter().map(|it| (it.folder.replace(WORKSPACE, "."), it.changes)).collect();
    assert_eq!(generated, [("./target".into(), 2), ("/tmp".into(), 1)]);
}
