//! Reading a run's changes to files, and undoing, applying or discarding them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use axum::http::StatusCode;
use cerco_linux::User;
use cerco_supervisor::control::{Order as Control, send};
use cerco_trace::unescape;
use cerco_workspace::{Evidence, Kind, Order, Store, Work};
use serde::{Deserialize, Serialize};

use crate::app::Visit;
use crate::failure::{Failure, Result};

/// What to do, as a form or the API gives it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    pub(crate) action: String,
    /// In the trace's form. Without it, everything.
    pub(crate) path: Option<String>,
    pub(crate) checkpoint: Option<usize>,
    /// The id of an earlier undo or apply of the run, to undo that.
    pub(crate) restore: Option<String>,
    #[serde(default)]
    force: bool,
}

#[derive(Default, Serialize)]
pub(crate) struct Outcome {
    /// As in `3 files`. None if nothing was changed.
    pub(crate) changed: Option<String>,
    /// What to undo, to take that back.
    pub(crate) restore: Option<String>,
    pub(crate) conflicts: Vec<Conflict>,
    pub(crate) notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Conflict {
    pub(crate) name: String,
    pub(crate) reason: &'static str,
}

fn refusal(error: anyhow::Error) -> Failure {
    Failure::new(StatusCode::CONFLICT, format!("{error:#}"))
}

fn none(why: &str) -> Failure {
    Failure::not_found(format!("this run has no snapshot here: {why}"))
}

pub(crate) fn store() -> Result<Store> {
    let found = User::caller().and_then(|user| Store::existing(&Store::folder_of(&user)));
    found.map_err(|error| none(&format!("{error:#}")))?.ok_or_else(|| none("there is no store"))
}

pub(crate) fn work<'a>(store: &'a Store, Visit { trace, run, .. }: &Visit<'_>) -> Result<Work<'a>> {
    let why = "it had --no-snapshot, was attached, is somebody else's, or was discarded or pruned";
    let record = store.record(&run.id).map_err(refusal)?.ok_or_else(|| none(why))?;
    store.work(record, Some(Evidence { trace, run, policy: None })).map_err(refusal)
}

impl Request {
    pub(crate) fn carry_out(&self, visit: &Visit<'_>) -> Result<Outcome> {
        let (store, id) = (store()?, &visit.run.id);
        // One before and one after keep this apart from what a run in progress does.
        let checkpoint =
            || visit.run.ended.is_none().then(|| send(id, Control::Checkpoint { name: None }));
        checkpoint()
            .transpose()
            .map_err(refusal)?
            .transpose()
            .map_err(|why| refusal(anyhow::anyhow!(why)))?;
        let mut work = match &self.restore {
            None => work(&store, visit)?,
            Some(restore) => {
                let record = store.record(restore).map_err(refusal)?;
                let record = record
                    .filter(|it| matches!(it.kind, Kind::Restore(_)) && restore.starts_with(id));
                store
                    .work(record.ok_or_else(|| none("no such undo or apply"))?, None)
                    .map_err(refusal)?
            }
        };
        let paths =
            self.path.iter().map(|path| OsString::from_vec(unescape(path).into()).into()).collect();
        let order = Order {
            paths,
            checkpoint: self.checkpoint.unwrap_or(0),
            force: self.force,
            only_lists: false,
        };
        let restored = match self.action.as_str() {
            "undo" => work.undo(&order),
            "apply" => work.apply(&order),
            "discard" => {
                return work.discard(&order.paths).map(|()| Outcome::default()).map_err(refusal);
            }
            _ => return Err(Failure::bad_request("the action is undo, apply or discard")),
        };
        checkpoint();
        let restored = restored.map_err(refusal)?;
        let changed = restored.work.extent().filter(|_| restored.conflicts.is_empty());
        let conflicts = restored
            .conflicts
            .iter()
            .map(|it| Conflict { name: work.show(&it.path), reason: it.obstacle.reason() });
        Ok(Outcome {
            restore: changed.as_ref().map(|_| restored.work.record.id.clone()),
            notes: restored.notes(&work),
            conflicts: conflicts.collect(),
            changed,
        })
    }
}
