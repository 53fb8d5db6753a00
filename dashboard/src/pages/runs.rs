//! The list of runs.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};

use super::render::{Page, render};
use crate::app::{App, Work};
use crate::control::is_paused;
use crate::failure::Result;
use crate::integrity::RunVerification;
use crate::query::{LARGEST_PAGE, RunQuery};
use crate::view::{Figure, Links, Markup, Moment, SpendingChart};

#[derive(Template)]
#[template(path = "runs.html")]
struct List<'a> {
    app: &'a App,
    query: &'a RunQuery,
    problem: Option<String>,
    rows: Vec<Row<'a>>,
    spending: Markup,
    /// Whether the list was cut short, and then the address of a longer one if there can be one.
    is_cut: bool,
    longer_url: Option<String>,
}

struct Row<'a> {
    links: Links<'a>,
    paused: bool,
    verification: RunVerification,
}

impl List<'_> {
    fn is_first_visit(&self) -> bool {
        self.rows.is_empty() && self.problem.is_none() && !self.query.narrows()
    }

    fn suggestions(&self) -> [(String, &str); 2] {
        [
            (self.app.command(&["demo"]), "Watch a scripted agent work, misbehave and be stopped."),
            (self.app.command(&["run", "--", "claude"]), "Guard and record your own agent."),
        ]
    }
}

pub(super) async fn list(
    State(app): State<Arc<App>>,
    Query(query): Query<RunQuery>,
) -> Result<Page> {
    app.work(Work::Quick, move |app| {
        let (rows, spending, problem, longer_url) = Default::default();
        let mut list =
            List { app, query: &query, problem, rows, spending, is_cut: false, longer_url };
        let mut filter = match query.filter() {
            Ok(filter) => filter,
            Err(failure) => return render(&List { problem: Some(failure.message), ..list }),
        };
        let limit = filter.limit.unwrap_or(LARGEST_PAGE);
        filter.limit = Some(limit + 1);
        let mut runs = app
            .runs(&filter, |trace, run, verification| Ok((is_paused(trace, run)?, verification)))?;
        list.is_cut = runs.len() > limit;
        list.longer_url = (limit < LARGEST_PAGE)
            .then(|| RunQuery { limit: LARGEST_PAGE.to_string(), ..query.clone() }.encoded());
        runs.truncate(limit);
        let rows = runs.iter().map(|(run, (paused, verification))| Row {
            links: Links::new(run),
            paused: *paused,
            verification: verification.clone(),
        });
        let spending = SpendingChart::draw(runs.iter().map(|(run, _)| run))?;
        render(&List { rows: rows.collect(), spending, ..list })
    })
    .await
}
