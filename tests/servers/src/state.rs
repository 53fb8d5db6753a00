//! What the web server keeps between requests.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use hyper::header::HeaderMap;
use tokio::sync::Notify;

/// A request, as the server received it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub http2: bool,
    pub headers: HeaderMap,
}

impl Seen {
    /// "" if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// Gives the status and the body for a request and its body, or leaves it to the usual pages.
pub(crate) type Handler = Box<dyn Fn(&Seen, &str) -> Option<(u16, String)> + Send + Sync>;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) handler: OnceLock<Handler>,
    pub(crate) seen: Mutex<Vec<Seen>>,
    pub(crate) next_event: Notify,
    pub(crate) repositories: OnceLock<PathBuf>,
}
