//! What the resolver and the proxy share: the run's names, and its way of deciding.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cerco_core::event::{Decision, ProcessId, Resource, Rules, Verdict};
use cerco_core::story::Step;
use cerco_core::{Action, Builtin, Protocol};
use cerco_enforce::{Operation, Refused};
use cerco_policy::Policy;
use tokio::sync::Semaphore;

use crate::asking::{Asking, Outcome};
use crate::authority::Authority;
use crate::corporate::{Corporate, Proxy};
use crate::dns::{Searches, Upstream};
use crate::models::Models;
use crate::{Kernel, Origin, Secrets, lock};

/// HTTP/2 requests in progress. Each holds a head and buffers, and a connection can have many.
const MAX_STREAMS: usize = 1024;

/// The policy can change for other reasons while a connection waits, and it then asks again.
const MAX_WAITS: usize = 4;
const MAX_TOLD: usize = 1024;

pub(crate) struct Run {
    pub(crate) kernel: Arc<dyn Kernel>,
    pub(crate) secrets: Secrets,
    pub(crate) authority: Option<Authority>,
    pub(crate) upstream: Upstream,
    pub(crate) corporate: Corporate,
    pub(crate) asking: Asking,
    pub(crate) models: Models,
    /// The fingerprints of the denials that are recorded only once.
    told: Mutex<HashSet<u64>>,
    pub(crate) searches: Mutex<Searches>,
    pub(crate) streams: Arc<Semaphore>,
    /// A copy of the kernel's bindings, and so as bounded as they are.
    names: Mutex<HashMap<IpAddr, Vec<String>>>,
    /// Cloned for as long as a client may have sent something that was not passed on.
    pub(crate) senders: Arc<()>,
    /// The same, for the clients that speak neither TLS nor HTTP, and may not wait for an answer.
    pub(crate) blind_senders: Arc<()>,
}

/// A decision that has not taken effect yet.
pub(crate) struct Pending {
    pub(crate) decision: Decision,
    policy: Arc<Policy>,
}

/// Why an operation is refused, in words for the agent.
pub(crate) struct Refusal(pub(crate) String);

impl Run {
    pub(crate) fn new(
        kernel: Arc<dyn Kernel>,
        secrets: Secrets,
        authority: Option<Authority>,
        upstream: Upstream,
        corporate: Corporate,
        models: Models,
    ) -> Self {
        Self {
            kernel,
            secrets,
            authority,
            upstream,
            corporate,
            asking: Asking::new(),
            models,
            told: Mutex::default(),
            searches: Mutex::default(),
            streams: Semaphore::new(MAX_STREAMS).into(),
            names: Mutex::default(),
            senders: Arc::new(()),
            blind_senders: Arc::new(()),
        }
    }

    /// A budget or a rule on tools is such a rule for a model's host: no request may get past it.
    pub(crate) fn has_http_rules(&self, name: &str) -> bool {
        self.kernel.policy().0.inspects(name) || (self.is_models(name) && self.must_read_models())
    }

    fn is_models(&self, name: &str) -> bool {
        self.models.settings.names().any(|it| it == name)
    }

    pub(crate) fn must_read_models(&self) -> bool {
        self.models.settings.must_read(&self.kernel.policy().0)
    }

    pub(crate) fn inspects(&self, name: &str) -> bool {
        self.secrets.names(name) || self.is_models(name) || self.has_http_rules(name)
    }

    pub(crate) fn bind(&self, address: IpAddr, name: &str) -> io::Result<()> {
        let address = address.to_canonical();
        if address.is_unspecified() {
            return Ok(());
        }
        // Held while the policy is asked, so that a reload's `rebind` can't miss this name.
        let mut names = lock(&self.names);
        if !names.get(&address).is_some_and(|known| known.iter().any(|known| known == name)) {
            self.tell_kernel(address, name)?;
            names.entry(address).or_default().push(name.to_owned());
        }
        Ok(())
    }

    pub(crate) fn rebind(&self) -> io::Result<()> {
        for (&address, names) in lock(&self.names).iter() {
            names.iter().try_for_each(|name| self.tell_kernel(address, name))?;
        }
        Ok(())
    }

    fn tell_kernel(&self, address: IpAddr, name: &str) -> io::Result<()> {
        let is_steered = self.inspects(name)
            || self.is_carried(name, address)
            || self.asking.is_stand_in(address);
        self.kernel.bind(address, name, is_steered)
    }

    /// Whether all connections to `address` come here, though only some ports are of interest.
    pub(crate) fn is_carried(&self, name: &str, address: IpAddr) -> bool {
        self.corporate.needs_steering(name, address)
            || self.secrets.addresses().any(|it| it.ip() == address)
            || self.models.settings.has_plain_server(name, address)
    }

    pub(crate) fn names_of(&self, address: IpAddr) -> Vec<String> {
        let mut names = lock(&self.names).get(&address.to_canonical()).cloned().unwrap_or_default();
        names.retain(|name| !name.is_empty());
        names
    }

    pub(crate) fn stand_in(&self, name: &str) -> Option<IpAddr> {
        // In the order in which `bind` takes the two.
        let names = lock(&self.names);
        lock(&self.corporate.stand_ins).give(name, |address| names.contains_key(&address))
    }

    /// A bound address at which a connection to `name` can wait for a person.
    pub(crate) fn waiting_address(&self, name: &str) -> Option<IpAddr> {
        let names = lock(&self.names);
        let address = self.asking.stand_in(name, |address| names.contains_key(&address))?;
        drop(names);
        self.bind(address, name).ok().map(|()| address)
    }

    /// The addresses of `proxy`. From now on, the run's own connections to them come here.
    pub(crate) async fn locate(&self, proxy: &Proxy) -> io::Result<Vec<IpAddr>> {
        let addresses = match self.corporate.fixed_addresses(&proxy.host) {
            Some(addresses) => addresses,
            None => self.upstream.addresses(&proxy.host).await,
        };
        for address in self.corporate.found_at(proxy, &addresses) {
            self.steer(address)?;
        }
        Ok(addresses)
    }

    /// Tells the kernel of an address that needs steering, whether or not it has a name.
    pub(crate) fn steer(&self, address: IpAddr) -> io::Result<()> {
        match self.names_of(address).first() {
            Some(name) => self.tell_kernel(address, name),
            // Rules see it as the bare address that it was.
            None => self.bind(address, ""),
        }
    }

    /// Records the denied lookups that have waited for `age`, and were no step of a search.
    pub(crate) fn record_unexplained(&self, age: Duration) {
        for denial in lock(&self.searches).unexplained(age) {
            self.kernel.state().record(&denial);
        }
    }

    pub(crate) fn decide(&self, origin: &Origin, action: Action, resource: Resource) -> Pending {
        let is_about_its_host = matches!(&resource,
            Resource::Endpoint { host, .. } | Resource::Name { host, .. } if *host == origin.host);
        let pending = self.decide_under(self.kernel.policy(), origin, action, resource);
        match origin.once.clone().filter(|_| is_about_its_host && pending.lacks_only_a_permit()) {
            Some(once) => self.decide_under(once, origin, action, pending.decision.resource),
            None => pending,
        }
    }

    pub(crate) fn decide_connection(&self, origin: &Origin, name: &str, to: SocketAddr) -> Pending {
        let (host, ip, port, protocol) = (name.to_owned(), to.ip(), to.port(), Protocol::Tcp);
        // Connections to the run's own servers are never steered here.
        let endpoint = Resource::Endpoint { host, ip, port, protocol, same_run: false };
        self.decide(origin, Action::Connect, endpoint)
    }

    /// Judges the connection that `origin` describes. If it only lacks a permit, and a person is
    /// present, they have their say first.
    pub(crate) async fn decide_asking(&self, origin: &mut Origin) -> Pending {
        let decide =
            |origin: &Origin| self.decide_connection(origin, &origin.host, origin.destination);
        for _ in 0..MAX_WAITS {
            let pending = decide(origin);
            if !pending.can_be_asked() {
                return pending;
            }
            match self.asking.ask(&*self.kernel, &pending.decision).await {
                Outcome::Refused => return pending,
                Outcome::Changed => {}
                Outcome::Once(policy, version) => origin.once = Some((policy, version)),
            }
        }
        decide(origin)
    }

    fn decide_under(
        &self,
        (policy, policy_version): (Arc<Policy>, u32),
        origin: &Origin,
        action: Action,
        resource: Resource,
    ) -> Pending {
        let state = self.kernel.state();
        let marks = state.marks();
        let ruling = policy.decide(action, &resource, &origin.program, marks);
        let verdict = state.verdict(ruling.allowed, ruling.builtin);
        let decision =
            Operation { process: origin.process, action, resource, policy_version, marks }.decided(
                verdict,
                Rules::Named(ruling.rules),
                ruling.gained,
            );
        Pending { decision, policy }
    }

    /// Records a decision and adds its marks.
    pub(crate) fn enact(&self, pending: &Pending) -> Result<(), Refusal> {
        self.kernel.state().enact(&pending.decision).map_err(|refused| match refused {
            Refused::Denied => pending.refusal(),
            Refused::Unrecorded => {
                Refusal("denied, because the trace has no room to record it".into())
            }
        })
    }

    /// [`Self::enact`], for a denial that every request would repeat.
    pub(crate) fn enact_once(&self, pending: &Pending) -> Result<(), Refusal> {
        let Decision { resource, verdict, rules, .. } = &pending.decision;
        let mut told = lock(&self.told);
        let print = told.hasher().hash_one((resource, verdict, rules));
        match *verdict {
            Verdict::Deny if told.contains(&print) => Err(pending.refusal()),
            Verdict::WouldDeny if told.contains(&print) => Ok(()),
            _ => {
                if told.len() < MAX_TOLD {
                    told.insert(print);
                }
                self.enact(pending)
            }
        }
    }

    /// Records something that no policy speaks of.
    pub(crate) fn note(&self, origin: &Origin, text: &str, verdict: Verdict, rules: Rules) {
        self.record_system(origin.process, Resource::Other { text: text.into() }, verdict, rules);
    }

    /// Records a step of the run's story.
    pub(crate) fn tell(&self, process: ProcessId, step: Step) {
        self.record_system(
            process,
            Resource::Step(step.into()),
            Verdict::Allow,
            Rules::Named(Vec::new()),
        );
    }

    fn record_system(
        &self,
        process: ProcessId,
        resource: Resource,
        verdict: Verdict,
        rules: Rules,
    ) {
        let (state, policy_version) = (self.kernel.state(), self.kernel.policy().1);
        let operation = Operation {
            process,
            action: Action::System,
            resource,
            policy_version,
            marks: state.marks(),
        };
        state.record(&operation.decided(verdict, rules, 0));
    }
}

impl Pending {
    /// Of two readings of one operation, both of which must pass.
    pub(crate) fn and(mut self, other: Self) -> Self {
        if self.allowed() && !other.allowed() {
            return other;
        }
        self.decision.gained |= if self.allowed() { other.decision.gained } else { 0 };
        self
    }

    pub(crate) fn allowed(&self) -> bool {
        self.decision.verdict == Verdict::Allow
    }

    /// Whether it is refused, and yet no rule forbids it.
    pub(crate) fn lacks_only_a_permit(&self) -> bool {
        !self.allowed() && !self.is_forbidden()
    }

    /// The same, outside audit mode.
    pub(crate) fn can_be_asked(&self) -> bool {
        self.lacks_only_a_permit() && self.decision.verdict == Verdict::Deny
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        !self.allowed() && self.decision.rules != Rules::Named(Vec::new())
    }

    /// The same operation, decided by a built-in rule instead.
    pub(crate) fn by_builtin(mut self, builtin: Builtin, verdict: Verdict) -> Self {
        self.decision =
            Decision { verdict, rules: Rules::Builtin(builtin), gained: 0, ..self.decision };
        self
    }

    fn refusal(&self) -> Refusal {
        let describe = |id: &String| match self.policy.rule(id).and_then(|r| r.reason.as_ref()) {
            Some(reason) => format!("{id}: {reason}"),
            None => id.clone(),
        };
        Refusal(match &self.decision.rules {
            Rules::Builtin(rule) => format!("denied by {}: {}", rule.id(), rule.reason()),
            Rules::Named(ids) if !ids.is_empty() => {
                format!("denied by {}", Vec::from_iter(ids.iter().map(describe)).join("; "))
            }
            _ => "denied, because no rule permits it".into(),
        })
    }
}
