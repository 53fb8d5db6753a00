//! The JSON API.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::Event as Message;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use cerco_review::{explain, rule_hits, summarize};
use cerco_supervisor::control::Order;
use cerco_trace::{Run, StoredPolicy};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::app::{App, NamedRun, Seq, Visit, Work};
use crate::failure::{Failure, Result};
use crate::integrity::RunVerification;
use crate::query::{EventQuery, RunQuery, page_size};
use crate::trial::{self, Draft};
use crate::{changes, control, downloads, tail};

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/questions", get(questions))
        .route("/runs", get(runs))
        .route("/runs/{run}", get(summary))
        .route("/runs/{run}/timeline", get(timeline))
        .route("/runs/{run}/files", get(files))
        .route("/runs/{run}/processes", get(processes))
        .route("/runs/{run}/events", get(events))
        .route("/runs/{run}/events/{seq}", get(event))
        .route("/runs/{run}/stream", get(stream))
        .route("/runs/{run}/changes", get(changed).post(restore))
        .route("/runs/{run}/policies", get(policies))
        .route("/runs/{run}/replay", post(replay))
        .route("/runs/{run}/actions", post(act))
        .route("/runs/{run}/downloads/{name}", get(downloads::download))
}

async fn answer<T: Serialize>(
    run: NamedRun,
    read: impl FnOnce(&Visit<'_>) -> Result<T> + Send + 'static,
) -> Result<Response> {
    run.visit(Work::Quick, |visit| Ok(Json(read(visit)?).into_response())).await
}

async fn questions(State(app): State<Arc<App>>) -> Result<Response> {
    app.work(Work::Long, |app| Ok(Json(app.presence.questions(&app.traces)?).into_response())).await
}

async fn runs(State(app): State<Arc<App>>, Query(query): Query<RunQuery>) -> Result<Response> {
    #[derive(Serialize)]
    struct Listed {
        #[serde(flatten)]
        run: Run,
        paused: bool,
        verification: RunVerification,
    }
    app.work(Work::Quick, move |app| {
        let runs = app.runs(&query.filter()?, |trace, run, verification| {
            Ok((control::is_paused(trace, run)?, verification))
        })?;
        let listed = |(run, (paused, verification))| Listed { run, paused, verification };
        let listed = Vec::from_iter(runs.into_iter().map(listed));
        Ok(Json(listed).into_response())
    })
    .await
}

async fn summary(run: NamedRun) -> Result<Response> {
    answer(run, |visit| Ok(summarize(&visit.trace, &visit.run)?)).await
}

async fn timeline(run: NamedRun) -> Result<Response> {
    answer(run, |visit| {
        let timeline = visit.overview()?.timeline;
        let (width, buckets) = (timeline.width().as_millis() as u64, timeline.buckets());
        Ok(json!({ "start": visit.run.started, "bucket_milliseconds": width, "buckets": buckets }))
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FileQuery {
    folder: String,
}

async fn files(run: NamedRun, Query(query): Query<FileQuery>) -> Result<Response> {
    answer(run, move |visit| Ok(visit.overview()?.files.children(&query.folder))).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProcessQuery {
    parent: Option<u64>,
    after: u64,
    limit: String,
}

async fn processes(run: NamedRun, Query(query): Query<ProcessQuery>) -> Result<Response> {
    let limit = page_size(&query.limit)?;
    answer(run, move |it| Ok(it.trace.children(&it.run, query.parent, query.after, limit)?)).await
}

async fn events(run: NamedRun, Query(query): Query<EventQuery>) -> Result<Response> {
    answer(run, move |visit| query.page(&visit.trace, &visit.run)).await
}

async fn event(run: NamedRun, Seq(seq): Seq) -> Result<Response> {
    answer(run, move |visit| Ok(explain(&visit.trace, &visit.run, seq)?)).await
}

async fn stream(
    run: NamedRun,
    Query(query): Query<EventQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    tail::follow(run, &query, &headers, |_, events| {
        let messages =
            events.iter().map(|it| Message::default().id(it.seq.to_string()).json_data(it));
        messages.collect::<Result<_, _>>().map_err(Failure::internal)
    })
    .await
}

async fn changed(run: NamedRun) -> Result<Response> {
    let report = |visit: &Visit<'_>| {
        changes::work(&changes::store()?, visit)?.report(&[]).map_err(Failure::internal)
    };
    run.visit(Work::Long, move |visit| Ok(Json(report(visit)?).into_response())).await
}

async fn restore(run: NamedRun, Json(request): Json<changes::Request>) -> Result<Response> {
    let outcome = run.visit(Work::Long, move |visit| request.carry_out(visit)).await?;
    let status = if outcome.conflicts.is_empty() { StatusCode::OK } else { StatusCode::CONFLICT };
    Ok((status, Json(outcome)).into_response())
}

async fn policies(run: NamedRun) -> Result<Response> {
    answer(run, |visit| {
        let (policies, overview) = (visit.trace.policies(&visit.run)?, visit.overview()?);
        let describe = |policy: &StoredPolicy| {
            let mut value = json!(policy);
            value["rules"] = json!(rule_hits(policy, &overview));
            value
        };
        Ok(policies.iter().map(describe).collect::<Vec<_>>())
    })
    .await
}

async fn replay(run: NamedRun, Json(draft): Json<Draft>) -> Result<Response> {
    run.visit(Work::Long, move |visit| {
        Ok(match draft.compile(&visit.run) {
            Ok(policy) => Json(trial::replay(visit, &policy)?).into_response(),
            Err(why) => {
                let body =
                    json!({ "error": why.message, "hint": why.hint, "location": why.location });
                (StatusCode::UNPROCESSABLE_ENTITY, Json(body)).into_response()
            }
        })
    })
    .await
}

async fn act(run: NamedRun, Json(request): Json<control::Request>) -> Result<Response> {
    let order = request.order()?;
    let field = if let Order::Answer { .. } = order { "outcome" } else { "rule" };
    let text = run.visit(Work::Long, move |visit| control::give(&order, visit)).await?;
    Ok(Json(json!({ field: Some(text).filter(|text| !text.is_empty()) })).into_response())
}
