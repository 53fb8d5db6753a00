//! Plain HTTP requests that a corporate proxy forwards, each with cerco's password for it.

use std::io;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, StatusCode};

use super::connection::Connection;
use super::dial;
use crate::corporate::{Proxy, tunnel};
use crate::host;
use crate::secrets::Scrubber;

/// A shorter token would turn up in responses by chance.
const MIN_TOKEN: usize = 10;

/// Marks a response to a request that carried this text.
#[derive(Clone)]
struct Login(String);

/// Readies a request for `proxy`, or without one for the server that the client calls `name`.
pub(super) fn address(
    request: &mut Request<impl Sized>,
    connection: &Connection,
    name: &str,
    proxy: Option<&Proxy>,
) -> io::Result<()> {
    if proxy.is_some() || connection.is_asked_for {
        request.headers_mut().remove(header::PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
    }
    let Some(proxy) = proxy else { return Ok(()) };
    let port = connection.origin.destination.port();
    let server = host::authority(&dial::target(connection, name), port);
    let path = request.uri().path_and_query().map(|path| path.as_str());
    // Anything else, such as the `*` of OPTIONS, would become part of the server's name.
    let path = path.filter(|path| path.starts_with('/')).unwrap_or("/");
    let url = format!("http://{}{path}", server.strip_suffix(":80").unwrap_or(&server));
    *request.uri_mut() = url.parse().map_err(io::Error::other)?;
    if let Some(token) = proxy.token() {
        let login = HeaderValue::try_from(format!("Basic {token}")).map_err(io::Error::other)?;
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, login);
    }
    Ok(())
}

/// Fails if `proxy` wants a login, which the client has no way to give.
pub(super) fn accept(
    mut response: Response<Incoming>,
    connection: &Connection,
    name: &str,
    proxy: Option<&Proxy>,
) -> io::Result<Response<Incoming>> {
    let Some(proxy) = proxy else { return Ok(response) };
    if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        let challenges = response.headers().get_all(header::PROXY_AUTHENTICATE).into_iter();
        let challenges = Vec::from_iter(challenges.flat_map(HeaderValue::to_str).map(String::from));
        let error = tunnel::login_refused(proxy, &challenges);
        return Err(dial::report(connection, name, proxy, &error));
    }
    if let Some(token) = proxy.token() {
        let token = token.trim_end_matches('=');
        let text = if token.len() < MIN_TOKEN { format!("Basic {token}") } else { token.into() };
        response.extensions_mut().insert(Login(text));
    }
    Ok(response)
}

/// Proxies repeat a request's headers, in error pages and in answer to `TRACE`. They don't compress
/// those, so a compressed body is the server's and stays as it is.
pub(super) fn hide_proxy_password(
    response: &Response<Incoming>,
    scrubber: Option<Scrubber>,
) -> Option<Scrubber> {
    match response.extensions().get() {
        Some(Login(text)) if !response.headers().contains_key(header::CONTENT_ENCODING) => {
            Some(Scrubber::also(scrubber, text.as_bytes()))
        }
        _ => scrubber,
    }
}
