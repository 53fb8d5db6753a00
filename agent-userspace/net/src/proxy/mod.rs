//! The run's transparent proxy. It connects only to where the client was going.
//!
//! What it does with a connection depends on how the client opens it:
//!
//! | Opening | Inspected name | Other name |
//! |---|---|---|
//! | TLS | terminated, and served as HTTP | judged, and relayed untouched |
//! | HTTP | each request judged as `http` | each request's `Host` judged |
//! | other | refused | relayed |
//!
//! A request to a model's server is also read, in [`model`].
//!
//! TLS to a server that also has a host with `http` rules is terminated under any name.

mod as_proxy;
mod blank_lines;
mod client;
mod connection;
mod dial;
mod forward;
mod headers;
mod model;
mod opening;
mod path;
mod relay;
mod request;
mod resets;
mod response;
mod server;
mod session;
mod tokens;
mod undecided;
mod upstream;
mod websocket;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::run::Run;
use crate::{Origin, listen};
use as_proxy::Wish;
use client::Client;
use connection::{BAD_CERTIFICATE, Connection, HANDSHAKE_LIMIT};
use dial::Traffic;
use opening::{Hello, Opening};
pub use path::normalise_target;
use relay::{UNTOUCHED, relay};
use undecided::ACCESS_DENIED;
use upstream::{Tls, Upstream};

/// For each address family.
const MAX_CONNECTIONS: usize = 1024;
/// How long a client has to speak first, before a tunnel is opened in case its server does.
const FIRST_WORD_WAIT: Duration = Duration::from_millis(250);
const FIRST_WORD_WAIT_ON_WEB: Duration = Duration::from_secs(8);

pub(crate) async fn serve(run: Arc<Run>, listener: TcpListener) {
    listen::serve(run, listener, Semaphore::new(MAX_CONNECTIONS).into(), handle).await;
}

async fn handle(run: Arc<Run>, stream: TcpStream, origin: Origin) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // The run may end while the connection is being set up.
    let sender = run.blind_senders.clone();
    let connection = if origin.is_decided && !run.asking.is_stand_in(origin.destination.ip()) {
        Connection::new(run.clone(), origin).await
    } else {
        match Box::pin(undecided::admit(&run, origin.clone())).await {
            Ok(connection) => connection,
            Err(refused) => {
                let connection = Connection::refused(run, origin);
                return refused.tell(Client::new(stream, connection.into())).await;
            }
        }
    };
    let connection = Arc::new(connection);
    let mut client = Client::new(stream, connection.clone());
    drop(sender);
    let to = connection.origin.destination;
    if !run.corporate.is_proxy(to, &run.names_of(to.ip())) {
        return carry(client, connection).await;
    }
    match Box::pin(as_proxy::read(&mut client, &connection)).await? {
        Some(Wish::Tunnel(connection)) => {
            client.hand_to(connection.clone());
            carry(client, connection).await
        }
        Some(Wish::Request(connection)) => {
            client.hand_to(connection.clone());
            client.expect_it_to_wait();
            let upstream = Upstream::plain(connection.clone(), false);
            Box::pin(session::serve(client, connection, upstream, true)).await
        }
        None => Ok(()),
    }
}

async fn carry(mut client: Client, connection: Arc<Connection>) -> io::Result<()> {
    let host = &connection.origin.host;
    let has_proxy = |traffic| dial::proxy_for(&connection, host, traffic).is_some();
    let has_proxy = has_proxy(Traffic::Other) || has_proxy(Traffic::Requests);
    if connection.is_only_carried() && !has_proxy {
        return pass(client, &connection, host, Traffic::Other, UNTOUCHED).await;
    }
    // A server that speaks first needs its connection before the client says anything. But what a
    // proxy must be asked for depends on what the client says.
    let wait = if connection.is_to_web_port() { FIRST_WORD_WAIT_ON_WEB } else { FIRST_WORD_WAIT };
    let mut server = None;
    if connection.relays_other_protocols() && !(has_proxy && client.speaks_within(wait).await) {
        let link = dial::link(&connection, host, Traffic::Other).await;
        server = Some(link.inspect_err(|_| client.reset_on_close())?);
    }
    let opening = opening::read(&mut client, server.as_mut().map(|it| &mut it.stream)).await?;
    connection.keep_for_next_connect(server);
    match opening {
        Opening::Tls(hello) => {
            client.expect_it_to_wait();
            Box::pin(handle_tls(client, &connection, hello)).await
        }
        Opening::Http { http2 } => {
            client.expect_it_to_wait();
            let upstream = Upstream::plain(connection.clone(), http2);
            Box::pin(session::serve(client, connection, upstream, false)).await
        }
        Opening::Other if connection.authorize_other_protocol().is_err() => {
            client.reset_on_close();
            Ok(())
        }
        Opening::Other if connection.is_only_carried() => {
            pass(client, &connection, host, Traffic::Other, UNTOUCHED).await
        }
        Opening::Other => {
            let check = opening::check_first_line(&connection);
            pass(client, &connection, host, Traffic::Other, check).await
        }
    }
}

/// Relays the connection to the server that the client calls `name`.
async fn pass(
    mut client: Client,
    connection: &Connection,
    name: &str,
    traffic: Traffic,
    outward: impl FnMut(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    match dial::connect(connection, name, traffic).await {
        Ok(server) => relay(client, server, outward, UNTOUCHED).await,
        Err(error)
            if traffic == Traffic::Tls && error.kind() == io::ErrorKind::PermissionDenied =>
        {
            client.write_all(&ACCESS_DENIED).await
        }
        Err(error) => {
            client.reset_on_close();
            Err(error)
        }
    }
}

async fn handle_tls(
    mut client: Client,
    connection: &Arc<Connection>,
    hello: Hello,
) -> io::Result<()> {
    let run = &connection.run;
    let name = hello.name.unwrap_or_else(|| connection.name_for_nameless_tls());
    if connection.authorize(&name).is_err() {
        return client.write_all(&ACCESS_DENIED).await;
    }
    let is_inspected = run.inspects(&name);
    let authority = run.authority.as_ref().filter(|it| is_inspected || it.covers(Some(&name)));
    // A `Host` inside could lead to the host with rules. But where the bare address is permitted,
    // no authority could be made for every name that it has.
    let could_front = connection.is_to_ruled_server()
        && (authority.is_some() || !connection.decide("").allowed());
    if !is_inspected && !could_front {
        return pass(client, connection, &name, Traffic::Tls, UNTOUCHED).await;
    }
    let offered = upstream::http_protocols(hello.protocols);
    let (Some(authority), Some(offered)) = (authority, offered) else {
        return match connection.not_through_proxy(&name) {
            Ok(()) => pass(client, connection, &name, Traffic::Tls, UNTOUCHED).await,
            Err(_) => client.write_all(&ACCESS_DENIED).await,
        };
    };
    // The server picks the protocol, so both sides speak the same one and nothing is translated.
    let tls = Tls::new(name.clone(), connection, authority, offered)?;
    let upstream = Upstream::secure(connection.clone(), tls).await;
    let acceptor = TlsAcceptor::from(Arc::new(upstream.config_for_client(authority)?));
    let client = timeout(HANDSHAKE_LIMIT, acceptor.accept(client)).await?.inspect_err(|error| {
        if upstream::is_about_a_certificate(error) {
            connection.record_failure(&name, BAD_CERTIFICATE);
        }
    })?;
    session::serve(client, connection.clone(), upstream, false).await
}
