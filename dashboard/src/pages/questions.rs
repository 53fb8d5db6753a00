//! The open questions, which every page shows one at a time.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use cerco_supervisor::Asked;

use super::render::{Page, render};
use crate::app::{App, Work};
use crate::failure::Result;

#[derive(Template)]
#[template(path = "questions.html")]
struct List {
    open: Vec<Asked>,
}

pub(super) async fn list(State(app): State<Arc<App>>) -> Result<Page> {
    app.work(Work::Long, |app| render(&List { open: app.presence.questions(&app.traces)? })).await
}
