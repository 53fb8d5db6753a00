//! The run's transparent proxy. It connects only to where the client was going.
//!
//! What it does with a connection depends on how the client opens it:
//!
//! | Opening | Inspected name | Other name |
//! |---|---|---|
//! | TLS | terminated, and served as HTTP | judged, and relayed untouched |
//! | HTTP | each request judged as `http` | each request's `Host` judged |
//! | other | refused | relayed |

mod blank_lines;
mod client;
mod connection;
mod headers;
mod opening;
mod path;
mod relay;
mod request;
mod response;
mod session;
mod upstream;
mod websocket;

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::run::Run;
use crate::{Origin, listen};
use client::Client;
use connection::{Connection, HANDSHAKE_LIMIT};
use opening::{Hello, Opening};
pub use path::normalise_target;
use relay::{UNTOUCHED, relay};
use upstream::{Tls, Upstream};

/// For each address family.
const MAX_CONNECTIONS: usize = 1024;
/// A TLS record that holds the fatal alert `access_denied`.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

pub(crate) async fn serve(run: Arc<Run>, listener: TcpListener) {
    listen::serve(run, listener, Semaphore::new(MAX_CONNECTIONS).into(), handle).await;
}

async fn handle(run: Arc<Run>, stream: TcpStream, origin: Origin) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let connection = Arc::new(Connection::new(run, origin));
    let mut client = Client::new(stream, connection.clone());
    // A server that speaks first needs its connection before the client says anything.
    let server = match connection.relays_other_protocols() {
        true => Some(connection.connect().await.inspect_err(|_| client.reset_on_close())?),
        false => None,
    };
    let opening = opening::read(&mut client, server.as_ref()).await?;
    connection.keep_for_next_connect(server);
    match opening {
        Opening::Tls(hello) => Box::pin(handle_tls(client, &connection, hello)).await,
        Opening::Http { http2 } => {
            let upstream = Upstream::plain(connection.clone(), http2);
            Box::pin(session::serve(client, connection, upstream)).await
        }
        Opening::Other => {
            if connection.authorize_other_protocol().is_err() {
                client.reset_on_close();
                return Ok(());
            }
            let server = connection.connect().await?;
            relay(client, server, opening::check_first_line(&connection), UNTOUCHED).await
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
    if !run.inspects(&name) {
        return relay(client, connection.connect().await?, UNTOUCHED, UNTOUCHED).await;
    }
    let offered = upstream::http_protocols(hello.protocols);
    let (Some(authority), Some(offered)) = (&run.authority, offered) else {
        return match connection.not_through_proxy(&name) {
            Ok(()) => relay(client, connection.connect().await?, UNTOUCHED, UNTOUCHED).await,
            Err(_) => client.write_all(&ACCESS_DENIED).await,
        };
    };
    // The server picks the protocol, so both sides speak the same one and nothing is translated.
    let tls = Tls::new(name, connection, authority, offered)?;
    let upstream = Upstream::secure(connection.clone(), tls).await;
    let acceptor = TlsAcceptor::from(Arc::new(upstream.config_for_client(authority)?));
    let client = timeout(HANDSHAKE_LIMIT, acceptor.accept(client)).await??;
    session::serve(client, connection.clone(), upstream).await
}
