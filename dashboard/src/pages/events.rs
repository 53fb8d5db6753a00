//! A run's events: a page of them, and those that follow.

use askama::Template;
use axum::extract::Query;
use axum::http::HeaderMap;
use axum::response::sse::Event as Message;
use axum::response::{Redirect, Response};
use cerco_core::Action;
use cerco_review::places;
use cerco_trace::Event;

use super::render::{Page, render};
use crate::app::{NamedRun, Visit, Work};
use crate::failure::Result;
use crate::query::{Cursor, DENIED, EventQuery, page_size};
use crate::view::{Chart, Figure, Frame, Links, Markup, Moment, Tab};

/// A browser is sent this many of the events that arrive at once, and a link to the rest.
const LIVE_ROWS: usize = 100;

const DECISIONS: [(&str, &str); 3] = [("", "Any"), (DENIED, "Denied"), ("allow", "Allowed")];
const ORDERS: [(&str, &str); 2] = [("", "Oldest first"), ("newest", "Newest first")];
const ACTION_GROUPS: [(&str, &str); 3] = [
    ("", "Any"),
    ("write,create,delete,setAttributes", "Any change"),
    ("connect,connectUnix,listen,http,resolve", "Any network"),
];

#[derive(Template)]
#[template(path = "rows.html")]
struct Rows<'a> {
    links: &'a Links<'a>,
    events: Vec<&'a Event>,
    /// Older events that were left out.
    skipped: &'a [Event],
}

#[derive(Template)]
#[template(path = "events.html")]
struct List<'a> {
    frame: &'a Frame<'a>,
    query: &'a EventQuery,
    chart: Markup,
    found: Found,
    problem: Option<String>,
}

#[derive(Default)]
struct Found {
    rows: Markup,
    is_empty: bool,
    /// Of the first page, and of the one before this.
    back_urls: Option<[String; 2]>,
    next_url: Option<String>,
    /// The percentage of the run that was searched, if time ran out before the page was full.
    searched: Option<u64>,
    tail_url: Option<String>,
}

/// A drop-down list's value, label, and whether it is the chosen one.
type Choice<'a> = (&'a str, &'a str, bool);

/// A value from the URL that isn't among the usual ones is added, so that the form keeps it.
fn choices<'a>(
    usual: impl IntoIterator<Item = (&'a str, &'a str)>,
    chosen: &'a str,
) -> Vec<Choice<'a>> {
    let mut all: Vec<Choice<'a>> =
        usual.into_iter().map(|(value, label)| (value, label, value == chosen)).collect();
    if all.iter().all(|(.., is_chosen)| !is_chosen) {
        all.push((chosen, chosen, true));
    }
    all
}

impl List<'_> {
    fn live_url(&self) -> String {
        EventQuery { order: "newest".into(), ..self.query.at(None) }.encoded()
    }

    /// The same search, in the arguments of commands too, unless it is that already.
    fn commands_url(&self) -> Option<String> {
        let is_plain = !self.query.resource.is_empty() && self.query.action.is_empty();
        is_plain.then(|| EventQuery { action: "exec".into(), ..self.query.at(None) }.encoded())
    }

    fn selects(&self) -> [(&str, &str, Vec<Choice<'_>>); 3] {
        let actions = ACTION_GROUPS.into_iter().chain(Action::ALL.map(|it| (it.name(), it.name())));
        [
            ("decision", "Verdict", choices(DECISIONS, &self.query.decision)),
            ("action", "Action", choices(actions, &self.query.action)),
            ("order", "Order", choices(ORDERS, &self.query.order)),
        ]
    }
}

fn find(
    Visit { trace, run, .. }: &Visit<'_>,
    links: &Links<'_>,
    query: &EventQuery,
) -> Result<Found> {
    let (cursor, page, total) = (query.cursor(run)?, query.page(trace, run)?, run.totals.events);
    let url = |page: &str, cursor| format!("{}/{page}{}", links.base, query.at(cursor).encoded());
    let is_first = query.after.is_empty() && query.before.is_empty();
    let onwards = page.next.map(|seq| match cursor {
        Cursor::After(_) => (Cursor::After(seq), seq),
        Cursor::Before(_) => (Cursor::Before(seq), total.saturating_sub(seq)),
    });
    let is_short = page.events.len() < page_size(&query.limit)?;
    let is_live = is_first && matches!(cursor, Cursor::Before(_)) && links.is_running();
    Ok(Found {
        rows: Markup::of(&Rows { links, events: page.events.iter().collect(), skipped: &[] })?,
        is_empty: page.events.is_empty(),
        back_urls: (!is_first).then(|| [url("events", None), url("previous", Some(cursor))]),
        next_url: onwards.map(|(cursor, _)| url("events", Some(cursor))),
        searched: onwards.filter(|_| is_short).map(|(_, done)| done * 100 / total.max(done).max(1)),
        tail_url: is_live.then(|| url("tail", Some(Cursor::After(total)))),
    })
}

pub(super) async fn list(run: NamedRun, Query(query): Query<EventQuery>) -> Result<Page> {
    run.visit(Work::Quick, move |visit| {
        let (frame, query) = (&Frame::new(visit, Tab::Events)?, &query);
        let chart = Chart::draw(frame, &visit.overview()?, query)?;
        let (found, problem) = match find(visit, &frame.links, query) {
            Ok(found) => (found, None),
            Err(failure) => (Found::default(), Some(failure.message)),
        };
        render(&List { frame, query, chart, found, problem })
    })
    .await
}

/// Finding where that page starts is a search, so it is made only for one who goes there.
pub(super) async fn previous(run: NamedRun, Query(query): Query<EventQuery>) -> Result<Redirect> {
    run.visit(Work::Quick, move |Visit { trace, run, .. }| {
        let page = query.at(query.previous(trace, run)?).encoded();
        Ok(Redirect::to(&format!("{}/events{page}", Links::new(run).base)))
    })
    .await
}

pub(super) async fn tail(
    run: NamedRun,
    Query(query): Query<EventQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    crate::tail::follow(run, &query, &headers, |visit, events| {
        let Some(last) = events.last() else { return Ok(vec![]) };
        let (skipped, shown) = events.split_at(events.len().saturating_sub(LIVE_ROWS));
        let rows =
            Rows { links: &Links::new(&visit.run), events: shown.iter().rev().collect(), skipped };
        Ok(vec![Message::default().id(last.seq.to_string()).data(rows.render()?)])
    })
    .await
}
