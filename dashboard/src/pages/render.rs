//! A template as a response.

use askama::Template;
use axum::response::Html;

use crate::failure::Result;

pub(super) type Page = Html<String>;

pub(super) fn render(template: &impl Template) -> Result<Page> {
    Ok(Html(template.render()?))
}
