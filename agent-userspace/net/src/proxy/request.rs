//! Judges a request, and leaves it with only one possible meaning.

use cerco_core::Action;
use cerco_core::event::Resource;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, Uri, Version};

use super::connection::Connection;
use super::headers::tokens;
use super::path;
use super::response::{Reply, explain};
use crate::host;
use crate::run::Refusal;
use crate::secrets::Scrubber;

/// Frameworks let these replace a request's method.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

pub(super) enum Rejection {
    Malformed(&'static str),
    Denied(Refusal),
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::Denied(refusal)
    }
}

impl Rejection {
    pub(super) fn reply(&self) -> Reply {
        match self {
            Self::Malformed(text) => explain(StatusCode::BAD_REQUEST, text),
            Self::Denied(Refusal(text)) => explain(StatusCode::FORBIDDEN, text),
        }
    }
}

/// Readies `head` for the server, and returns what must scrub the response.
///
/// `verified` is the name that the server proved over TLS, if there is TLS.
pub(super) fn prepare(
    connection: &Connection,
    verified: Option<&str>,
    head: &mut Parts,
) -> Result<Option<Scrubber>, Rejection> {
    let run = &connection.run;
    let authority = authority(head, connection, verified)?;
    let name = host::from_url(authority.host())
        .ok_or(Rejection::Malformed("the request's host is neither a name nor an address"))?;
    if head.method == Method::CONNECT {
        return Err(Rejection::Malformed("CONNECT tunnels are not passed on"));
    }
    let misdirected = verified.is_some_and(|verified| verified != name);
    if misdirected {
        connection.not_through_proxy(&name)?;
    } else {
        connection.authorize(&name)?;
    }
    let inspected = run.inspects(&name);
    normalise_framing(&mut head.headers, inspected || connection.plain_model_server().is_some())?;
    let scheme = if verified.is_some() { "https" } else { "http" };
    let mut path = head.uri.path().to_owned();
    if inspected {
        head.method = head.method.as_str().to_ascii_uppercase().parse().unwrap_or_default();
        let normal = path::normalise(&path);
        authorize(connection, head, scheme, &name, &normal)?;
        if run.has_http_rules(&name) {
            path = normal;
        }
    }
    head.uri = target(head, scheme, authority, path)
        .ok_or(Rejection::Malformed("the request's path is not valid"))?;
    let to = connection.origin.destination;
    let address = run.secrets.addresses().find(|it| *it == to && verified.is_none());
    let name = address.map_or(name, |address| address.to_string());
    let mut scrubber = run.secrets.scrubber(verified.unwrap_or(&name));
    if let Some(scrubber) = &mut scrubber {
        // An echo can't be found in compressed bytes.
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        if (verified.is_some() && !misdirected) || address.is_some() {
            let only_fetches = matches!(head.method, Method::GET | Method::HEAD)
                && !overrides_method(&head.headers);
            let normal = path::normalise(head.uri.path());
            let readings = [&*normal, &path::lenient(&normal)];
            let fetched = only_fetches.then_some(&readings[..]);
            run.secrets.reveal(&name, fetched, &mut head.headers, scrubber);
        }
    }
    Ok(scrubber)
}

pub(super) fn overrides_method(headers: &HeaderMap) -> bool {
    METHOD_OVERRIDES.iter().any(|name| headers.contains_key(*name))
}

/// The one site that the request is for. HTTP/1 leaves with it in `Host`.
fn authority(
    head: &mut Parts,
    connection: &Connection,
    verified: Option<&str>,
) -> Result<Authority, Rejection> {
    let headers = head.headers.get_all(header::HOST).into_iter().map(HeaderValue::as_bytes);
    let mut given =
        head.uri.authority().map(|uri| uri.as_str().as_bytes()).into_iter().chain(headers);
    let implied = match verified.unwrap_or(&connection.origin.host) {
        "" => connection.origin.destination.to_string(),
        name => name.to_owned(),
    };
    let first = given.next().unwrap_or(implied.as_bytes());
    if given.any(|other| !other.eq_ignore_ascii_case(first)) {
        return Err(Rejection::Malformed("the request names more than one host"));
    }
    let is_plain = |authority: &Authority| {
        let port = authority.as_str().strip_prefix(authority.host());
        port.is_some_and(|port| port.is_empty() || authority.port_u16().is_some())
            && !authority.as_str().contains('@')
    };
    let (Some(authority), Ok(value)) =
        (Authority::try_from(first).ok().filter(is_plain), HeaderValue::from_bytes(first))
    else {
        return Err(Rejection::Malformed("the request's host is not valid"));
    };
    if head.version != Version::HTTP_2 {
        head.headers.insert(header::HOST, value);
    }
    Ok(authority)
}

/// Keeps the server from seeing requests, in a body or after an upgrade, that the proxy did not.
fn normalise_framing(headers: &mut HeaderMap, inspected: bool) -> Result<(), Rejection> {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        if !tokens(headers, header::TRANSFER_ENCODING).eq(["chunked"]) {
            return Err(Rejection::Malformed("only the transfer coding `chunked` is passed on"));
        }
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        headers.remove(header::CONTENT_LENGTH);
    }
    let carries_no_requests = |protocol: String| match inspected {
        true => protocol == "websocket",
        false => !["h2", "http", "tls"].iter().any(|name| protocol.contains(name)),
    };
    if !tokens(headers, header::UPGRADE).all(carries_no_requests) {
        headers.remove(header::UPGRADE);
        headers.remove("http2-settings");
    }
    if !tokens(headers, header::TE).all(|coding| coding == "trailers") {
        headers.remove(header::TE);
    }
    // Any other option tells a front end to drop the header of that name.
    let harmless = |option: &String| match option.as_str() {
        "close" | "keep-alive" => true,
        "upgrade" | "te" => headers.contains_key(option),
        _ => false,
    };
    let (kept, dropped): (Vec<_>, Vec<_>) = tokens(headers, header::CONNECTION).partition(harmless);
    if !dropped.is_empty() {
        headers.remove(header::CONNECTION);
        let value = HeaderValue::try_from(kept.join(", ")).ok().filter(|value| !value.is_empty());
        headers.extend(value.map(|value| (header::CONNECTION, value)));
    }
    Ok(())
}

/// Every way in which a server might read the request must pass.
fn authorize(
    connection: &Connection,
    head: &Parts,
    scheme: &str,
    name: &str,
    path: &str,
) -> Result<(), Rejection> {
    let run = &connection.run;
    let query = path::normalise_escapes(head.uri.query().unwrap_or_default());
    let decide = |method: &str, path: &str| {
        let resource = Resource::Http {
            scheme: scheme.to_owned(),
            host: name.to_owned(),
            port: connection.origin.destination.port(),
            method: method.to_ascii_uppercase(),
            path: path.to_owned(),
            query: query.clone(),
        };
        run.decide(&connection.origin, Action::Http, resource)
    };
    let mut overrides = METHOD_OVERRIDES.iter().flat_map(|name| tokens(&head.headers, *name));
    let (method, replacement) = (head.method.as_str(), overrides.next());
    if overrides.next().is_some() {
        return Err(Rejection::Malformed("the request overrides its method more than once"));
    }
    let lenient = Some(path::lenient(path)).filter(|lenient| lenient != path);
    let paths = || [path].into_iter().chain(lenient.as_deref());
    let methods = [method].into_iter().chain(replacement.as_deref());
    let readings = methods.flat_map(|method| paths().map(move |path| (method, path))).skip(1);
    let mut pending = decide(method, path);
    for other in readings.map(|(method, path)| decide(method, path)) {
        pending = pending.and(other);
    }
    run.enact(&pending)?;
    if pending.decision.gained != 0 {
        connection.authorize(name)?;
    }
    Ok(())
}

fn target(head: &Parts, scheme: &str, authority: Authority, mut path: String) -> Option<Uri> {
    if let Some(query) = head.uri.query() {
        path = format!("{path}?{query}");
    }
    let target = Uri::builder().path_and_query(path);
    match head.version {
        Version::HTTP_2 => target.scheme(scheme).authority(authority).build().ok(),
        _ => target.build().ok(),
    }
}
