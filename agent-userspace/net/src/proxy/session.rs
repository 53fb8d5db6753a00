//! Serves the HTTP requests of one connection.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cerco_core::Builtin;
use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::blank_lines::FewBlankLines;
use super::connection::Connection;
use super::forward::hide_proxy_password;
use super::headers::tokens;
use super::relay::{UNTOUCHED, relay};
use super::request::{self, Rejection};
use super::resets::Resets;
use super::response::{self, Reply};
use super::tokens::TokenRequest;
use super::upstream::{Failure, MAX_BUFFER, Upstream};
use super::websocket::FrameScrubber;
use crate::lock;
use crate::secrets::Scrubber;

/// For a request's head, counted from the end of the last response.
const IDLE_LIMIT: Duration = Duration::from_secs(300);
const DISCARD_LIMIT: Duration = Duration::from_secs(2);
const MAX_STREAMS: u32 = 128;

struct Session {
    connection: Arc<Connection>,
    upstream: Upstream,
    upgrade: Mutex<Option<Upgrade>>,
    /// Cloned for as long as a request, or what it was upgraded to, is in progress.
    exchanges: Arc<()>,
}

/// Both sides' connections, once they have stopped speaking HTTP.
struct Upgrade {
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Option<Scrubber>,
}

/// `as_proxy` if the client takes this for a proxy, and so may want another server next.
pub(super) async fn serve(
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Arc<Connection>,
    upstream: Upstream,
    as_proxy: bool,
) -> io::Result<()> {
    let (upgrade, exchanges) = Default::default();
    let session = Arc::new(Session { connection, upstream, upgrade, exchanges });
    let shared = session.clone();
    let service = service_fn(move |request| shared.clone().serve(request));
    let (reader, writer) = tokio::io::split(client);
    let served = if session.upstream.is_http2() {
        let shared = session.clone();
        let writer = Resets::new(writer, move || shared.record_refusal(Builtin::Unreadable));
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_BUFFER as u32)
            .max_send_buf_size(MAX_BUFFER);
        builder.serve_connection(TokioIo::new(tokio::io::join(reader, writer)), service).await
    } else {
        let reader = FewBlankLines::new(reader, session.connection.clone(), &session.exchanges);
        let (client, mut builder) = (tokio::io::join(reader, writer), http1::Builder::new());
        builder
            .auto_date_header(false)
            .keep_alive(!as_proxy)
            .preserve_header_case(true)
            // Tools such as netcat stop sending before they read the response. TLS clients don't.
            .half_close(session.upstream.verified_name().is_none())
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_LIMIT)
            .max_buf_size(MAX_BUFFER);
        builder.serve_connection(TokioIo::new(client), service).with_upgrades().await
    };
    if served.as_ref().is_err_and(hyper::Error::is_parse) {
        let inspected = session.upstream.verified_name().is_some();
        session.record_refusal(if inspected { Builtin::ProxyOnly } else { Builtin::Unreadable });
    }
    let cause = served.as_ref().err().and_then(|error| error.source()?.downcast_ref());
    if session.upstream.is_http2() && cause.is_some_and(h2::Error::is_library) {
        session.record_refusal(Builtin::Unreadable);
    }
    served.map_err(io::Error::other)?;
    let upgrade = lock(&session.upgrade).take();
    let Some(upgrade) = upgrade else { return Ok(()) };
    let _in_progress = session.exchanges.clone();
    upgrade.relay().await.inspect_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData {
            session.record_refusal(Builtin::Unreadable);
        }
    })
}

impl Session {
    fn record_refusal(&self, builtin: Builtin) {
        let name = self.upstream.verified_name().unwrap_or(&self.connection.origin.host);
        self.connection.record_refusal(name, builtin);
    }

    fn refuse_response(&self, text: &str) -> Reply {
        self.record_refusal(Builtin::Unreadable);
        response::explain(StatusCode::BAD_GATEWAY, text)
    }

    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Reply> {
        // HTTP/1 has one request at a time, so the limit on connections covers it.
        if !self.upstream.is_http2() {
            let in_progress = self.exchanges.clone();
            return Ok(response::holding(self.exchange(request).await?, in_progress));
        }
        let Ok(slot) = self.connection.run.streams.clone().try_acquire_owned() else {
            self.record_refusal(Builtin::Limit);
            let text = "the run has too many requests in progress";
            return Ok(response::explain(StatusCode::SERVICE_UNAVAILABLE, text));
        };
        Ok(response::holding(self.exchange(request).await?, slot))
    }

    /// An error breaks the client's connection or stream, as the server broke the proxy's.
    async fn exchange(self: &Arc<Self>, mut request: Request<Incoming>) -> hyper::Result<Reply> {
        let client = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let scrubber =
            match request::prepare(&self.connection, self.upstream.verified_name(), &mut head) {
                Ok(scrubber) => scrubber,
                Err(rejection) => {
                    if let Rejection::Malformed(_) = rejection {
                        self.record_refusal(Builtin::Unreadable);
                    }
                    if !head.headers.contains_key(header::EXPECT) {
                        discard(body).await;
                    }
                    return Ok(rejection.reply());
                }
            };
        if let Some(asked) = TokenRequest::recognise(&self.connection.run, &self.upstream, &head) {
            // Once the server has it, the answer must be saved even if the client leaves.
            let session = self.clone();
            let answer = async move { asked.answer(&session.upstream, head, body, scrubber).await };
            let lost = |_| response::explain(StatusCode::BAD_GATEWAY, "the run is ending");
            return Ok(tokio::spawn(answer).await.unwrap_or_else(lost));
        }
        let may_upgrade = tokens(&head.headers, header::UPGRADE).next().is_some();
        let request = Request::from_parts(head, Either::Left(body));
        let mut response = match self.upstream.send(request).await {
            Ok(response) => response,
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Unreachable(error)) => {
                let text = format!("can't reach or verify the server: {error}");
                return Ok(response::explain(StatusCode::BAD_GATEWAY, &text));
            }
        };
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(match hide_proxy_password(&response, scrubber) {
                Some(scrubber) => response::scrubbed(response, scrubber).unwrap_or_else(|| {
                    let text = "the server used an encoding in which a secret can't be looked for";
                    self.refuse_response(text)
                }),
                None => response::untouched(response),
            });
        }
        if !may_upgrade {
            return Ok(self.refuse_response("the server switched protocols unasked"));
        }
        let server = hyper::upgrade::on(&mut response);
        let (mut head, body) = response.into_parts();
        scrubber.iter().for_each(|scrubber| response::scrub_head(&mut head, scrubber));
        *lock(&self.upgrade) = Some(Upgrade { client, server, scrubber });
        Ok(response::untouched(Response::from_parts(head, body)))
    }
}

/// Closing on a client that is still sending would lose it the explanation.
async fn discard(mut body: Incoming) {
    let read_all = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = timeout(DISCARD_LIMIT, read_all).await;
}

impl Upgrade {
    async fn relay(self) -> io::Result<()> {
        let client = TokioIo::new(self.client.await.map_err(io::Error::other)?);
        let server = TokioIo::new(self.server.await.map_err(io::Error::other)?);
        match self.scrubber {
            Some(scrubber) => {
                let mut frames = FrameScrubber::new(scrubber);
                relay(client, server, UNTOUCHED, |chunk| frames.apply(chunk)).await
            }
            None => relay(client, server, UNTOUCHED, UNTOUCHED).await,
        }
    }
}
