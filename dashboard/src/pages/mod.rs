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

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::app::App;

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(runs::list))
        .route("/questions", get(questions::list))
        .route("/runs/{run}", get(run::overview))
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
