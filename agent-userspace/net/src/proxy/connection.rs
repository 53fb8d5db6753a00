//! Which names a proxied connection may speak to.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cerco_core::event::{Resource, Verdict};
use cerco_core::{Action, Builtin, Protocol};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Origin;
use crate::run::{Pending, Refusal, Run, lock};

/// The names that one connection may use, all of which new marks are checked against.
const MAX_NAMES: usize = 64;
/// For a TCP or TLS handshake, with either side.
pub(super) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Connection {
    pub(super) run: Arc<Run>,
    pub(super) origin: Origin,
    /// The inspected names under which the run could be making this connection.
    inspected: Vec<String>,
    authorized: Mutex<Vec<String>>,
    /// The marks with which the authorized names were last judged.
    marks: AtomicU32,
    spare: Mutex<Option<TcpStream>>,
}

impl Connection {
    pub(super) fn new(run: Arc<Run>, origin: Origin) -> Self {
        let mut connection = Self {
            marks: run.kernel.state().marks().into(),
            inspected: Vec::new(),
            authorized: Mutex::default(),
            spare: Mutex::default(),
            run,
            origin,
        };
        connection.inspected = connection.inspected_names();
        connection
    }

    fn inspected_names(&self) -> Vec<String> {
        let mut names = self.run.names_of(self.origin.destination.ip());
        names.retain(|name| *name != self.origin.host);
        names.insert(0, self.origin.host.clone());
        names.retain(|name| {
            self.run.inspects(name) && (*name == self.origin.host || self.decide(name).allowed())
        });
        names
    }

    fn decide(&self, name: &str) -> Pending {
        let endpoint = Resource::Endpoint {
            host: name.to_owned(),
            ip: self.origin.destination.ip().to_canonical(),
            port: self.origin.destination.port(),
            protocol: Protocol::Tcp,
            // Connections to the run's own servers are never steered here.
            same_run: false,
        };
        self.run.decide(&self.origin, Action::Connect, endpoint)
    }

    /// Judges the name that the client gave in its TLS hello or `Host` header.
    pub(super) fn authorize(&self, name: &str) -> Result<(), Refusal> {
        let pending = self.decide(name);
        let verdict = pending.decision.verdict;
        let mut authorized = lock(&self.authorized);
        let known = authorized.iter().any(|known| known == name);
        if verdict != Verdict::Deny && !known && self.evades_http_rules(name) {
            self.not_through_proxy(name)?;
        } else if !known && authorized.len() == MAX_NAMES {
            self.run.enact(&pending.by_builtin(Builtin::Limit, Verdict::Deny))?;
        } else {
            // The kernel has recorded the connection under its own name for it.
            let recorded = known || name == self.origin.host;
            if !recorded || verdict == Verdict::Deny || pending.decision.gained != 0 {
                self.run.enact(&pending)?;
            }
        }
        if !known && authorized.len() < MAX_NAMES {
            authorized.push(name.to_owned());
        }
        Ok(())
    }

    /// A server gives its main site to a name that it doesn't know. So where a host with `http`
    /// rules lives, only names that resolved to that address are let past them.
    fn evades_http_rules(&self, name: &str) -> bool {
        self.inspected.iter().any(|inspected| self.run.has_http_rules(inspected))
            && !self.run.has_http_rules(name)
            && !self.run.names_of(self.origin.destination.ip()).iter().any(|bound| bound == name)
    }

    /// TLS without a server name is taken to be for an inspected name, else for a bare address.
    pub(super) fn name_for_nameless_tls(&self) -> String {
        self.inspected.first().cloned().unwrap_or_default()
    }

    pub(super) fn relays_other_protocols(&self) -> bool {
        self.inspected.is_empty() || self.run.kernel.state().audit()
    }

    pub(super) fn authorize_other_protocol(&self) -> Result<(), Refusal> {
        match self.inspected.first() {
            Some(name) => self.not_through_proxy(name),
            None => self.authorize(&self.origin.host),
        }
    }

    /// Refuses traffic that would get past inspection. Audit mode only records it.
    pub(super) fn not_through_proxy(&self, name: &str) -> Result<(), Refusal> {
        let verdict = self.run.kernel.state().verdict(false, false);
        self.run.enact(&self.decide(name).by_builtin(Builtin::ProxyOnly, verdict))
    }

    /// Records a refusal that is made in audit mode too.
    pub(super) fn record_refusal(&self, name: &str, builtin: Builtin) {
        let _ = self.run.enact(&self.decide(name).by_builtin(builtin, Verdict::Deny));
    }

    /// Fails if the run has gained marks that forbid a name in use. The kernel can't see to that
    /// alone: it knows the connection under one name, and the client may have given another.
    pub(super) fn check_marks(&self) -> io::Result<()> {
        let marks = self.run.kernel.state().marks();
        if marks == self.marks.load(Ordering::Relaxed) {
            return Ok(());
        }
        for name in lock(&self.authorized).iter() {
            let pending = self.decide(name);
            if pending.decision.verdict == Verdict::Deny {
                let _ = self.run.enact(&pending);
                return Err(io::ErrorKind::PermissionDenied.into());
            }
        }
        self.marks.store(marks, Ordering::Relaxed);
        Ok(())
    }

    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        if let Some(stream) = lock(&self.spare).take() {
            return Ok(stream);
        }
        let (ip, port) = (self.origin.destination.ip(), self.origin.destination.port());
        let stream =
            timeout(HANDSHAKE_LIMIT, TcpStream::connect((ip.to_canonical(), port))).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub(super) fn keep_for_next_connect(&self, stream: Option<TcpStream>) {
        *lock(&self.spare) = stream;
    }
}
