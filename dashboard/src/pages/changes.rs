//! What a run changed in files.

use askama::Template;
use axum::Form;
use axum::extract::Query;
use cerco_trace::escape;
use cerco_workspace::{Change, CheckpointReport, DryState, Work as Changes};
use serde::Deserialize;

use super::render::{Page, render};
use crate::app::{NamedRun, Visit, Work};
use crate::changes::{self, Outcome, Request};
use crate::failure::{Failure, Result};
use crate::view::{Diff, Figure, Frame, Moment, Tab, shorten};

const FILES_IN_A_PAGE: usize = 50;
const MOST_LINES: usize = 500;
/// A diff with no more lines than this starts open.
const SHORT: usize = 60;
const MOST_CONFLICTS: usize = 100;

#[derive(Template)]
#[template(path = "changes.html")]
struct ChangesPage<'a> {
    frame: &'a Frame<'a>,
    /// Or why there is none.
    listing: std::result::Result<Listing, String>,
    done: Option<(Request, Outcome)>,
}

struct Listing {
    extent: Option<String>,
    /// `undo` or `apply`.
    verb: &'static str,
    is_dry: bool,
    can_act: bool,
    notes: Vec<String>,
    checkpoints: Vec<CheckpointReport>,
    files: Vec<File>,
    /// How many to skip for the page before, and for the next.
    pages: [Option<usize>; 2],
}

struct File {
    name: String,
    path: String,
    status: &'static str,
    brief: String,
    /// What has become of it since.
    state: Option<&'static str>,
    is_done: bool,
    /// The last event on it, and the command behind that.
    cause: Option<(u64, String)>,
    diff: Diff,
}

impl File {
    fn new(
        work: &Changes<'_>,
        change: &Change<'_>,
        visit: &Visit<'_>,
        frame: &Frame<'_>,
    ) -> Result<Self> {
        let body = work.body(change).map_err(Failure::internal)?;
        let cause = |seq| {
            let process = visit
                .trace
                .ancestry(&visit.run, &visit.trace.event(&visit.run, seq).ok()?)
                .ok()?
                .pop()?;
            Some((seq, frame.links.command_line(&process)))
        };
        let (is_dry, [is_old, is_new]) = (work.record.dry().is_some(), work.stands_at(change));
        let state = match (is_old, is_new) {
            (true, _) if !is_dry => Some("undone"),
            (_, true) if is_dry => Some("applied"),
            (false, false) if !work.is_in_progress() => Some("changed since"),
            _ => change.is_shared.then_some("not only the run’s"),
        };
        Ok(Self {
            name: shorten(&work.show(change.path)),
            path: escape(change.path.as_os_str().as_encoded_bytes()).into(),
            status: change.status(),
            brief: change.in_brief(&body),
            is_done: if is_dry { is_new } else { is_old },
            cause: change.event.and_then(cause),
            diff: Diff::new(&body, MOST_LINES),
            state,
        })
    }
}

impl Listing {
    fn new(visit: &Visit<'_>, frame: &Frame<'_>, skip: usize) -> Result<Self> {
        let store = changes::store()?;
        let work = changes::work(&store, visit)?;
        let (dry, mut notes) = (work.record.dry(), work.omissions());
        notes.extend(
            dry.filter(|dry| dry.state == DryState::OnBranch)
                .map(|_| "it has been committed on a branch".into()),
        );
        let mut changes = work.changes(&[]).filter(|it| !it.is_in_repository).skip(skip);
        let files =
            changes.by_ref().take(FILES_IN_A_PAGE).map(|it| File::new(&work, &it, visit, frame));
        Ok(Self {
            files: files.collect::<Result<_>>()?,
            pages: [
                (skip > 0).then(|| skip.saturating_sub(FILES_IN_A_PAGE)),
                changes.next().map(|_| skip + FILES_IN_A_PAGE),
            ],
            extent: work.extent(),
            verb: if dry.is_some() { "apply" } else { "undo" },
            is_dry: dry.is_some(),
            can_act: dry.is_none() || !work.is_in_progress(),
            checkpoints: work.checkpoints(),
            notes,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    skip: usize,
}

fn page(visit: &Visit<'_>, at: &Position, done: Option<(Request, Outcome)>) -> Result<Page> {
    let frame = &Frame::new(visit, Tab::Changes)?;
    let listing = Listing::new(visit, frame, at.skip).map_err(|failure| failure.message);
    render(&ChangesPage { frame, listing, done })
}

pub(super) async fn list(run: NamedRun, Query(at): Query<Position>) -> Result<Page> {
    run.visit(Work::Long, move |visit| page(visit, &at, None)).await
}

pub(super) async fn act(
    run: NamedRun,
    Query(at): Query<Position>,
    Form(request): Form<Request>,
) -> Result<Page> {
    run.visit(Work::Long, move |visit| {
        page(visit, &at, Some((request.clone(), request.carry_out(visit)?)))
    })
    .await
}
