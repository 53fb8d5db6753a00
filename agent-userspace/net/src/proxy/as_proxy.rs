//! Answers in the corporate proxy's place, for a client whose own settings name it.
//!
//! The client never reaches that proxy. What it asks for is judged as the kernel and the resolver
//! would have judged it, and then goes the way of any other connection.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use cerco_core::Builtin;
use hyper::{StatusCode, Uri};
use memchr::memmem;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::client::Client;
use super::connection::{Connection, HANDSHAKE_LIMIT};
use super::undecided::{self, Refused};
use super::upstream::MAX_BUFFER;
use crate::host;
use crate::kernel::Origin;

const DNS_PORT: u16 = 53;
/// What rules see as the address of a name that may not be looked up yet. It is no stand-in of any.
const NOT_LOOKED_UP: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 19, 0, 0));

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
        Err(refused) => refused.write_to(client).await.map(|()| None),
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

fn refuse(connection: &Connection, text: &str) -> Refused {
    connection.record_refusal(&connection.origin.host, Builtin::ProxyOnly);
    Refused(StatusCode::FORBIDDEN, text.into())
}

async fn judge(to_proxy: &Connection, head: &Head) -> Result<Arc<Connection>, Refused> {
    let (run, host) = (&to_proxy.run, head.host.clone());
    let destination = SocketAddr::new(NOT_LOOKED_UP, head.port);
    let mut origin = Origin { destination, host, once: None, ..to_proxy.origin.clone() };
    let address =
        match run.corporate.fixed_addresses(&head.host).and_then(|all| all.first().copied()) {
            Some(address) => address,
            None => undecided::address_of(run, &mut origin).await?,
        };
    let address = host::reached(address);
    let (destination, names) = (SocketAddr::new(address, head.port), run.names_of(address));
    let name = host::from_url(&head.host).filter(|name| !name.is_empty());
    let host = name.or_else(|| names.last().cloned()).unwrap_or_default();
    let mut origin = Origin { destination, host, ..origin };
    // Only the kernel can tell whose a loopback port is, and send a lookup to the run's resolver.
    if address.is_loopback() || head.port == DNS_PORT || run.corporate.is_proxy(destination, &names)
    {
        let connection = Connection::refused(run.clone(), origin);
        return Err(refuse(&connection, "this address can't be reached by way of a proxy"));
    }
    run.enact(&undecided::decide(run, &mut origin).await)?;
    Ok(Connection::new(run.clone(), origin).await.asked_for().into())
}
