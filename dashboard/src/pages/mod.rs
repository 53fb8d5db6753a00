//! The pages, and the pieces of pages that the script asks for.

mod changes;
mod event;
mod events;
mod policy;
mod questions;
mod render;
mod replay;
mod run;
mod runs;
mod story;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use self::render::Page;
use crate::app::{App, NamedRun, Work};
use crate::failure::Result;
use crate::view::Links;

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(runs::list))
        .route("/questions", get(questions::list))
        .route("/runs/{run}", get(first))
        .route("/runs/{run}/overview", get(run::overview))
        .route("/runs/{run}/story", get(story::tell))
        .route("/runs/{run}/files", get(run::files))
        .route("/runs/{run}/processes", get(run::processes))
        .route("/runs/{run}/actions", post(run::act))
        .route("/runs/{run}/events", get(events::list))
        .route("/runs/{run}/events/{seq}", get(event::explain))
        .route("/runs/{run}/previous", get(events::previous))
        .route("/runs/{run}/tail", get(events::tail))
        .route("/runs/{run}/changes", get(changes::list).post(changes::act))
        .route("/runs/{run}/policy", get(policy::rules))
        .route("/runs/{run}/replay", get(replay::editor).post(replay::replay))
        .route("/runs/{run}/check", post(replay::check))
}

async fn first(named: NamedRun) -> Result<Page> {
    named
        .visit(Work::Quick, |visit| match Links::new(&visit.run).has_story() {
            true => story::page(visit, &story::Position::default()),
            false => run::page(visit),
        })
        .await
}
