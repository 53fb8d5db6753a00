//! Posts to an OTLP/HTTP receiver, retrying as the protocol says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cerco_net::{Proxies, Proxy, Roots, Scheme, Variables};
use cerco_trace::printable;
use jiff::Timestamp;
use prost::Message;
use ureq::http::header::{CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use ureq::http::{Request, Response, Uri};
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Agent, ProxyProtocol};

use super::protobuf::{ExportLogsServiceResponse, Status};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Collector {
    agent: Agent,
    /// What every request has.
    head: Request<()>,
    /// The host and any port, and any proxy, for messages.
    address: String,
    proxy: Option<Proxy>,
}

impl Collector {
    /// A `url` without a path gets `usual_path`.
    pub(super) fn new(url: &str, usual_path: &str, headers: &[(String, String)]) -> Result<Self> {
        let wrong = |what: &str| Error::Export(what.into());
        let example = || wrong("the OTLP address must look like http://localhost:4318");
        let url: Uri = url.parse().map_err(|_| example())?;
        let (scheme, address) = match (url.scheme_str(), url.authority()) {
            (_, Some(address)) if address.as_str().contains('@') => {
                return Err(wrong(
                    "put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the address",
                ));
            }
            (Some(scheme @ ("http" | "https")), Some(address)) => (scheme, address.to_string()),
            _ => return Err(example()),
        };
        let path = url.path_and_query().map(|path| path.as_str()).filter(|path| *path != "/");
        let head = Request::post(format!("{scheme}://{address}{}", path.unwrap_or(usual_path)));
        let mut head =
            head.header(CONTENT_TYPE, "application/x-protobuf").body(()).map_err(|_| example())?;
        for (name, value) in headers {
            let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse()) else {
                return Err(wrong(
                    "a header's name or value has a character that HTTP doesn't allow",
                ));
            };
            head.headers_mut().insert(name, value);
        }
        let (environment, is_https) = (Vec::from_iter(std::env::vars_os()), scheme == "https");
        let proxies = Proxies::read(&environment).map_err(|error| wrong(&format!("{error:#}")))?;
        let port = url.port_u16().unwrap_or(if is_https { 443 } else { 80 });
        let proxy = proxies.for_url(is_https, url.host().unwrap_or_default(), port).cloned();
        let config = Agent::config_builder()
            .user_agent(concat!("cerco/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(proxy.as_ref().map(for_ureq).transpose()?);
        let uses_tls = is_https || proxy.as_ref().is_some_and(|it| it.scheme == Scheme::Https);
        let config = if uses_tls { config.tls_config(tls(&environment)?) } else { config };
        let way = proxy.as_ref().map(|proxy| format!(" through the proxy at {proxy}"));
        let address = address + &way.unwrap_or_default();
        Ok(Self { agent: config.build().into(), head, address, proxy })
    }

    /// Delivers one request, trying for up to `patience`. Returns how many records were rejected.
    pub(super) fn deliver(&self, body: &[u8], patience: Duration) -> Result<u64> {
        let (start, mut backoff) = (Instant::now(), FIRST_WAIT);
        loop {
            let outcome = self.post(body);
            if let Some(refusal) = self.refusal_by_proxy(&outcome) {
                return Err(Error::Export(refusal));
            }
            let (problem, asked) = match outcome {
                Ok(response) if response.status().is_success() => {
                    return Ok(rejected(response.body()));
                }
                Ok(response) => {
                    let said = Status::decode(&response.body()[..]).unwrap_or_default().message;
                    let said = said.map(|text| format!(": {}", excerpt(&text))).unwrap_or_default();
                    let problem = format!("the receiver answered {}{said}", response.status());
                    if !matches!(response.status().as_u16(), 429 | 502 | 503 | 504) {
                        return Err(Error::Export(problem));
                    }
                    (problem, response.headers().get(RETRY_AFTER).and_then(retry_after))
                }
                Err(error) => (format!("can't reach {}: {}", self.address, error.into_io()), None),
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

    /// Trying again wouldn't help, and with a wrong password it could lock the account.
    fn refusal_by_proxy(&self, outcome: &Result<Response<Vec<u8>>, ureq::Error>) -> Option<String> {
        let Proxy { variable, .. } = self.proxy.as_ref()?;
        let login = format!("407; check the user and the password in {variable}");
        let answer = match outcome {
            Ok(response) if response.status() == 407 => login,
            Err(ureq::Error::ConnectProxyFailed(why)) if why.contains("407") => login,
            Err(ureq::Error::ConnectProxyFailed(why)) if why.contains("403") => "403".into(),
            _ => return None,
        };
        Some(format!("can't reach {}: it answered {answer}", self.address))
    }

    fn post(&self, body: &[u8]) -> Result<Response<Vec<u8>>, ureq::Error> {
        let (head, mut answer) = self.agent.run(self.head.clone().map(|()| body))?.into_parts();
        Ok(Response::from_parts(head, answer.read_to_vec()?))
    }
}

fn for_ureq(proxy: &Proxy) -> Result<ureq::Proxy> {
    let unusable =
        |why: &str| Error::Export(format!("can't use the proxy in {}: {why}", proxy.variable));
    let protocol = match proxy.scheme {
        Scheme::Http => ProxyProtocol::Http,
        Scheme::Https => ProxyProtocol::Https,
        Scheme::Socks5 => {
            let why = "export speaks no SOCKS; name an HTTP proxy, or put the receiver in no_proxy";
            return Err(unusable(why));
        }
    };
    let host =
        if proxy.host.contains(':') { format!("[{}]", proxy.host) } else { proxy.host.clone() };
    let mut builder = ureq::Proxy::builder(protocol).host(&host).port(proxy.port);
    if let Some((user, password)) = &proxy.login {
        builder = builder.username(user).password(password);
    }
    builder.build().map_err(|error| unusable(&error.to_string()))
}

/// Trusts what a run's proxy would.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn tls(environment: &Variables) -> Result<TlsConfig> {
    let roots = Roots::read(environment).map_err(|error| Error::Export(format!("{error:#}")))?;
    Ok(TlsConfig::builder()
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build())
}

/// Seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let value = value.to_str().ok()?.trim();
    value.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    })
}

/// How many records a successful response rejects. They must not be sent again.
fn rejected(response: &[u8]) -> u64 {
    let partial = ExportLogsServiceResponse::decode(response).unwrap_or_default().partial_success;
    if !partial.error_message.is_empty() {
        log::warn!("the receiver says: {}", excerpt(&partial.error_message));
    }
    partial.rejected_log_records
}

fn excerpt(text: &[u8]) -> String {
    printable(&text[..text.len().min(300)]).into_owned()
}
