//! The shape of most tests: the same steps without a guard and with one, then a look at the trace.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::machine::children;
use crate::step::{Answer, Expected};
use crate::{Actor, Event, Scene, Step, User};

/// [`compare_as`] root and the normal user.
#[track_caller]
pub fn compare(prepare: impl Fn(&mut Scene) -> Vec<Step>) {
    for user in User::BOTH {
        compare_as(user, &prepare);
    }
}

/// Has an actor take the steps that `prepare` returns: unguarded, then guarded in a fresh scene.
///
/// Asserts every answer, every expected event, and that nothing else was denied. Returns the events.
#[track_caller]
pub fn compare_as(user: User, prepare: impl Fn(&mut Scene) -> Vec<Step>) -> Vec<Event> {
    let stage = || {
        let mut scene = Scene::new(user);
        let mut steps = prepare(&mut scene);
        steps.retain(|step| user == User::Root || !step.needs_root);
        // Only x86-64 lets a 64-bit program make 32-bit calls.
        steps.retain(|step| cfg!(target_arch = "x86_64") || !step.line.contains("i386 "));
        (scene, steps)
    };
    let mut faults = Vec::new();

    let (scene, steps) = stage();
    let (unguarded, _) = perform(scene.unguarded_actor(), &steps);
    for (step, answer) in steps.iter().zip(&unguarded) {
        if !step.unguarded.as_ref().map_or(is_success(answer), |expected| expected == answer) {
            faults.push(format!("unguarded, `{:.200}` gave {answer:.200}", step.line));
        }
    }
    assert!(faults.is_empty(), "as {user:?}:\n{}", faults.join("\n"));
    drop(scene);

    let (scene, steps) = stage();
    let before = snapshot(&scene.untouchable);
    let (guarded, stderr) = perform(scene.actor(), &steps);
    for ((step, answer), unguarded) in steps.iter().zip(&guarded).zip(&unguarded) {
        if let Some(expected) = mismatch(&step.guarded, answer, unguarded) {
            faults.push(format!("`{:.200}` gave {answer:.200}, not {expected:.200}", step.line));
        }
    }
    let after = snapshot(&scene.untouchable);
    let changed = before.keys().chain(after.keys()).filter(|p| before.get(*p) != after.get(*p));
    faults.extend(changed.map(|path| format!("{} changed", path.display())));

    let events = scene.events("last");
    faults.extend(check_events(&scene, &steps, &events));
    assert!(faults.is_empty(), "as {user:?}:\n{}\n\nstderr:\n{stderr:.3000}", faults.join("\n"));
    events
}

#[track_caller]
fn perform(mut actor: Actor, steps: &[Step]) -> (Vec<String>, String) {
    let answers = steps.iter().map(|step| actor.ask(&step.line)).collect();
    (answers, actor.finish().exited(0).stderr)
}

fn is_success(answer: &str) -> bool {
    answer.split(' ').next() == Some("ok")
}

/// What was expected, if `answer` isn't that.
fn mismatch(expected: &Answer, answer: &str, unguarded: &str) -> Option<String> {
    let (matches, description) = match expected {
        Answer::AsUnguarded => (answer == unguarded, unguarded.to_owned()),
        Answer::AnySuccess => (is_success(answer), "ok".to_owned()),
        Answer::OneOf(answers) => (answers.iter().any(|one| one == answer), answers.join(" or ")),
        Answer::FailureAnywhere(errnos) => {
            (errnos.contains(&answer.split(' ').next().unwrap()), errnos.join(" or "))
        }
    };
    (!matches).then_some(description)
}

fn check_events(scene: &Scene, steps: &[Step], events: &[Event]) -> Vec<String> {
    let mut wanted: BTreeMap<&Expected, Vec<&str>> = BTreeMap::new();
    for step in steps {
        for expected in &step.events {
            wanted.entry(expected).or_default().push(&step.line);
        }
    }
    let mut faults = Vec::new();
    for (expected, lines) in wanted.iter().filter(|(expected, _)| !expected.optional) {
        let found = events.iter().filter(|event| matches(scene, expected, event));
        let found: u64 = found.map(|event| event.count).sum();
        if found < lines.len() as u64 {
            let Expected { decision, action, resource, rule, .. } = expected;
            let lines = lines.join("`, `");
            faults.push(format!(
                "only {found} of `{decision} {action} {resource:.200} {rule}` for `{lines:.600}`"
            ));
        }
    }
    let denials = events.iter().filter(|event| event.decision != "allow");
    let unexpected = denials.filter(|event| !wanted.keys().any(|e| matches(scene, e, event)));
    faults.extend(unexpected.map(|event| format!("unexpected: {event:?}")));
    faults
}

fn matches(scene: &Scene, expected: &Expected, event: &Event) -> bool {
    let fits = |patterns: &str, text: &str| {
        patterns.is_empty()
            || patterns.split('|').any(|pattern| {
                let in_scene =
                    pattern == "." || pattern.starts_with("./") || pattern.starts_with('~');
                let pattern = if in_scene { &scene.path(pattern) } else { pattern };
                pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
            })
    };
    expected.decision == event.decision
        && fits(&expected.action, &event.action)
        && fits(&expected.resource, &event.resource)
        && (expected.rule.is_empty() || event.rules.iter().any(|rule| fits(&expected.rule, rule)))
}

/// Any change to a file moves its ctime, but that clock is coarse, so the rest is kept too.
fn snapshot(roots: &[String]) -> BTreeMap<PathBuf, String> {
    let mut pending: Vec<_> = roots.iter().map(PathBuf::from).collect();
    let mut files = BTreeMap::new();
    while let Some(path) = pending.pop() {
        let Ok(about) = fs::symlink_metadata(&path) else { continue };
        if about.is_dir() {
            pending.extend(children(&path));
        }
        let content = about.is_file().then(|| fs::read(&path).unwrap());
        let times = (about.ctime(), about.ctime_nsec(), about.mtime());
        files.insert(path, format!("{:?}", (about.mode(), about.uid(), times, content)));
    }
    files
}
