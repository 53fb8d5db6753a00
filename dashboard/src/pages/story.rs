//! A run's prompts, the tool calls that answered them, and each call's diff.

use std::collections::{BTreeSet, HashMap};

use askama::Template;
use axum::extract::Query;
use cerco_review::story::{Done, Story};
use cerco_review::{Finding, words};
use serde::Deserialize;

use super::render::{Page, render};
use crate::app::{NamedRun, Visit, Work};
use crate::changes;
use crate::failure::{Failure, Result};
use crate::view::{Diff, Figure, Frame, Moment, Tab, shorten};

/// Calls, and prompts that have none.
const IN_A_PAGE: usize = 100;
const MOST_FILES: usize = 10;
const MOST_LINES: usize = 200;
/// A diff with no more lines than this starts open.
const SHORT: usize = 30;
/// How many of a run's changes are looked through for those of a page.
const MOST_CHANGES: usize = 20_000;

#[derive(Template)]
#[template(path = "story.html")]
struct StoryPage<'a> {
    frame: &'a Frame<'a>,
    findings: Vec<Finding>,
    /// Only what is on this page.
    story: Story,
    diffs: HashMap<u64, Vec<File>>,
    /// Where the page before starts, and the next.
    pages: [Option<usize>; 2],
}

struct File {
    name: String,
    status: &'static str,
    brief: String,
    diff: Diff,
}

/// With neither, the page is the last.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    from: Option<usize>,
    call: Option<u64>,
}

impl StoryPage<'_> {
    fn files(&self, call: &Done) -> Option<&Vec<File>> {
        self.diffs.get(&call.number)
    }

    fn took(&self, call: &Done) -> String {
        let took = call.ended.and_then(|ended| ended.duration_since(call.time).try_into().ok());
        took.map(words::duration).unwrap_or_default()
    }
}

/// Cuts `story` down to one page, and gives where its neighbours start.
fn keep_page(story: &mut Story, at: &Position) -> [Option<usize>; 2] {
    let rows = story.chapters.iter().flat_map(|chapter| {
        chapter
            .calls
            .iter()
            .map(|call| Some(call.number))
            .chain(chapter.calls.is_empty().then_some(None))
    });
    let rows = Vec::from_iter(rows);
    let wanted = rows.iter().position(|row| row.is_some() && *row == at.call);
    let last = rows.len().saturating_sub(IN_A_PAGE);
    let from =
        wanted.map(|row| row.saturating_sub(IN_A_PAGE / 2)).or(at.from).unwrap_or(last).min(last);
    let (page, mut rows) = (from..from + IN_A_PAGE, 0..);
    let mut is_shown = || rows.next().is_some_and(|row| page.contains(&row));
    story.chapters.retain_mut(|chapter| {
        if chapter.calls.is_empty() {
            return is_shown();
        }
        chapter.calls.retain(|_| is_shown());
        !chapter.calls.is_empty()
    });
    [(from > 0).then(|| from.saturating_sub(IN_A_PAGE)), (from < last).then_some(page.end)]
}

/// What each of the story's calls changed between the checkpoints around it.
fn diffs(visit: &Visit<'_>, story: &Story) -> Result<HashMap<u64, Vec<File>>> {
    let calls = story.chapters.iter().flat_map(|chapter| &chapter.calls);
    let changing =
        calls.filter(|call| call.effects.as_ref().is_none_or(|it| !it.changes.is_empty()));
    let (wanted, mut diffs) =
        (BTreeSet::from_iter(changing.map(|call| call.number)), HashMap::<_, Vec<_>>::new());
    if wanted.is_empty() {
        return Ok(diffs);
    }
    let store = changes::store()?;
    let work = changes::work(&store, visit)?;
    for change in
        work.steps().filter(|it| !it.is_in_repository && !it.is_folder()).take(MOST_CHANGES)
    {
        let call =
            change.event.map(|seq| visit.trace.call_of(&visit.run, seq)).transpose()?.flatten();
        let Some(call) = call.filter(|call| wanted.contains(call)) else { continue };
        let files = diffs.entry(call).or_default();
        if files.len() < MOST_FILES {
            let (name, body) =
                (shorten(&work.show(change.path)), work.body(&change).map_err(Failure::internal)?);
            let (status, brief) = (change.status(), change.in_brief(&body));
            files.push(File { name, status, brief, diff: Diff::new(&body, MOST_LINES) });
        }
    }
    Ok(diffs)
}

pub(super) fn page(visit: &Visit<'_>, at: &Position) -> Result<Page> {
    let (frame, overview) = (&Frame::new(visit, Tab::Story)?, visit.overview()?);
    let mut story = Story::read(&visit.trace, &visit.run, overview.effects)?.unwrap_or_default();
    let pages = keep_page(&mut story, at);
    // Without snapshots, the files are only named.
    let diffs = diffs(visit, &story).unwrap_or_default();
    render(&StoryPage { frame, findings: overview.findings, story, diffs, pages })
}

pub(super) async fn tell(run: NamedRun, Query(at): Query<Position>) -> Result<Page> {
    run.visit(Work::Quick, move |visit| page(visit, &at)).await
}
