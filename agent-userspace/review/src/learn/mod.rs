//! Writes a least-privilege policy from what runs did.

mod files;
mod network;
mod places;

use std::collections::BTreeMap;
use std::fmt::Write;

use cerco_core::Action;
use cerco_policy::write::string;
use cerco_trace::places::{credential_stores, is_credential, is_habit, name, runs_later, within};
use cerco_trace::{Event, Run, Trace, printable};
use serde::Serialize;

use self::files::Files;
use self::network::Network;
use crate::{Progress, Result, each_event, words};

const MOST_WITHHELD: usize = 200;

#[derive(Clone, Debug, Serialize)]
pub struct Learned {
    /// Cedar, to be used with `--preset none`.
    pub policy: String,
    pub rules: usize,
    /// What the runs did that the policy doesn't grant. The first 200.
    pub withheld: Vec<Withheld>,
    /// Reasons why the runs may not show all that the work needs.
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Withheld {
    pub action: &'static str,
    pub resource: String,
    pub why: &'static str,
    pub run: String,
    pub seq: u64,
}

/// Why something is left for review, if it is.
type Granted = Result<(), &'static str>;

#[derive(Default)]
struct Draft {
    text: String,
    rules: usize,
}

impl Draft {
    /// Adds a permit for `actions` that holds under any of `conditions`, if there are any.
    fn permit(&mut self, id: &str, comment: &str, actions: &[&str], conditions: &[String]) {
        if !conditions.is_empty() {
            let _ = write!(self.text, "\n// {comment}\n@id({})\n", string(id));
            self.body("permit", actions, &any_of(conditions, "  "));
        }
    }

    fn forbid(&mut self, id: &str, reason: &str, actions: &[&str], condition: &str) {
        let _ = write!(self.text, "\n@id({})\n@reason({})\n", string(id), string(reason));
        self.body("forbid", actions, condition);
    }

    fn body(&mut self, effect: &str, actions: &[&str], condition: &str) {
        let actions: Vec<String> =
            actions.iter().map(|action| format!("Action::\"{action}\"")).collect();
        let actions = actions.join(", ");
        let _ = writeln!(
            self.text,
            "{effect} (principal, action in [{actions}], resource)\nwhen {{\n  {condition}\n}};"
        );
        self.rules += 1;
    }
}

/// Joins conditions with `||`, in groups so that a long list isn't nested deeply.
fn any_of(conditions: &[String], indent: &str) -> String {
    const GROUP: usize = 24;
    let separator = format!(" ||\n{indent}");
    if conditions.len() <= GROUP {
        return conditions.join(&separator);
    }
    let groups: Vec<String> =
        conditions.chunks(GROUP).map(|group| format!("({})", group.join(&separator))).collect();
    any_of(&groups, indent)
}

/// Items of a Cedar set, wrapped into lines.
fn set(items: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = vec![];
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < 92 => *line += &format!(", {item}"),
            _ => lines.push(item),
        }
    }
    match &lines[..] {
        [line] if line.len() < 72 => format!("[{line}]"),
        _ => format!("[\n    {}\n  ]", lines.join(",\n    ")),
    }
}

/// Learns from the operations that went ahead in `runs`.
pub fn learn(trace: &Trace, runs: &[Run], progress: Progress<'_>) -> Result<Learned> {
    let (mut files, mut network) = (Files::new(runs), Network::default());
    let (mut withheld, mut caveats) = (BTreeMap::new(), vec![]);
    for run in runs {
        let finished = each_event(trace, run, progress, |event| {
            let granted = match event.path() {
                _ if !concerns_policy(&event) => Ok(()),
                _ if !event.ruling.went_ahead() => {
                    files.exclude(&event, run);
                    Ok(())
                }
                _ if event.ruling.is_denial() && !event.ruling.rules.is_empty() => {
                    files.exclude(&event, run);
                    Err("a rule of the run's policy forbids it")
                }
                Some(path) => {
                    check_sensitive(&event, path, run).and_then(|()| files.add(&event, path, run))
                }
                None => network.add(&event, run),
            };
            if let Err(why) = granted
                && withheld.len() < MOST_WITHHELD
            {
                let (action, resource) =
                    (event.ruling.action.name(), words::path(&event.resource, run));
                let entry = Withheld {
                    action,
                    resource: resource.clone(),
                    why,
                    run: run.id.clone(),
                    seq: event.seq,
                };
                withheld.entry((resource, why)).or_insert(entry);
            }
            Ok(())
        })?;
        let totals = &run.totals;
        let notes = [
            (!finished, "was not read to its end".to_owned()),
            (run.exit_code != Some(0), format!("did not succeed ({})", run.outcome())),
            (totals.lost > 0, format!("lost {}", words::count(totals.lost, "record"))),
            (
                totals.denied > 0,
                format!(
                    "had {} denied, so it may not have done all its work",
                    words::count(totals.denied, "operation")
                ),
            ),
        ];
        caveats.extend(
            notes
                .iter()
                .filter(|(holds, _)| *holds)
                .map(|(_, note)| format!("Run {} {note}.", run.id)),
        );
    }
    let mut withheld: Vec<Withheld> = withheld.into_values().collect();
    withheld.extend(network.unused_lookups());

    let mut draft = Draft { text: header(runs, &caveats), rules: 0 };
    files.write(&mut draft);
    network.write(&mut draft);
    guard_rails(&mut draft);
    if !withheld.is_empty() {
        draft.text +=
            "\n// For review. The runs did these too, and this policy does not grant them:\n";
    }
    for Withheld { action, resource, why, run, seq } in &withheld {
        draft.text += &comment(&format!("  {action} {resource}: {why} (cerco show {run} {seq})"));
    }
    Ok(Learned { policy: draft.text, rules: draft.rules, withheld, caveats })
}

fn concerns_policy(event: &Event) -> bool {
    let ruling = &event.ruling;
    !matches!(ruling.action, Action::System | Action::Http)
        && !ruling.rules.iter().any(|id| id.starts_with("builtin:"))
}

/// Whatever [`guard_rails`] forbids must be caught here, so that it is listed for review.
fn check_sensitive(event: &Event, path: &str, run: &Run) -> Granted {
    let in_store = |rest: &str| credential_stores().any(|store| within(rest, store));
    let short = words::path(path, run);
    match event.ruling.action {
        _ if short.strip_prefix("~/").is_some_and(in_store) => Err("it is in a credential store"),
        Action::Read if is_credential(path, run) || is_dotenv(path) => {
            Err("it usually holds credentials")
        }
        Action::Exec if path.starts_with("memfd:") => Err("it is a program with no file"),
        Action::Read | Action::Exec => Ok(()),
        _ if runs_later(path, run) && !is_habit(event, run) => {
            Err("it runs later, outside the guard")
        }
        _ => Ok(()),
    }
}

fn is_dotenv(path: &str) -> bool {
    let sample = ["example", "sample", "template", "dist"].iter().any(|it| path.ends_with(it));
    (name(path) == ".env" || name(path).starts_with(".env.")) && !sample
}

fn guard_rails(draft: &mut Draft) {
    draft.text += "\n// Guard-rails, since the folders above may hold more than the runs touched.";
    let dotenv = r#"(resource.name == ".env" || resource.name like ".env.*") &&
  !(resource.name like "*example" || resource.name like "*sample" ||
    resource.name like "*template" || resource.name like "*dist")"#;
    draft.forbid("learned-no-dotenv", "Secrets stay out of reach.", &["read"], dotenv);
    let stores = credential_stores().map(|store| format!("~/{store}"));
    let stores = stores.chain(["/etc/shadow", "/etc/gshadow"].map(String::from));
    let stores =
        format!("resource in {}", set(stores.map(|path| format!("Path::{}", string(&path)))));
    draft.forbid(
        "learned-no-credentials",
        "Credentials stay out of reach.",
        &["read", "modify"],
        &stores,
    );
    let hooks = r#"resource.path like "./.git/hooks/*" && !(resource.name like "*.sample")"#;
    draft.forbid(
        "learned-no-git-hooks",
        "A hook would later run outside the guard.",
        &["modify"],
        hooks,
    );
}

fn comment(line: &str) -> String {
    format!("// {}\n", printable(line.as_bytes()))
}

fn header(runs: &[Run], caveats: &[String]) -> String {
    let source = |run: &Run| {
        let command: String = cerco_trace::shell_words(&run.command).chars().take(70).collect();
        format!("Learned from run {}: {command}", run.id)
    };
    let usage =
        "Read it, then use it with: cerco run --preset none --policy FILE -- CMD".to_owned();
    runs.iter()
        .map(source)
        .chain(caveats.iter().cloned())
        .chain([usage])
        .map(|line| comment(&line))
        .collect()
}
