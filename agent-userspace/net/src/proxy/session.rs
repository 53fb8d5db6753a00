//! Serves the HTTP requests of one connection.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cerco_core::Builtin;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use super::blank_lines::FewBlankLines;
use super::connection::Connection;
use super::headers::tokens;
use super::model::{self, route::Route};
use super::relay::{UNTOUCHED, relay};
use super::request::{self, Rejection};
use super::resets::Resets;
use super::response::{self, Reply};
use super::server::Server;
use super::tokens::TokenRequest;
use super::upstream::{MAX_BUFFER, Upstream, outgoing};
use super::websocket::FrameScrubber;
use crate::lock;
use crate::secrets::Scrubber;

/// For a request's head, counted from the end of the last response.
const IDLE_LIMIT: Duration = Duration::from_secs(300);
const MAX_STREAMS: u32 = 128;

struct Session {
    server: Arc<Server>,
    upgrade: Mutex<Option<Upgrade>>,
    /// Cloned for as long as a request, or what it was upgraded to, is in progress.
    exchanges: Arc<()>,
}

/// Both sides' connections, once they have stopped speaking HTTP.
struct Upgrade {
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Option<Scrubber>,
    model: Option<Route>,
}

/// `as_proxy` if the client takes this for a proxy, and so may want another server next.
pub(super) async fn serve(
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Arc<Connection>,
    upstream: Upstream,
    as_proxy: bool,
) -> io::Result<()> {
    let (upgrade, exchanges) = Default::default();
    let session =
        Arc::new(Session { server: Server { connection, upstream }.into(), upgrade, exchanges });
    let shared = session.clone();
    let service = service_fn(move |request| shared.clone().serve(request));
    let (reader, writer) = tokio::io::split(client);
    let served = if session.server.upstream.is_http2() {
        let shared = session.clone();
        let writer = Resets::new(writer, move || shared.server.record_refusal(Builtin::Unreadable));
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_BUFFER as u32)
            .max_send_buf_size(MAX_BUFFER);
        builder.serve_connection(TokioIo::new(tokio::io::join(reader, writer)), service).await
    } else {
        let reader =
            FewBlankLines::new(reader, session.server.connection.clone(), &session.exchanges);
        let (client, mut builder) = (tokio::io::join(reader, writer), http1::Builder::new());
        builder
            .auto_date_header(false)
            .keep_alive(!as_proxy)
            .preserve_header_case(true)
            // Tools such as netcat stop sending before they read the response. TLS clients don't.
            .half_close(session.server.upstream.verified_name().is_none())
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_LIMIT)
            .max_buf_size(MAX_BUFFER);
        builder.serve_connection(TokioIo::new(client), service).with_upgrades().await
    };
    if served.as_ref().is_err_and(hyper::Error::is_parse) {
        let inspected = session.server.upstream.verified_name().is_some();
        session.server.record_refusal(if inspected {
            Builtin::ProxyOnly
        } else {
            Builtin::Unreadable
        });
    }
    let cause = served.as_ref().err().and_then(|error| error.source()?.downcast_ref());
    if session.server.upstream.is_http2() && cause.is_some_and(h2::Error::is_library) {
        session.server.record_refusal(Builtin::Unreadable);
    }
    served.map_err(io::Error::other)?;
    let upgrade = lock(&session.upgrade).take();
    let Some(upgrade) = upgrade else { return Ok(()) };
    let _in_progress = session.exchanges.clone();
    upgrade.relay(&session.server.connection).await.inspect_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData {
            session.server.record_refusal(Builtin::Unreadable);
        }
    })
}

impl Session {
    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Reply> {
        // HTTP/1 has one request at a time, so the limit on connections covers it.
        if !self.server.upstream.is_http2() {
            let in_progress = self.exchanges.clone();
            return Ok(response::holding(self.exchange(request).await?, in_progress));
        }
        let Ok(slot) = self.server.connection.run.streams.clone().try_acquire_owned() else {
            self.server.record_refusal(Builtin::Limit);
            let text = "the run has too many requests in progress";
            return Ok(response::explain(StatusCode::SERVICE_UNAVAILABLE, text));
        };
        Ok(response::holding(self.exchange(request).await?, slot))
    }

    async fn exchange(&self, mut request: Request<Incoming>) -> hyper::Result<Reply> {
        let (client, server) = (hyper::upgrade::on(&mut request), &self.server);
        let (connection, verified) = (&server.connection, server.upstream.verified_name());
        let (mut head, body) = request.into_parts();
        let scrubber = match request::prepare(connection, verified, &mut head) {
            Ok(scrubber) => scrubber,
            Err(rejection) => {
                if let Rejection::Malformed(_) = rejection {
                    server.record_refusal(Builtin::Unreadable);
                }
                if !head.headers.contains_key(header::EXPECT) {
                    response::discard(body).await;
                }
                return Ok(rejection.reply());
            }
        };
        if let Some(asked) = TokenRequest::recognise(&connection.run, &server.upstream, &head) {
            // Once the server has it, the answer must be saved even if the client leaves.
            let server = server.clone();
            let answer = async move { asked.answer(&server.upstream, head, body, scrubber).await };
            let lost = |_| response::explain(StatusCode::BAD_GATEWAY, "the run is ending");
            return Ok(tokio::spawn(answer).await.unwrap_or_else(lost));
        }
        let mut model = Route::of(connection, verified, &head);
        if let Some(route) = model.take_if(|route| !route.is_read()) {
            if let Err(why) = model::http::pass_unknown(server, &route).await {
                response::discard(body).await;
                return Ok(model::http::refusal(&why));
            }
        } else if let Some(route) = model.take_if(|route| !route.is_upgrade) {
            return Box::pin(model::http::exchange(server, route, (head, body), scrubber)).await;
        } else if model.is_some() {
            // Otherwise a server that doesn't switch would answer a request that nobody has read.
            if head.method != Method::GET
                || !tokens(&head.headers, header::UPGRADE).eq(["websocket"])
            {
                server.record_refusal(Builtin::Unreadable);
                return Ok(Rejection::Malformed("a model's WebSocket is opened with GET").reply());
            }
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
        let may_upgrade = tokens(&head.headers, header::UPGRADE).next().is_some();
        let mut response =
            match server.upstream.send(Request::from_parts(head, outgoing(body))).await {
                Ok(response)
                    if may_upgrade && response.status() == StatusCode::SWITCHING_PROTOCOLS =>
                {
                    response
                }
                other => return server.reply(other, scrubber),
            };
        let server = hyper::upgrade::on(&mut response);
        let (mut head, body) = response.into_parts();
        scrubber.iter().for_each(|scrubber| response::scrub_head(&mut head, scrubber));
        *lock(&self.upgrade) = Some(Upgrade { client, server, scrubber, model });
        Ok(response::untouched(Response::from_parts(head, body)))
    }
}

impl Upgrade {
    async fn relay(self, connection: &Arc<Connection>) -> io::Result<()> {
        let client = TokioIo::new(self.client.await.map_err(io::Error::other)?);
        let server = TokioIo::new(self.server.await.map_err(io::Error::other)?);
        if let Some(route) = self.model {
            return Box::pin(model::socket::relay(
                [client, server],
                connection.clone(),
                route,
                self.scrubber,
            ))
            .await;
        }
        match self.scrubber {
            Some(scrubber) => {
                let mut frames = FrameScrubber::new(scrubber);
                relay(client, server, UNTOUCHED, |chunk| frames.apply(chunk)).await
            }
            None => relay(client, server, UNTOUCHED, UNTOUCHED).await,
        }
    }
}
