//! Posts to an OTLP/HTTP receiver, retrying as the protocol says.

use std::error::Error as AnyError;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cerco_trace::printable;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_TYPE, HOST, HeaderName, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{HeaderMap, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use super::protobuf::field;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: usize = 4 << 20;

type Attempt<T> = Result<T, Box<dyn AnyError + Send + Sync>>;

pub(super) struct Collector {
    runtime: Runtime,
    endpoint: Endpoint,
    connection: Option<SendRequest<Full<Bytes>>>,
}

struct Endpoint {
    host: String,
    port: u16,
    path: String,
    headers: HeaderMap,
    tls: Option<TlsConnector>,
}

impl Collector {
    /// A `url` without a path gets `/v1/logs`.
    pub(super) fn new(url: &str, headers: &[(String, String)]) -> Result<Self> {
        let example =
            || Error::Export("the OTLP address must look like http://localhost:4318".into());
        let url: Uri = url.parse().map_err(|_| example())?;
        let (authority, secure) = match (url.authority(), url.scheme_str()) {
            (Some(authority), _) if authority.as_str().contains('@') => {
                return Err(Error::Export(
                    "put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the address".into(),
                ));
            }
            (Some(authority), Some(scheme @ ("http" | "https"))) => (authority, scheme == "https"),
            _ => return Err(example()),
        };
        let mut all = HeaderMap::new();
        all.insert(HOST, authority.as_str().parse().map_err(|_| example())?);
        all.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        all.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("cerco/", env!("CARGO_PKG_VERSION"))),
        );
        for (name, value) in headers {
            let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse()) else {
                return Err(Error::Export(
                    "a header's name or value has a character that HTTP doesn't allow".into(),
                ));
            };
            all.insert(name, value);
        }
        let path = url.path_and_query().map(|path| path.as_str()).filter(|path| *path != "/");
        let endpoint = Endpoint {
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority.port_u16().unwrap_or(if secure { 443 } else { 80 }),
            path: path.unwrap_or("/v1/logs").to_owned(),
            headers: all,
            tls: secure.then(connector).transpose()?,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, endpoint, connection: None })
    }

    /// Delivers one request, trying for up to `patience`. Returns how many records were rejected.
    pub(super) fn deliver(&mut self, body: Vec<u8>, patience: Duration) -> Result<u64> {
        let (body, start, mut backoff) = (Bytes::from(body), Instant::now(), FIRST_WAIT);
        loop {
            let (problem, asked) = match self.attempt(body.clone()) {
                Ok(response) if response.status().is_success() => {
                    return Ok(rejected(response.body()));
                }
                Ok(response) => {
                    // A failure's body is a `google.rpc.Status`, whose second field is a message.
                    let said =
                        field(response.body(), 2).map(|(_, text)| format!(": {}", excerpt(text)));
                    let problem = format!(
                        "the receiver answered {}{}",
                        response.status(),
                        said.unwrap_or_default()
                    );
                    if !matches!(response.status().as_u16(), 429 | 502 | 503 | 504) {
                        return Err(Error::Export(problem));
                    }
                    (problem, response.headers().get(RETRY_AFTER).and_then(retry_after))
                }
                Err(error) => (
                    format!("can't reach {}:{}: {error}", self.endpoint.host, self.endpoint.port),
                    None,
                ),
            };
            let wait = asked.unwrap_or_default().max(backoff.mul_f64(0.5 + fastrand::f64()));
            if start.elapsed().saturating_add(wait) > patience {
                return Err(Error::Export(format!("gave up: {problem}")));
            }
            log::warn!("{problem}; trying again in {wait:.1?}");
            std::thread::sleep(wait);
            backoff = (backoff * 2).min(LONGEST_WAIT);
        }
    }

    fn attempt(&mut self, body: Bytes) -> Attempt<Response<Bytes>> {
        let (endpoint, kept) = (&self.endpoint, self.connection.take());
        let exchange = async {
            // Gives a kept connection the chance to notice that it was closed.
            tokio::task::yield_now().await;
            let mut connection = match kept.filter(|kept| !kept.is_closed()) {
                Some(kept) => kept,
                None => endpoint.connect().await?,
            };
            let mut request = Request::post(&endpoint.path).body(Full::new(body))?;
            *request.headers_mut() = endpoint.headers.clone();
            connection.ready().await?;
            let (head, body) = connection.send_request(request).await?.into_parts();
            let body = Limited::new(body, LONGEST_ANSWER).collect().await?.to_bytes();
            Attempt::Ok((connection, Response::from_parts(head, body)))
        };
        let (connection, response) =
            self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, exchange).await })??;
        self.connection = Some(connection);
        Ok(response)
    }
}

impl Endpoint {
    async fn connect(&self) -> Attempt<SendRequest<Full<Bytes>>> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => handshake(tls.connect(self.host.clone().try_into()?, stream).await?).await,
            None => handshake(stream).await,
        }
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Attempt<SendRequest<Full<Bytes>>> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Trusts the system's roots, or those in `SSL_CERT_FILE`.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn connector() -> Result<TlsConnector> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Export(error.to_string()))?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

/// Seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let value = value.to_str().ok()?.trim();
    value.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    })
}

/// Reads the `partial_success` of a response. Rejected records must not be sent again.
fn rejected(response: &[u8]) -> u64 {
    let Some((_, partial)) = field(response, 1) else { return 0 };
    if let Some((_, warning)) = field(partial, 2) {
        log::warn!("the receiver says: {}", excerpt(warning));
    }
    field(partial, 1).map_or(0, |(count, _)| count)
}

fn excerpt(text: &[u8]) -> String {
    printable(&text[..text.len().min(300)]).into_owned()
}
