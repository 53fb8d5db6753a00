//! Judges a connection that the kernel couldn't, as the kernel and the resolver would have.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use cerco_core::Action;
use cerco_core::Builtin;
use cerco_core::event::{Resource, Verdict};
use hyper::StatusCode;
use tokio::io::AsyncWriteExt;

use super::client::Client;
use super::connection::Connection;
use crate::run::{Pending, Refusal, Run};
use crate::{Origin, dns, host, lock};

/// A TLS record that holds the fatal alert `access_denied`.
pub(super) const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
const TLS_HANDSHAKE: u8 = 22;
/// How long a refused client has to show which protocol it speaks.
const FIRST_WORD_WAIT: Duration = Duration::from_millis(250);

/// What an HTTP client is told.
pub(super) struct Refused(pub(super) StatusCode, pub(super) String);

impl From<Refusal> for Refused {
    fn from(Refusal(text): Refusal) -> Self {
        Self(StatusCode::FORBIDDEN, text)
    }
}

impl Refused {
    pub(super) async fn write_to(&self, client: &mut Client) -> io::Result<()> {
        let Self(status, text) = self;
        let reply = format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: text/plain; \
             charset=utf-8\r\n\r\ncerco: {text}\n"
        );
        client.write_all(reply.as_bytes()).await
    }

    /// Says it in whichever protocol the client speaks.
    pub(super) async fn tell(&self, mut client: Client) -> io::Result<()> {
        if client.speaks_within(FIRST_WORD_WAIT).await {
            client.peek_more().await?;
        }
        match client.peeked() {
            [TLS_HANDSHAKE, ..] => client.write_all(&ACCESS_DENIED).await,
            start if memchr::memmem::find(start, b" HTTP/1.").is_some() => {
                self.write_to(&mut client).await
            }
            _ => {
                client.reset_on_close();
                Ok(())
            }
        }
    }
}

/// For one that the kernel has sent here to wait: undecided, or to a name that wasn't looked up.
pub(super) async fn admit(run: &Arc<Run>, mut origin: Origin) -> Result<Connection, Refused> {
    if run.asking.is_stand_in(origin.destination.ip()) {
        lock(&run.searches).forget(origin.process.pid, &origin.host);
        let address = address_of(run, &mut origin).await?;
        origin.destination.set_ip(address);
    }
    origin.destination.set_ip(host::reached(origin.destination.ip()));
    let mut pending = decide(run, &mut origin).await;
    if run.kernel.is_dashboard(origin.destination) {
        pending = pending.by_builtin(Builtin::Dashboard, Verdict::Deny);
    }
    run.enact(&pending)?;
    Ok(Connection::new(run.clone(), origin).await.asked_for())
}

/// Looks up the host of `origin`, whose address means nothing yet, once something permits that.
pub(super) async fn address_of(run: &Arc<Run>, origin: &mut Origin) -> Result<IpAddr, Refused> {
    let name = Resource::Name { host: origin.host.clone(), addresses: Vec::new() };
    if run.asking.has_person() && run.decide(origin, Action::Resolve, name).can_be_asked() {
        let pending = run.decide_asking(origin).await;
        if pending.is_forbidden() {
            run.enact(&pending)?;
        }
    }
    let addresses = dns::addresses_for(run, origin, &origin.host).await?;
    let unknown = || Refused(StatusCode::BAD_GATEWAY, format!("{} has no address", origin.host));
    addresses.first().copied().ok_or_else(unknown)
}

/// A forbid on any name of the address wins, whether it comes before a person's answer or during it.
pub(super) async fn decide(run: &Run, origin: &mut Origin) -> Pending {
    let forbid = |origin: &Origin| {
        let names = run.names_of(origin.destination.ip());
        let mut all =
            names.iter().map(|name| run.decide_connection(origin, name, origin.destination));
        all.find(Pending::is_forbidden)
    };
    if let Some(forbid) = forbid(origin) {
        return forbid;
    }
    let pending = run.decide_asking(origin).await;
    forbid(origin).unwrap_or(pending)
}
