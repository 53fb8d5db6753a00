//! Reaches a connection's server: directly, or through the corporate proxy.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::time::timeout;

use super::connection::{Connection, HANDSHAKE_LIMIT, Link, PROXY_REFUSED};
use crate::corporate::{Proxy, Scheme, tunnel};
use crate::host;
use crate::stream::{self, Stream};

/// What a client sends, which decides how it is carried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    Tls,
    /// Plain HTTP/1, which a proxy takes request by request. Most refuse a tunnel to port 80.
    Requests,
    /// Plain HTTP that only a tunnel can carry: an upgrade, or HTTP/2.
    PlainStream,
    Other,
}

pub(super) fn proxy_for<'a>(
    connection: &'a Connection,
    name: &str,
    traffic: Traffic,
) -> Option<&'a Proxy> {
    let is_plain = matches!(traffic, Traffic::Requests | Traffic::PlainStream);
    let (name, to) = (connection.name_of_server(name), connection.origin.destination);
    connection.run.corporate.proxy_for(&name, to, is_plain)
}

/// The proxy that takes the requests for `name` themselves, if one does.
pub(super) fn forwarder<'a>(connection: &'a Connection, name: &str) -> Option<&'a Proxy> {
    proxy_for(connection, name, Traffic::Requests).filter(|proxy| proxy.scheme != Scheme::Socks5)
}

/// What a proxy is asked for: the server's name, or without one its address.
pub(super) fn target(connection: &Connection, name: &str) -> String {
    let name = Some(connection.name_of_server(name)).filter(|name| !name.is_empty());
    name.unwrap_or_else(|| connection.origin.destination.ip().to_string())
}

/// A stream to the server that the client calls `name`, or for `Requests` to any [`forwarder`].
pub(super) async fn connect(
    connection: &Connection,
    name: &str,
    traffic: Traffic,
) -> io::Result<Stream> {
    link(connection, name, traffic).await.map(|link| link.stream)
}

pub(super) async fn link(
    connection: &Connection,
    name: &str,
    traffic: Traffic,
) -> io::Result<Link> {
    let proxy = proxy_for(connection, name, traffic);
    let is_forwarded = traffic == Traffic::Requests && forwarder(connection, name).is_some();
    let tunnel = proxy.filter(|_| !is_forwarded).map(|_| target(connection, name));
    let fits = |spare: &Link| traffic == Traffic::Other || !is_forwarded && spare.tunnel == tunnel;
    if let Some(spare) = connection.take_spare().filter(fits) {
        return Ok(spare);
    }
    let Some(proxy) = proxy else { return direct(connection).await };
    let through_proxy = async {
        let run = &connection.run;
        let mut stream = run.corporate.connect(proxy, &run.locate(proxy).await?).await?;
        if let Some(host) = &tunnel {
            tunnel::open(&mut stream, proxy, host, connection.origin.destination.port()).await?;
        }
        Ok(stream)
    };
    let error = match timeout(HANDSHAKE_LIMIT, through_proxy).await {
        Ok(Ok(stream)) => return Ok(Link { stream, tunnel }),
        Ok(Err(error)) => error,
        Err(elapsed) => elapsed.into(),
    };
    // Clients such as ssh and psql never use the proxy, so nobody lists their hosts in `no_proxy`.
    if traffic == Traffic::Other
        && !connection.is_to_web_port()
        && let Ok(link) = direct(connection).await
    {
        return Ok(link);
    }
    Err(report(connection, name, proxy, &error))
}

/// Tells the user that `proxy` failed, records a refusal, and gives the same words for the client.
pub(super) fn report(
    connection: &Connection,
    name: &str,
    proxy: &Proxy,
    error: &io::Error,
) -> io::Error {
    let server = host::authority(&target(connection, name), connection.origin.destination.port());
    let text = if error.kind() == ErrorKind::PermissionDenied {
        connection.record_failure(&connection.name_of_server(name), PROXY_REFUSED);
        format!("the proxy at {proxy} refused {server}: {error}")
    } else {
        format!("can't reach {server} through the proxy at {proxy}: {error}")
    };
    connection.run.corporate.warn(&text);
    io::Error::new(error.kind(), text)
}

async fn direct(connection: &Connection) -> io::Result<Link> {
    let to = real_destination(connection).await?;
    let connect = async |to| timeout(HANDSHAKE_LIMIT, stream::connect(to)).await?;
    let stream = match connect(to).await {
        Err(_) if let Some(other) = other_localhost(connection) => connect(other).await,
        first => first,
    };
    Ok(Link { stream: stream?, tunnel: None })
}

/// A client that was refused would try the other address of `localhost`, but the proxy refuses none.
fn other_localhost(connection: &Connection) -> Option<SocketAddr> {
    const NAME: &str = "localhost";
    let (run, to) = (&connection.run, connection.origin.destination);
    let other: IpAddr =
        if to.is_ipv4() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    let has_name = |address| run.names_of(address).iter().any(|name| name == NAME);
    let other = SocketAddr::new(other, to.port());
    if !has_name(to.ip()) || !has_name(other.ip()) || run.kernel.is_dashboard(other) {
        return None;
    }
    let pending = connection.decide_at(NAME, other);
    (pending.allowed() && run.enact(&pending).is_ok()).then_some(other)
}

async fn real_destination(connection: &Connection) -> io::Result<SocketAddr> {
    let (run, to, name) = (&connection.run, connection.origin.destination, &connection.origin.host);
    if !run.corporate.is_stand_in(to.ip()) {
        return Ok(to);
    }
    // The proxy's own name always has a stand-in, and its machine may have other servers.
    if let Some(proxy) = run.corporate.proxies.all().find(|proxy| proxy.host == *name)
        && let Some(&address) = run.locate(proxy).await?.first()
    {
        let real = SocketAddr::new(address, to.port());
        let refused = |_| io::Error::from(ErrorKind::PermissionDenied);
        return run.enact(&connection.decide_at(name, real)).map(|()| real).map_err(refused);
    }
    Err(io::Error::other(format!("{name} has no address that can be reached without the proxy")))
}
