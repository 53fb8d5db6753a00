//! What a `cerco.toml` would change, for the person who is to trust it.

use std::path::Path;

use anyhow::Result;
use cerco_policy::{Effect, Policy, Rule};
use cerco_project::{Entry, Item, Record, SettingsFile, Store, nearest, show};
use cerco_trace::printable;

use crate::policy::{Caller, PolicyArgs};

/// `file` is the one at `path`, unless that is gone. It fails if its policy doesn't load.
pub(super) fn lines(
    path: &Path,
    file: Option<&SettingsFile>,
    earlier: Option<&Record>,
    caller: &Caller,
) -> Result<Vec<String>> {
    let old = earlier.and_then(|it| SettingsFile::entries_of(path, it, &caller.home));
    let (old, new) = (old.unwrap_or_default(), file.map_or(&[][..], |file| &file.entries));
    let is_among = |entry: &Entry, all: &[Entry]| all.iter().any(|it| it.item == entry.item);
    let describe = |entry: &Entry| {
        let notes = file.into_iter().flat_map(|file| notes(entry, &file.record, earlier));
        let is_new = earlier.is_some() && !is_among(entry, &old);
        let notes = notes.chain(is_new.then(|| "NEW".into())).map(|note| format!(" ({note})"));
        entry.describe() + &String::from_iter(notes)
    };
    let (wider, others): (Vec<_>, Vec<_>) = new.iter().partition(|entry| entry.item.widens());
    let [permits, lifted] = file.map(|file| rules(file, caller)).transpose()?.unwrap_or_default();
    let removed = old.iter().filter(|entry| !is_among(entry, new)).map(Entry::describe);
    let outer = path.ancestors().nth(2).and_then(|above| nearest(above, &Store::of(&caller.home)));

    let mut lines = vec![format!("{}{}", show(path), if file.is_none() { " is gone" } else { "" })];
    if wider.is_empty() && permits.is_empty() && lifted.is_empty() {
        lines.push("It permits nothing beyond the defaults.".into());
    }
    for (heading, items) in [
        (
            "It takes the place of:",
            Vec::from_iter(outer.as_deref().filter(|_| file.is_some()).map(show)),
        ),
        ("It lets runs:", wider.into_iter().map(describe).collect()),
        ("Its policy files permit:", permits),
        ("It lifts these forbids:", lifted),
        ("It sets:", others.into_iter().map(describe).collect()),
        ("It no longer has:", removed.collect()),
    ] {
        lines.extend((!items.is_empty()).then(|| heading.into()));
        lines.extend(items.iter().map(|item| format!("  {}", printable(item.as_bytes()))));
    }
    Ok(lines)
}

/// What the entry's own words don't say.
fn notes(entry: &Entry, now: &Record, earlier: Option<&Record>) -> Vec<String> {
    match &entry.item {
        Item::Grant(grant) => {
            let Some((path, real)) = grant.path().and_then(|it| now.places.get_key_value(it))
            else {
                return Vec::new();
            };
            let leads = (path != real).then(|| format!("which is {}", show(real)));
            leads.into_iter().chain((!real.exists()).then(|| "not there yet".into())).collect()
        }
        Item::Policy(named) => {
            let within = |record: &Record| {
                Vec::from_iter(
                    record.policies.clone().into_iter().filter(|it| it.0.starts_with(named)),
                )
            };
            let before = earlier.map(within).filter(|files| !files.is_empty());
            Vec::from_iter(before.is_some_and(|it| it != within(now)).then(|| "CHANGED".into()))
        }
        _ => Vec::new(),
    }
}

/// The text of the permits in its policy files, and the default forbids that it does away with.
fn rules(file: &SettingsFile, caller: &Caller) -> Result<[Vec<String>; 2]> {
    let caller = Caller { folder: file.path.with_file_name(""), ..caller.clone() };
    let (defaults, setting) = PolicyArgs::default().resolve(&caller, None)?;
    let mut whole = defaults.clone();
    file.add_to(&mut whole);
    let policy = Policy::load(&whole, &setting).map_err(|error| file.locate(error))?;
    let permits = policy.rules().iter().filter(|it| it.is_projects && it.effect == Effect::Permit);
    let permits = Vec::from_iter(permits.flat_map(|rule| rule.text.lines()).map(String::from));
    // `read-only` leaves out the forbids on changes, having nothing for them to forbid.
    let changes_nothing = permits.is_empty() && whole.presets.iter().any(|it| it == "read-only");
    let is_lifted = |rule: &&Rule| {
        rule.effect == Effect::Forbid && policy.rule(&rule.id).is_none() && !changes_nothing
    };
    let usual = Policy::load(&defaults, &setting)?;
    let explain =
        |rule: &Rule| format!("{}: {}", rule.id, rule.reason.as_deref().unwrap_or_default());
    Ok([permits, usual.rules().iter().filter(is_lifted).map(explain).collect()])
}
