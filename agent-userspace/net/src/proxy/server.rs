//! Sends a connection's requests, and makes their responses fit for the run.

use std::sync::Arc;

use cerco_core::Builtin;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};

use super::connection::Connection;
use super::forward::hide_proxy_password;
use super::response::{self, Reply};
use super::upstream::{Failure, Outgoing, Upstream};
use crate::secrets::Scrubber;

/// The other end of one of the run's connections.
pub(super) struct Server {
    pub(super) connection: Arc<Connection>,
    pub(super) upstream: Upstream,
}

impl Server {
    pub(super) fn record_refusal(&self, builtin: Builtin) {
        let name = self.upstream.verified_name().unwrap_or(&self.connection.origin.host);
        self.connection.record_refusal(name, builtin);
    }

    /// For a request that asks for no other protocol.
    pub(super) async fn send(
        &self,
        request: Request<Outgoing>,
        scrubber: Option<Scrubber>,
    ) -> hyper::Result<Reply> {
        self.reply(self.upstream.send(request).await, scrubber)
    }

    /// An error breaks the client's connection or stream, as the server broke the proxy's.
    pub(super) fn reply(
        &self,
        sent: Result<Response<Incoming>, Failure>,
        scrubber: Option<Scrubber>,
    ) -> hyper::Result<Reply> {
        let refuse = |text| {
            self.record_refusal(Builtin::Unreadable);
            response::explain(StatusCode::BAD_GATEWAY, text)
        };
        Ok(match sent {
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Unreachable(error)) => response::explain(
                StatusCode::BAD_GATEWAY,
                &format!("can't reach or verify the server: {error}"),
            ),
            Ok(response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                refuse("the server switched protocols unasked")
            }
            Ok(response) => match hide_proxy_password(&response, scrubber) {
                Some(scrubber) => response::scrubbed(response, scrubber).unwrap_or_else(|| {
                    refuse("the server used an encoding in which a secret can't be looked for")
                }),
                None => response::untouched(response),
            },
        })
    }
}
