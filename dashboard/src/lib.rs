//! The web dashboard over a trace. `docs/dashboard.md` describes its pages and its API.

mod access;
mod api;
mod app;
mod assets;
mod changes;
mod client;
mod control;
mod downloads;
mod failure;
mod integrity;
mod pages;
mod presence;
mod query;
mod tail;
mod trial;
mod view;

use std::io;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use axum::{Router, middleware};
use cerco_trace::Traces;
use tokio::net::TcpListener;

use crate::access::Access;
use crate::app::App;
use crate::failure::Failure;

/// Room for the largest policy.
const LARGEST_BODY: usize = 8 << 20;

/// The web server, bound and ready to serve.
pub struct Dashboard {
    listener: TcpListener,
    access: Arc<Access>,
    app: Arc<App>,
}

impl Dashboard {
    /// The traces need not exist yet.
    pub fn new(listener: TcpListener, traces: Traces) -> io::Result<Self> {
        let access = Arc::new(Access::new(listener.local_addr()?)?);
        Ok(Self { listener, access, app: Arc::new(App::new(traces)) })
    }

    /// The address to open, with the token in it.
    pub fn url(&self) -> String {
        self.access.url()
    }

    /// Answers requests until the listener fails.
    pub async fn serve(self) -> io::Result<()> {
        let router = Router::new()
            .merge(pages::routes())
            .nest("/api/v1", api::routes())
            .fallback(async || Failure::not_found("there is nothing at this address"))
            .layer(middleware::from_fn_with_state(self.access.clone(), access::require_token))
            .route("/assets/{name}", get(assets::asset))
            .layer(DefaultBodyLimit::max(LARGEST_BODY))
            .layer(middleware::from_fn_with_state(self.access, access::require_own_origin))
            .layer(middleware::from_fn(failure::present))
            .layer(middleware::map_response(access::confine))
            .with_state(self.app);
        axum::serve(self.listener, router.into_make_service_with_connect_info::<client::Client>())
            .await
    }
}
