//! The files that pages load. They are part of the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;

use crate::failure::{Failure, Result};

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../assets/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = &embed![
    "base.css",
    "editor.js",
    "events.js",
    "filters.js",
    "icon.svg",
    "keys.js",
    "live.js",
    "main.js",
    "page.js",
    "pages.css",
    "questions.js",
    "theme.js",
    "tick.js",
    "timeline.js",
    "trees.js",
];

pub(crate) async fn asset(Path(name): Path<String>) -> Result<impl IntoResponse> {
    let found = ASSETS.iter().find(|(known, _)| *known == name);
    let &(_, text) = found.ok_or_else(|| Failure::not_found("there is no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Ok(([(header::CONTENT_TYPE, kind)], text))
}
