//! Requests that can't be answered.

use askama::Template;
use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use cerco_trace::{Error, printable};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Template)]
#[template(path = "failure.html")]
pub(crate) struct Failure {
    status: StatusCode,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(crate) fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NoTrace(_) | Error::NoRuns | Error::NoSuchRun(_) | Error::NoSuchRow { .. } => {
                Self::not_found(error)
            }
            Error::AmbiguousRun(_) => Self::bad_request(error),
            _ => Self::internal(error),
        }
    }
}

impl From<cerco_review::Error> for Failure {
    fn from(error: cerco_review::Error) -> Self {
        match error {
            cerco_review::Error::Trace(error) => error.into(),
            _ => Self::internal(error),
        }
    }
}

impl From<askama::Error> for Failure {
    fn from(error: askama::Error) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, self.message).into_response()
    }
}

/// Turns a failure in plain text, ours or axum's, into a page or into the API's JSON.
pub(crate) async fn present(request: Request, next: Next) -> Response {
    let for_api = request.uri().path().starts_with("/api/");
    let response = next.run(request).await;
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if status.as_u16() < 400 || !kind.is_some_and(|it| it.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), 1 << 20).await.unwrap_or_default();
    let lines: Vec<_> = text.split(|&byte| byte == b'\n').map(printable).collect();
    let message = lines.join("\n");
    match for_api {
        true => (status, Json(serde_json::json!({ "error": message }))).into_response(),
        false => (status, Html(Failure { status, message }.to_string())).into_response(),
    }
}
