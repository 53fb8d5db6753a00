//! Who may ask, and what a browser may do with the answer.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::client::Client;
use crate::failure::{Failure, Result};

const CONFINEMENT: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub(crate) struct Access {
    address: SocketAddr,
    token: String,
}

impl Access {
    pub(crate) fn new(address: SocketAddr) -> io::Result<Self> {
        let mut random = [0_u8; 16];
        // The kernel never cuts a request this small short.
        getrandom(&mut random, GetRandomFlags::empty())?;
        Ok(Self { address, token: format!("{:032x}", u128::from_ne_bytes(random)) })
    }

    pub(crate) fn url(&self) -> String {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("http://{}/?token={}", SocketAddr::new(ip, self.address.port()), self.token)
    }

    /// Cookies ignore ports, so each server names its own.
    fn cookie_prefix(&self) -> String {
        format!("cerco-{}=", self.address.port())
    }

    /// Another local server is sent the cookie too, so it must be of no use to another account.
    fn cookie_for(&self, client: &Client) -> String {
        let key = blake3::derive_key("cerco dashboard cookie", self.token.as_bytes());
        blake3::keyed_hash(&key, client.0.as_bytes()).to_string()
    }

    fn is_token(&self, offered: &str) -> bool {
        is_same(offered, &self.token)
    }

    /// Any name but `localhost` could be someone else's, pointed at this machine. The port is
    /// free, as a tunnel may change it.
    fn is_own_host(&self, host: &str) -> bool {
        let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else {
            return false;
        };
        let own = self.address.ip();
        match authority.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.is_loopback() || ip == own || own.is_unspecified(),
            Err(_) => authority.host().eq_ignore_ascii_case("localhost"),
        }
    }
}

/// Takes the same time wherever the first difference is.
fn is_same(offered: &str, secret: &str) -> bool {
    blake3::hash(offered.as_bytes()) == blake3::hash(secret.as_bytes())
}

/// A header's value. One that isn't text is empty, which matches nothing.
fn text<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

pub(crate) async fn require_own_origin(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let refuse = |why: &str| Err(Failure::new(StatusCode::FORBIDDEN, why));
    let Some(host) = text(&request, "host").filter(|host| access.is_own_host(host)) else {
        return refuse("the dashboard answers only to localhost and to its own address");
    };
    let foreign_origin =
        text(&request, "origin").is_some_and(|origin| origin.strip_prefix("http://") != Some(host));
    // A page on another local port, which an agent may have written, is sent the cookie too.
    let foreign_page = match text(&request, "sec-fetch-site") {
        Some("same-site") => true,
        Some("cross-site") => text(&request, "sec-fetch-dest") != Some("document"),
        _ => false,
    };
    if foreign_origin || foreign_page {
        return refuse("the dashboard takes no requests from other pages");
    }
    Ok(next.run(request).await)
}

pub(crate) async fn require_token(
    State(access): State<Arc<Access>>,
    ConnectInfo(client): ConnectInfo<Client>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (is_safe, prefix) = (request.method().is_safe(), access.cookie_prefix());
    let own_cookie = access.cookie_for(&client);
    let in_url = request.uri().query().and_then(|query| query.strip_prefix("token="));
    if request.method() == Method::GET && in_url.is_some_and(|token| access.is_token(token)) {
        let cookie = format!("{prefix}{own_cookie}; HttpOnly; SameSite=Strict; Path=/");
        return Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response());
    }
    let bearer = text(&request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
    let cookies = request.headers().get(header::COOKIE);
    let by_cookie = String::from_utf8_lossy(cookies.map_or(&[][..], HeaderValue::as_bytes))
        .split(';')
        .any(|pair| pair.trim().strip_prefix(&prefix).is_some_and(|it| is_same(it, &own_cookie)));
    if bearer.is_some_and(|token| access.is_token(token))
        || (by_cookie && (is_safe || text(&request, "origin").is_some()))
    {
        return Ok(next.run(request).await);
    }
    let why = "this needs the token: open the address that `cerco serve` printed";
    Err(Failure::new(StatusCode::UNAUTHORIZED, why))
}

pub(crate) async fn confine(mut response: Response) -> Response {
    for (name, value) in CONFINEMENT {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hosts_that_nobody_else_can_own_are_accepted() {
        let access = |address: &str| Access::new(address.parse().unwrap()).unwrap();
        let local = access("127.0.0.1:7070");
        for host in ["127.0.0.1:7070", "localhost:8000", "LOCALHOST", "[::1]:7070"] {
            assert!(local.is_own_host(host), "{host}");
        }
        for host in ["", "a.test", "localhost.a.test", "a.test@localhost", "192.0.2.1:7070"] {
            assert!(!local.is_own_host(host), "{host}");
        }
        let everywhere = access("0.0.0.0:7070");
        assert!(everywhere.is_own_host("192.0.2.1:7070") && !everywhere.is_own_host("a.test"));
        assert!(!local.is_token(&everywhere.token) && !local.is_token(&local.token[..31]));
    }
}
