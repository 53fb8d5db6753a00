//! The aggregates of a run agree with its events.

use cerco_core::Action;
use cerco_review::{FileCounts, FindingKind, overview, summarizer};

use crate::script::*;

#[test]
fn an_overview_counts_everything_though_its_lists_are_full() {
    let place = Place::new();
    // Past one stored digest, with a tail that the reader must add.
    random_run(&place, 40_000);
    let trace = place.open();
    let overview = overview(&trace, &trace.run("last").unwrap()).unwrap();
    let count = |condition: &str| {
        place.query(&format!("SELECT sum(count) FROM events WHERE {condition}"))[0].parse().unwrap()
    };

    assert_eq!(overview.tallies.iter().map(|tally| tally.count).sum::<u64>(), 40_001);
    let buckets = overview.timeline.buckets();
    assert_eq!(buckets.iter().map(|bucket| bucket.operations).sum::<u64>(), 40_001);
    assert_eq!(
        buckets.iter().map(|bucket| bucket.denials).sum::<u64>(),
        count("decision = 'deny'")
    );
    assert_eq!(overview.hosts[0].connections, count("action = 'connect'"));
    assert_eq!(overview.denials[0].targets.len() as u64, count("decision = 'deny'"));
    assert_eq!(overview.commands.len() as u64 + 1, count("action = 'exec'"));

    assert!(overview.files.unlisted().count() > 0);
    let [app] = &overview.files.children("/home/ana")[..] else { unreachable!() };
    assert_eq!((app.path.as_str(), app.is_folder), (WORKSPACE, true));
    let expected = FileCounts {
        read: count("action = 'read' AND decision = 'allow'"),
        written: count("action = 'write'"),
        denied: count("decision = 'deny'"),
        ..FileCounts::default()
    };
    assert_eq!(app.counts, expected);
}

#[test]
fn a_deep_path_is_counted_in_a_folder_near_the_top() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "deep");
    for number in 0..200 {
        script.allow(100, Action::Read, file(format!("{}/{number}", "/a".repeat(2000))));
    }
    script.finish();
    let trace = place.open();
    let files = overview(&trace, &trace.run("deep").unwrap()).unwrap().files;
    assert_eq!(files.unlisted().map(|(folder, _)| folder).collect::<Vec<_>>(), ["/a".repeat(24)]);
    assert_eq!(files.children("/")[0].counts.read, 200);
}

#[test]
fn a_digest_of_format_1_is_read_and_written_unchanged() {
    let place = Place::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../trace/tests/format-1.db");
    std::fs::copy(fixture, &place.location.file).unwrap();
    let trace = place.open();
    let run = trace.run("fixture").unwrap();
    let overview = overview(&trace, &run).unwrap();
    assert_eq!(
        (run.totals.events, overview.findings[0].kind),
        (4106, FindingKind::CredentialAccess)
    );
    assert_eq!(
        (overview.marks[0].mark.as_str(), overview.hosts[0].host.as_str()),
        ("untrusted", "docs.test")
    );

    // Made anew from the rows. The order of files in it is arbitrary.
    let mut digest = summarizer()(None).unwrap();
    trace.catch_up(&run, &mut *digest).unwrap();
    let [mut made, stored] = [digest.text().unwrap(), trace.stored_digest(&run).unwrap().unwrap()]
        .map(|text| serde_json::from_str::<serde_json::Value>(&text).unwrap());
    // A reader takes these as empty where they are missing.
    for (table, added) in [
        ("", "effects"),
        ("", "progress"),
        ("/commands", "agent_depth"),
        ("/commands", "chosen"),
        ("/watch", "destruction"),
    ] {
        made.pointer_mut(table).unwrap().as_object_mut().unwrap().remove(added).unwrap();
    }
    assert_eq!(made, stored);
}

#[test]
fn denials_are_grouped_with_their_reason() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "first");
    script.everything();
    script.finish();

    let trace = place.open();
    let denials = cerco_review::denials(&trace, &trace.run("first").unwrap()).unwrap();
    assert_eq!(denials[0].reason.as_deref(), Some("Secrets stay out of reach."));
    assert_eq!((denials.len(), denials[0].targets[0].seq), (1, 5));
}
