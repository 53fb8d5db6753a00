//! Answers in the corporate proxy's place, for a client whose own settings name it.
//!
//! The client never reaches that proxy. What it asks for is judged as the kernel and the resolver
//! would have judged it, and then goes the way of any other connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use cerco_core::Builtin;
use hyper::{StatusCode, Uri};
use memchr::memmem;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::client::Client;
use super::connection::{Connection, HANDSHAKE_LIMIT};
use super::upstream::MAX_BUFFER;
use crate::kernel::Origin;
use crate::run::Refusal;
use crate::{dns, host};

const DNS_PORT: u16 = 53;

/// What the client wants, and from where.
pub(super) enum Wish {
    /// It has been told that the tunnel is open.
    Tunnel(Arc<Connection>),
    /// The request is still unread.
    Request(Arc<Connection>),
}

struct Head {
    is_tunnel: bool,
    host: String,
    port: u16,
    length: usize,
}

/// None if the client has been refused.
pub(super) async fn read(client: &mut Client, to_proxy: &Connection) -> io::Result<Option<Wish>> {
    let outcome = match timeout(HANDSHAKE_LIMIT, read_head(client)).await?? {
        Some(head) => judge(to_proxy, &head).await.map(|connection| (head, connection)),
        None => {
            let text = "a program in the run speaks TLS, SOCKS or plain web requests to the proxy \
                        itself; take the proxy out of its settings, since cerco connects for it";
            to_proxy.run.corporate.warn(text);
            Err(refuse(to_proxy, text))
        }
    };
    match outcome {
        Ok((head, connection)) if head.is_tunnel => {
            client.skip(head.length);
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            Ok(Some(Wish::Tunnel(connection)))
        }
        Ok((_, connection)) => Ok(Some(Wish::Request(connection))),
        Err((status, text)) => {
            let reply = format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: text/plain; \
                 charset=utf-8\r\n\r\ncerco: {text}\n"
            );
            client.write_all(reply.as_bytes()).await.map(|()| None)
        }
    }
}

/// None for anything but `CONNECT`, or a request with a whole `http://` URL.
async fn read_head(client: &mut Client) -> io::Result<Option<Head>> {
    let mut searched = 0;
    loop {
        let start = client.peeked();
        if start.first().is_some_and(|first| !first.is_ascii_uppercase()) || searched > MAX_BUFFER {
            return Ok(None);
        }
        let end_of = |blank: &[u8]| Some(memmem::find(&start[searched..], blank)? + blank.len());
        if let Some(end) = end_of(b"\n\r\n").into_iter().chain(end_of(b"\n\n")).min() {
            return Ok(parse(&start[..searched + end]));
        }
        searched = start.len().saturating_sub(2);
        if !client.peek_more().await? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

fn parse(head: &[u8]) -> Option<Head> {
    let mut words = head.split(|&byte| byte == b' ');
    let (is_tunnel, target) = (words.next()? == b"CONNECT", Uri::try_from(words.next()?).ok()?);
    let port = match (is_tunnel, target.scheme_str()) {
        (true, None) => target.port_u16()?,
        (false, Some("http")) => target.port_u16().unwrap_or(80),
        _ => return None,
    };
    let written = target.host()?.trim_matches(['[', ']']);
    let host = written.parse::<IpAddr>().map(|it| it.to_string()).ok();
    Some(Head {
        is_tunnel,
        host: host.or_else(|| host::normalise(written))?,
        port,
        length: head.len(),
    })
}

fn refuse(connection: &Connection, text: &str) -> (StatusCode, String) {
    connection.record_refusal(&connection.origin.host, Builtin::ProxyOnly);
    (StatusCode::FORBIDDEN, text.into())
}

async fn judge(
    to_proxy: &Connection,
    head: &Head,
) -> Result<Arc<Connection>, (StatusCode, String)> {
    let (run, denied) = (&to_proxy.run, |Refusal(text)| (StatusCode::FORBIDDEN, text));
    let addresses = match run.corporate.fixed_addresses(&head.host) {
        Some(addresses) => addresses,
        None => dns::addresses_for(run, &to_proxy.origin, &head.host).await.map_err(denied)?,
    };
    let unknown = || (StatusCode::BAD_GATEWAY, format!("{} has no address", head.host));
    let address = host::reached(*addresses.first().ok_or_else(unknown)?);
    let (destination, names) = (SocketAddr::new(address, head.port), run.names_of(address));
    let name = host::from_url(&head.host).filter(|name| !name.is_empty());
    let host = name.or_else(|| names.last().cloned()).unwrap_or_default();
    let origin = Origin { destination, host, ..to_proxy.origin.clone() };
    let connection = Connection::new(run.clone(), origin).await.asked_for();

    let forbid = names.iter().map(|name| connection.decide(name)).find(|it| it.is_forbidden());
    let pending = forbid.unwrap_or_else(|| connection.decide(&connection.origin.host));
    // Only the kernel can tell whose a loopback port is, and send a lookup to the run's resolver.
    if address.is_loopback() || head.port == DNS_PORT || run.corporate.is_proxy(destination, &names)
    {
        return Err(refuse(&connection, "this address can't be reached by way of a proxy"));
    }
    run.enact(&pending).map_err(denied)?;
    Ok(connection.into())
}
