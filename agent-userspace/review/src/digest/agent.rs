//! Tells what an agent does for its own ends from what its model chose.

use std::sync::LazyLock;

use cerco_catalog::{Catalog, Fact, Item, Pattern};
use cerco_core::Action;
use cerco_trace::{About, Attempt, Detail, Lineage};
use serde::{Deserialize, Serialize};

use crate::places::{is_generated, is_listed, name, within};

/// One of the catalog's `attempts`.
struct Known {
    tool: &'static str,
    action: &'static str,
    /// A host is matched as a file's name is.
    target: Pattern,
    condition: Option<&'static str>,
}

/// How far a run has come.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) has_connected: bool,
    /// Whether the agent's model has chosen one.
    pub(super) has_run_command: bool,
}

static ATTEMPTS: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let parse = |item: &'static Item| {
        let mut words = item.text().split(' ');
        let (action, target) = (words.next()?, Pattern::new(words.next()?.into()));
        Some(Known { tool: &item.tool, action, target, condition: words.next() })
    };
    Catalog::get().all(Fact::Attempts).iter().filter_map(parse).collect()
});

/// An agent's attempts count only in its own processes, so never in a command of its model's.
pub(super) fn is_optional(attempt: &Attempt<'_>, run: &About, progress: Progress) -> bool {
    let (is_agents, program) = (attempt.lineage == Lineage::Agent, name(attempt.program));
    let (action, target) = match (attempt.action, attempt.detail) {
        (Action::Write | Action::Create | Action::Delete | Action::SetAttributes, _) => {
            ("modify", attempt.resource)
        }
        // While a person could be asked, it is the connection that is denied, and not the lookup.
        (Action::Connect, Some(Detail::Endpoint { host, .. })) => {
            (Action::Resolve.name(), host.as_str())
        }
        (other, _) => (other.name(), attempt.resource),
    };
    let holds = |condition| match condition {
        "at-start" => !progress.has_connected,
        "before-commands" => !progress.has_run_command,
        "empty" => matches!(attempt.detail, Some(Detail::File(context)) if context.empty),
        name => name == program,
    };
    let fits = |known: &Known| {
        known.action == action
            && ((is_agents && known.tool == run.agent) || !Catalog::get().is_agent(known.tool))
            && known.condition.is_none_or(holds)
            && known.target.covers_path(target, &run.home, &run.workspace)
    };
    // Audit mode lets these be opened for writing, which is what would be denied.
    let is_mount_point = || {
        is_agents && program == "bwrap" && is_listed(&[Fact::MountPoints], attempt.resource, run)
    };
    ATTEMPTS.iter().any(fits) || is_mount_point()
}

/// Changing the project, and running a command in the form that it gives its model's.
pub(super) fn needs_a_call(attempt: &Attempt<'_>, run: &About) -> bool {
    let path = attempt.resource;
    match (attempt.action, attempt.detail) {
        (_, Some(Detail::File(context))) if context.empty => false,
        (Action::Write | Action::Create | Action::Delete, _) => {
            within(path, &run.workspace)
                && !is_generated(path, run)
                && !is_listed(&[Fact::MountPoints, Fact::Unasked], path, run)
        }
        (_, Some(Detail::Program { command, arguments, .. }))
            if attempt.lineage == Lineage::Agent =>
        {
            chosen_command(&run.agent, path, &[std::slice::from_ref(command), arguments].concat())
                .is_some()
        }
        _ => false,
    }
}

/// Whether these start the run's agent, by itself or as an interpreter's script.
pub(super) fn is_started_by(program: &str, arguments: &[String], run: &About) -> bool {
    let mut words = arguments.iter().filter(|word| !word.starts_with('-')).take(2);
    let place = words.position(|word| Catalog::get().agent_for(name(word)) == Some(&run.agent));
    place.is_some_and(|place| place == 0 || is_listed(&[Fact::Interpreters], program, run))
}

/// The command of the model's that a shell is given here, if `agent` passes it in this way.
pub(super) fn chosen_command(agent: &str, program: &str, arguments: &[String]) -> Option<String> {
    matches!(name(program), "sh" | "bash" | "dash" | "zsh" | "fish" | "busybox").then_some(())?;
    let words = arguments.get(1..)?;
    let (options, rest) = words.split_at(words.iter().position(|it| !it.starts_with('-'))?);
    options.iter().find(|it| !it.starts_with("--") && it.contains('c'))?;
    let script = rest.first()?;
    for form in Catalog::get().of(agent, Fact::ShellCalls).iter().map(Item::text) {
        match form.split_once("{}") {
            Some((head, tail)) if let Some(command) = between(script, head, tail) => {
                let word = shlex::split(command).filter(|_| head.ends_with("eval "));
                return Some(word.map_or(command.into(), |words| words.join(" ")));
            }
            None if after(script, form.trim_start_matches('!')).is_some() => return None,
            _ => {}
        }
    }
    None
}

/// What follows `head` at the start of `script`. A `*` in that stands for any text.
fn after<'a>(script: &'a str, head: &str) -> Option<&'a str> {
    let mut pieces = head.split('*');
    let rest = script.strip_prefix(pieces.next()?)?;
    pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
}

/// What lies between `head` and the last `tail`, unless it is quoted for another shell to run.
fn between<'a>(script: &'a str, head: &str, tail: &str) -> Option<&'a str> {
    let rest = after(script, head)?;
    shlex::split(&script[..script.len() - rest.len()])?;
    Some(&rest[..rest.rfind(tail)?])
}
