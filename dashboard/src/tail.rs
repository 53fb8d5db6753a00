//! A run's events as server-sent events.
//!
//! The trace is read only when the client is ready for more, and is closed in between, so a slow
//! client costs a recorder nothing.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::sse::{Event as Message, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use cerco_trace::{Event, Filter, Status};
use futures_util::{StreamExt, stream};

use crate::app::{NamedRun, Visit, Work};
use crate::failure::{Failure, Result};
use crate::query::{EventQuery, LARGEST_PAGE, SEARCH_TIME};

const INTERVAL: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_secs(1);

/// Makes messages of some events, each with the seq to resume after as its id.
pub(crate) type Render = fn(&Visit<'_>, &[Event]) -> Result<Vec<Message>>;

#[derive(Clone, Copy)]
struct Position {
    after: u64,
    caught_up: bool,
}

pub(crate) async fn follow(
    run: NamedRun,
    query: &EventQuery,
    headers: &HeaderMap,
    render: Render,
) -> Result<Response> {
    let after = match headers.get("last-event-id") {
        Some(id) => id.to_str().ok().and_then(|id| id.parse().ok()),
        None if query.after.is_empty() => Some(0),
        None => query.after.parse().ok(),
    };
    let after = after.ok_or_else(|| Failure::bad_request("a stream resumes after a seq"))?;
    let (query, run) = (query.clone(), run.pinned().await?);
    let filter = run.clone().visit(Work::Quick, move |visit| query.filter(&visit.run)).await?;
    let step = move |position: Option<Position>| {
        let (run, filter) = (run.clone(), filter.clone());
        async move {
            let Position { after, caught_up } = position?;
            if caught_up {
                tokio::time::sleep(INTERVAL).await;
            }
            let read = run.visit(Work::Quick, move |visit| next(visit, &filter, after, render));
            // The client connects again after a failure, and goes on from its last id.
            Some(read.await.unwrap_or_else(|failure| {
                let why = serde_json::json!({ "error": failure.message }).to_string();
                (vec![Message::default().event("failure").data(why)], None)
            }))
        }
    };
    let batches = stream::unfold(Some(Position { after, caught_up: false }), step);
    let messages = stream::iter([Message::default().retry(RECONNECT)])
        .chain(batches.flat_map(stream::iter))
        .map(Ok::<_, Infallible>);
    Ok(Sse::new(messages).keep_alive(KeepAlive::default()).into_response())
}

/// The messages for what follows `after`, and where to go on unless the run is over.
fn next(
    visit: &Visit<'_>,
    filter: &Filter,
    after: u64,
    render: Render,
) -> Result<(Vec<Message>, Option<Position>)> {
    // The run was read first, so all that it counts is there to be found.
    let Visit { trace, run, .. } = visit;
    let page = trace.events(run, filter).after(after).page(LARGEST_PAGE, SEARCH_TIME)?;
    let mut messages = render(visit, &page.events)?;
    if page.next.is_none() && run.status != Status::Running {
        messages.push(Message::default().event("end").data(run.status.name()));
        return Ok((messages, None));
    }
    let seen = page.events.last().map_or(after, |event| event.seq).max(run.totals.events);
    Ok((
        messages,
        Some(Position { after: page.next.unwrap_or(seen), caught_up: page.next.is_none() }),
    ))
}
