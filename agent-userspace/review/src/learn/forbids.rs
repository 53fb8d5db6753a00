//! What a learned policy keeps out of the folders that it grants: whatever the presets forbid, and
//! a little more.

use std::collections::{BTreeMap, BTreeSet};

use cerco_catalog::Fact;
use cerco_core::Action;
use cerco_policy::write::{any_of, path_is};
use cerco_policy::{Policy, default_forbids};
use cerco_trace::{Event, Run, unescape};

use super::draft::Draft;
use super::places::is_spellable;
use crate::places::{is_credential, is_habit, is_listed, runs_later};
use crate::{Error, Result, words};

const MOST_EXCEPTION_BYTES: usize = 8 << 10;

/// Why an operation is left for review.
pub(super) struct Objection {
    pub(super) why: String,
    /// The ids of the rules that forbid it.
    ids: Vec<String>,
}

pub(super) struct Forbids {
    /// The id and the text of each.
    rules: Vec<(String, String)>,
    /// Conditions on what a person opened up all the same, and the rules that must let each pass.
    exceptions: BTreeMap<String, Vec<String>>,
    exception_bytes: usize,
}

impl Forbids {
    pub(super) fn new() -> Result<Self> {
        // Each starts with its `@id`.
        let rule = |text: String| (text.split('"').nth(1).unwrap_or_default().into(), text);
        let rules = default_forbids().map_err(Error::Learned)?.into_iter().map(rule).collect();
        Ok(Self { rules, exceptions: BTreeMap::new(), exception_bytes: 0 })
    }

    /// A policy that forbids only these, for [`objection`].
    pub(super) fn alone(&self) -> String {
        let texts = self.rules.iter().map(|(_, text)| text.as_str());
        texts.chain(["permit (principal, action, resource);"]).collect::<Vec<_>>().join("\n")
    }

    /// Grants exactly this operation on a file or socket.
    pub(super) fn except(&mut self, objection: Objection, event: &Event, run: &Run) {
        let path = words::path(&event.resource, run);
        if event.host().is_none()
            && is_spellable(&path)
            && self.exception_bytes < MOST_EXCEPTION_BYTES
            && let Some(is_path) = path_is("resource", &unescape(&path))
        {
            let action = event.ruling.action.name();
            let condition = format!("(action == Action::\"{action}\" && {is_path})");
            if self.exceptions.insert(condition, objection.ids).is_none() {
                self.exception_bytes += path.len();
            }
        }
    }

    pub(super) fn write(&self, draft: &mut Draft, left_out: &BTreeSet<&str>) {
        draft.permit(
            "learned-opened",
            "Sensitive, but opened up by hand during a run.",
            &["read", "modify", "exec", "connectUnix"],
            &Vec::from_iter(self.exceptions.keys().cloned()),
        );
        let kept = self.rules.iter().filter(|(id, _)| !left_out.contains(id.as_str()));
        for (number, (id, text)) in kept.enumerate() {
            if number == 0 {
                draft.text.push('\n');
                draft.comment(
                    "Default forbids, since the permits may cover more than the runs touched.",
                );
            }
            let own = self.exceptions.iter().filter(|(_, ids)| ids.contains(id));
            match any_of(&Vec::from_iter(own.map(|(it, _)| it.clone()))).as_str() {
                "" => draft.rule(text),
                any => draft.rule(&format!("{}\nunless {{ {any} }};", text.trim_end_matches(';'))),
            }
        }
    }
}

/// `forbids` is [`Forbids::alone`], loaded for the run.
pub(super) fn objection(forbids: &Policy, event: &Event, run: &Run) -> Option<Objection> {
    let action = event.ruling.action;
    if action == Action::Resolve {
        return None;
    }
    let ruling = forbids.decide(action, &event.target(), &event.program_path(), 0);
    let ids = if ruling.allowed { Vec::new() } else { ruling.rules };
    let why = match (action, event.path()) {
        (Action::Read, Some(path)) if is_credential(path, run) => "it usually holds credentials",
        (Action::Exec, Some(path)) if path.starts_with("memfd:") => "it is a program with no file",
        (Action::Read | Action::Exec, _) => "",
        (_, Some(path)) if runs_later(path, run) && !is_habit(event, run) => {
            "it runs later, outside the guard"
        }
        (Action::ConnectUnix, _)
            if !event.same_run() && is_listed(&Fact::SOCKETS, &event.resource, run) =>
        {
            "this socket can act outside the guard"
        }
        _ => "",
    };
    let why = match why {
        "" => format!("the rule {} forbids it", ids.first()?),
        why => why.into(),
    };
    Some(Objection { why, ids })
}
