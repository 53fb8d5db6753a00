//! The proxy's HTTP connection to the server.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::connection::{BAD_CERTIFICATE, Connection, HANDSHAKE_LIMIT};
use super::dial::{self, Traffic};
use super::forward;
use crate::authority::Authority;
use crate::corporate::Proxy;
use crate::host;
use crate::stream::Stream;

const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";
/// The most that is buffered for one body, and so the longest head.
pub(super) const MAX_BUFFER: usize = 256 << 10;
const STREAM_WINDOW: u32 = 2 << 20;
/// Several streams' worth, so that one slow reader doesn't stall the others.
const CONNECTION_WINDOW: u32 = 16 << 20;

/// The HTTP versions among those that a client offers. None if it offers only other protocols.
pub(super) fn http_protocols(mut offered: Vec<Vec<u8>>) -> Option<Vec<Vec<u8>>> {
    let any_offered = !offered.is_empty();
    offered.retain(|protocol| [HTTP1, HTTP2, b"http/1.0"].contains(&&**protocol));
    (!any_offered || !offered.is_empty()).then_some(offered)
}

/// Whether a handshake failed because one side didn't accept the other's certificate.
pub(super) fn is_about_a_certificate(error: &io::Error) -> bool {
    use AlertDescription::{BadCertificate, CertificateUnknown, UnknownCA};
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(BadCertificate | CertificateUnknown | UnknownCA)
        )
    )
}

pub(super) struct Tls {
    /// As the policy sees it: "" for a bare address.
    name: String,
    server_name: ServerName<'static>,
    config: Arc<ClientConfig>,
    has_failed_check: AtomicBool,
}

impl Tls {
    pub(super) fn new(
        name: String,
        connection: &Connection,
        authority: &Authority,
        protocols: Vec<Vec<u8>>,
    ) -> io::Result<Self> {
        let server_name = match name.is_empty() {
            true => connection.origin.destination.ip().to_canonical().into(),
            false => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
        };
        let config = authority.client(protocols);
        Ok(Self { name, server_name, config, has_failed_check: false.into() })
    }

    async fn connect(&self, connection: &Connection) -> io::Result<TlsStream<Stream>> {
        let stream = dial::connect(connection, &self.name, Traffic::Tls).await?;
        let handshake =
            TlsConnector::from(self.config.clone()).connect(self.server_name.clone(), stream);
        timeout(HANDSHAKE_LIMIT, handshake).await?.inspect_err(|error| {
            if is_about_a_certificate(error) && !self.has_failed_check.swap(true, Ordering::Relaxed)
            {
                connection.record_failure(&self.name, BAD_CERTIFICATE);
            }
        })
    }
}

/// A body: one that is passed on, or one that the proxy wrote.
pub(super) type Outgoing = UnsyncBoxBody<Bytes, io::Error>;

pub(super) fn outgoing(body: Incoming) -> Outgoing {
    body.map_err(io::Error::other).boxed_unsync()
}

pub(super) fn whole(body: impl Into<Bytes>) -> Outgoing {
    Full::new(body.into()).map_err(|never| match never {}).boxed_unsync()
}

enum Sender {
    Http1(http1::SendRequest<Outgoing>),
    Http2(http2::SendRequest<Outgoing>),
}

pub(super) enum Failure {
    /// No request was sent.
    Unreachable(io::Error),
    Broken(hyper::Error),
}

/// Connects again when the server has closed, so the client's connection outlives it.
pub(super) struct Upstream {
    connection: Arc<Connection>,
    tls: Option<Tls>,
    protocol: Option<Vec<u8>>,
    /// With the proxy that it leads to, if it doesn't lead to the server.
    sender: Mutex<Option<(Sender, Option<Proxy>)>>,
}

impl Upstream {
    pub(super) fn plain(connection: Arc<Connection>, http2: bool) -> Self {
        let protocol = http2.then(|| HTTP2.to_vec());
        Self { connection, tls: None, protocol, sender: Mutex::default() }
    }

    /// If the server can't be reached or verified, each request tries again and reports why.
    pub(super) async fn secure(connection: Arc<Connection>, tls: Tls) -> Self {
        let stream = tls.connect(&connection).await.ok();
        let offered = &tls.config.alpn_protocols;
        let protocol = match &stream {
            Some(stream) => stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec),
            None => offered.first().cloned(),
        };
        let mut upstream = Self { connection, tls: Some(tls), protocol, sender: Mutex::default() };
        if let Some(stream) = stream {
            let sender = upstream.handshake(CloseAsEnd(stream)).await;
            upstream.sender = sender.ok().map(|sender| (sender, None)).into();
        }
        upstream
    }

    pub(super) fn config_for_client(&self, authority: &Authority) -> io::Result<ServerConfig> {
        let name = self.tls.as_ref().map(|tls| tls.server_name.to_str()).unwrap_or_default();
        authority.server(&name, self.protocol.as_deref())
    }

    /// The name that the server's certificate is verified for. None without TLS.
    pub(super) fn verified_name(&self) -> Option<&str> {
        self.tls.as_ref().map(|tls| tls.name.as_str())
    }

    pub(super) fn is_http2(&self) -> bool {
        self.protocol.as_deref() == Some(HTTP2)
    }

    pub(super) async fn send(
        &self,
        mut request: Request<Outgoing>,
    ) -> Result<Response<Incoming>, Failure> {
        let (connection, name) = (&*self.connection, site_of(&request));
        let traffic = match self.is_http2() || request.headers().contains_key(header::UPGRADE) {
            true => Traffic::PlainStream,
            false => Traffic::Requests,
        };
        let is_plain = self.tls.is_none() && traffic == Traffic::Requests;
        let proxy = is_plain.then(|| dial::forwarder(connection, &name)).flatten();
        forward::address(&mut request, connection, &name, proxy).map_err(Failure::Unreachable)?;
        let mut may_retry = true;
        loop {
            let mut slot = self.sender.lock().await;
            let sender = match slot.take() {
                Some((sender, leads_to)) if leads_to.as_ref() == proxy => sender.ready().await,
                _ => None,
            };
            let sender = match sender {
                Some(sender) => sender,
                None => self.connect(&name, traffic).await.map_err(Failure::Unreachable)?,
            };
            let result = match &mut slot.insert((sender, proxy.cloned())).0 {
                Sender::Http1(sender) => sender.try_send_request(request).await,
                Sender::Http2(sender) => {
                    let response = sender.try_send_request(request);
                    drop(slot);
                    response.await
                }
            };
            let mut error = match result {
                Ok(response) => {
                    return forward::accept(response, connection, &name, proxy)
                        .map_err(Failure::Unreachable);
                }
                Err(error) => error,
            };
            match error.take_message() {
                Some(unsent) if std::mem::take(&mut may_retry) => request = unsent,
                _ => return Err(Failure::Broken(error.into_error())),
            }
        }
    }

    async fn connect(&self, name: &str, traffic: Traffic) -> io::Result<Sender> {
        let Some(tls) = &self.tls else {
            let stream = dial::connect(&self.connection, name, traffic).await?;
            return self.handshake(CloseAsEnd(stream)).await;
        };
        let stream = tls.connect(&self.connection).await?;
        if (stream.get_ref().1.alpn_protocol() == Some(HTTP2)) != self.is_http2() {
            return Err(io::Error::other("it now speaks another version of HTTP"));
        }
        self.handshake(CloseAsEnd(stream)).await
    }

    async fn handshake(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Sender> {
        let stream = TokioIo::new(stream);
        if self.is_http2() {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_header_list_size(MAX_BUFFER as u32);
            let (sender, driver) = builder.handshake(stream).await.map_err(io::Error::other)?;
            tokio::spawn(driver);
            return Ok(Sender::Http2(sender));
        }
        let mut builder = http1::Builder::new();
        builder
            .preserve_header_case(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_buf_size(MAX_BUFFER);
        let (sender, driver) = builder.handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(driver.with_upgrades());
        Ok(Sender::Http1(sender))
    }
}

/// The name in a request that has been judged, and so has just one.
fn site_of(request: &Request<Outgoing>) -> String {
    let header = request.headers().get(header::HOST).and_then(|value| value.to_str().ok());
    let written = request.uri().host().or_else(|| Some(host::with_port(header?)?.0));
    written.and_then(host::from_url).unwrap_or_default()
}

impl Sender {
    /// None if the server has closed the connection.
    async fn ready(mut self) -> Option<Self> {
        let ready = match &mut self {
            Self::Http1(sender) => sender.ready().await,
            Self::Http2(sender) => sender.ready().await,
        };
        ready.ok().map(|()| self)
    }
}

/// Many servers end a response by closing without TLS's `close_notify`, and clients accept that.
/// HTTP's own framing still shows when a body of known length was cut short.
struct CloseAsEnd<S>(S);

impl<S: AsyncRead + Unpin> AsyncRead for CloseAsEnd<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer).map(|result| match result {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        })
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for CloseAsEnd<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
