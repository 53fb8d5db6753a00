//! Which names a proxied connection may speak to.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cerco_core::Builtin;
use cerco_core::event::{Rules, Verdict};
use cerco_policy::Hosts;

use crate::run::{Pending, Refusal, Run};
use crate::stream::Stream;
use crate::{ModelServer, Origin, host, lock};

/// The names that one connection may use, all of which new marks are checked against.
const MAX_NAMES: usize = 64;
/// For a TCP or TLS handshake, with either side.
pub(super) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

/// The rule ids of failures that only this process can see.
pub(super) const BAD_CERTIFICATE: &str = Builtin::Certificate.id();
pub(super) const PROXY_REFUSED: &str = Builtin::ProxyRefused.id();

/// An open way to the server.
pub(super) struct Link {
    pub(super) stream: Stream,
    /// The host that a proxy was asked for, if this is a tunnel.
    pub(super) tunnel: Option<String>,
}

pub(super) struct Connection {
    pub(super) run: Arc<Run>,
    pub(super) origin: Origin,
    /// Whether the kernel doesn't know where it leads: the client named a proxy, or had to wait.
    pub(super) is_asked_for: bool,
    /// The inspected names under which the run could be making this connection.
    inspected: Vec<String>,
    authorized: Mutex<Vec<String>>,
    /// The policy's version and the marks with which the authorized names were last judged.
    epoch: AtomicU64,
    spare: Mutex<Option<Link>>,
}

impl Connection {
    /// One that will carry nothing.
    pub(super) fn refused(run: Arc<Run>, origin: Origin) -> Self {
        Self {
            is_asked_for: false,
            epoch: u64::from(run.kernel.state().marks()).into(),
            inspected: Vec::new(),
            authorized: Mutex::default(),
            spare: Mutex::default(),
            run,
            origin,
        }
    }

    pub(super) async fn new(run: Arc<Run>, mut origin: Origin) -> Self {
        origin.destination.set_ip(host::reached(origin.destination.ip()));
        let mut connection = Self::refused(run, origin);
        connection.inspected = connection.inspected_names();
        let unasked = connection.ruled_names_not_looked_up().await;
        connection.inspected.extend(unasked);
        connection
    }

    pub(super) fn asked_for(self) -> Self {
        Self { is_asked_for: true, ..self }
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

    /// A run could hide that a host with `http` rules lives here, by never looking it up.
    async fn ruled_names_not_looked_up(&self) -> Vec<String> {
        let (run, address) = (&self.run, self.origin.destination.ip());
        let Hosts::Only { mut names, .. } = run.kernel.policy().0.inspected_hosts() else {
            return Vec::new();
        };
        names.extend(run.models.settings.names().map(String::from));
        let mut here = Vec::new();
        for name in names {
            if !run.corporate.is_stand_in(address)
                && !self.inspected.contains(&name)
                && run.has_http_rules(&name)
                && self.decide(&name).allowed()
                && run.upstream.addresses(&name).await.contains(&address)
            {
                here.push(name);
            }
        }
        here
    }

    pub(super) fn decide(&self, name: &str) -> Pending {
        self.decide_at(name, self.origin.destination)
    }

    pub(super) fn decide_at(&self, name: &str, destination: SocketAddr) -> Pending {
        self.run.decide_connection(&self.origin, name, destination)
    }

    /// Judges the name that the client gave in its TLS hello or `Host` header.
    pub(super) fn authorize(&self, name: &str) -> Result<(), Refusal> {
        let full_name = self.full_name(name);
        let name = full_name.as_deref().unwrap_or(name);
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

    /// The permitted name that libc made of a short one, which the client goes on using.
    fn full_name(&self, name: &str) -> Option<String> {
        if name.is_empty() || name.contains('.') || !self.decide(name).lacks_only_a_permit() {
            return None;
        }
        let mut full_names = self.run.upstream.conf().expansions(name).into_iter();
        // The rules of an inspected one would not see a request under another name.
        full_names.find(|full| self.resolved_here(full) && !self.run.inspects(full))
    }

    fn resolved_here(&self, name: &str) -> bool {
        let bound = self.run.names_of(self.origin.destination.ip());
        !name.is_empty() && bound.iter().chain(&self.inspected).any(|known| known == name)
    }

    /// The name of where the client was going, for a proxy to look up. The client's own word counts
    /// only if it is known to lead there too, since rules have judged that address and no other.
    pub(super) fn name_of_server(&self, name: &str) -> String {
        if self.resolved_here(name) { name } else { &self.origin.host }.to_owned()
    }

    /// Whether a host with `http` rules lives at this address.
    pub(super) fn is_to_ruled_server(&self) -> bool {
        self.inspected.iter().any(|name| !name.is_empty() && self.run.has_http_rules(name))
    }

    /// A server gives its main site to a name that it doesn't know. So where a host with `http`
    /// rules lives, only names that resolved to that address are let past them.
    fn evades_http_rules(&self, name: &str) -> bool {
        let (to, has_rules) = (self.origin.destination, self.run.has_http_rules(name));
        let is_carried =
            self.run.corporate.carries(&self.origin.host, Some(to.ip()), Some(to.port()));
        let is_guarded = match has_rules {
            false => self.inspected.iter().any(|inspected| self.run.has_http_rules(inspected)),
            // A rule for every host is no reason to refuse `http://127.0.0.1`.
            true => self.is_to_ruled_server() && (!name.is_empty() || is_carried),
        };
        is_guarded && !self.resolved_here(name)
    }

    pub(super) fn is_to_web_port(&self) -> bool {
        [80, 443].contains(&self.origin.destination.port())
    }

    /// Whether the kernel would have let it go its way, were it not for the corporate proxy or
    /// another port's secret.
    pub(super) fn is_only_carried(&self) -> bool {
        let (corporate, to) = (&self.run.corporate, self.origin.destination);
        let mut names = self.run.names_of(to.ip());
        names.push(self.origin.host.clone());
        let is_steered_for_it = names.iter().any(|name| self.run.is_carried(name, to.ip()));
        (is_steered_for_it || self.is_asked_for)
            && self.inspected.is_empty()
            && !self.is_to_web_port()
            && !corporate.is_proxy_port(to.port())
            && self.run.secrets.addresses().all(|it| it != to)
            && self.plain_model_server().is_none()
    }

    /// The model's server that it leads to, if that speaks plain HTTP.
    pub(super) fn plain_model_server(&self) -> Option<&ModelServer> {
        let mut names = self.run.names_of(self.origin.destination.ip());
        names.push(self.origin.host.clone());
        self.run.models.settings.plain_server(&names, self.origin.destination)
    }

    /// TLS without a server name is taken to be for an inspected name, else for a bare address.
    /// On a port where names aren't checked, it keeps the one that the kernel judged.
    pub(super) fn name_for_nameless_tls(&self) -> String {
        let carried = || self.is_only_carried().then_some(&self.origin.host);
        self.inspected.first().or_else(carried).cloned().unwrap_or_default()
    }

    pub(super) fn relays_other_protocols(&self) -> bool {
        self.inspected.is_empty() || self.run.kernel.state().audit()
    }

    pub(super) fn authorize_other_protocol(&self) -> Result<(), Refusal> {
        match self.inspected.first() {
            Some(name) => self.not_through_proxy(name),
            None if self.plain_model_server().is_some() && self.run.must_read_models() => {
                self.not_through_proxy(&self.origin.host)
            }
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

    /// Records that the connection failed for the reason that `rule` stands for.
    pub(super) fn record_failure(&self, name: &str, rule: &str) {
        let mut pending = self.decide(name).by_builtin(Builtin::ProxyOnly, Verdict::Deny);
        pending.decision.rules = Rules::Named(vec![rule.to_owned()]);
        let _ = self.run.enact(&pending);
    }

    /// Fails if the run has gained marks that forbid a name in use. The kernel can't see to that
    /// alone: it knows the connection under one name, and the client may have given another. For one
    /// that it doesn't know at all, a new policy counts too.
    pub(super) fn check_marks(&self) -> io::Result<()> {
        let version = if self.is_asked_for { self.run.kernel.policy().1 } else { 0 };
        let epoch = u64::from(version) << 32 | u64::from(self.run.kernel.state().marks());
        if epoch == self.epoch.load(Ordering::Relaxed) {
            return Ok(());
        }
        let unknown_to_kernel = self.is_asked_for.then_some(&self.origin.host);
        for name in lock(&self.authorized).iter().chain(unknown_to_kernel) {
            let pending = self.decide(name);
            if pending.decision.verdict == Verdict::Deny {
                let _ = self.run.enact(&pending);
                return Err(io::ErrorKind::PermissionDenied.into());
            }
        }
        self.epoch.store(epoch, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn take_spare(&self) -> Option<Link> {
        lock(&self.spare).take()
    }

    pub(super) fn keep_for_next_connect(&self, link: Option<Link>) {
        *lock(&self.spare) = link;
    }
}
