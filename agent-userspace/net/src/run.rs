//! What the resolver and the proxy share: the run's names, and its way of deciding.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cerco_core::event::{Decision, Resource, Rules, Verdict};
use cerco_core::{Action, Builtin};
use cerco_enforce::{Operation, Refused};
use cerco_policy::Policy;
use tokio::sync::Semaphore;

use crate::authority::Authority;
use crate::dns::Upstream;
use crate::{Kernel, Origin, Secrets};

/// HTTP/2 requests in progress. Each holds a head and buffers, and a connection can have many.
const MAX_STREAMS: usize = 1024;

pub(crate) struct Run {
    pub(crate) kernel: Arc<dyn Kernel>,
    pub(crate) secrets: Secrets,
    pub(crate) authority: Option<Authority>,
    pub(crate) upstream: Upstream,
    pub(crate) streams: Arc<Semaphore>,
    /// A copy of the kernel's bindings, and so as bounded as they are.
    names: Mutex<HashMap<IpAddr, Vec<String>>>,
    senders: Arc<()>,
}

/// A decision that has not taken effect yet.
pub(crate) struct Pending {
    pub(crate) decision: Decision,
    policy: Arc<Policy>,
}

/// Why an operation is refused, in words for the agent.
pub(crate) struct Refusal(pub(crate) String);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Run {
    pub(crate) fn new(
        kernel: Arc<dyn Kernel>,
        secrets: Secrets,
        authority: Option<Authority>,
        upstream: Upstream,
    ) -> Self {
        Self {
            kernel,
            secrets,
            authority,
            upstream,
            streams: Semaphore::new(MAX_STREAMS).into(),
            names: Mutex::default(),
            senders: Arc::new(()),
        }
    }

    pub(crate) fn has_http_rules(&self, name: &str) -> bool {
        self.kernel.policy().0.inspects(name)
    }

    pub(crate) fn inspects(&self, name: &str) -> bool {
        self.secrets.names(name) || self.has_http_rules(name)
    }

    pub(crate) fn bind(&self, address: IpAddr, name: &str) -> io::Result<()> {
        let address = address.to_canonical();
        if address.is_unspecified() {
            return Ok(());
        }
        // Held while the policy is asked, so that a reload's `rebind` can't miss this name.
        let mut names = lock(&self.names);
        if !names.get(&address).is_some_and(|known| known.iter().any(|known| known == name)) {
            self.kernel.bind(address, name, self.inspects(name))?;
            names.entry(address).or_default().push(name.to_owned());
        }
        Ok(())
    }

    pub(crate) fn rebind(&self) -> io::Result<()> {
        for (&address, names) in lock(&self.names).iter() {
            names
                .iter()
                .try_for_each(|name| self.kernel.bind(address, name, self.inspects(name)))?;
        }
        Ok(())
    }

    pub(crate) fn names_of(&self, address: IpAddr) -> Vec<String> {
        lock(&self.names).get(&address.to_canonical()).cloned().unwrap_or_default()
    }

    /// To be held for as long as a client may have sent something that was not passed on.
    pub(crate) fn sender(&self) -> Arc<()> {
        self.senders.clone()
    }

    pub(crate) fn has_senders(&self) -> bool {
        Arc::strong_count(&self.senders) > 1
    }

    pub(crate) fn decide(&self, origin: &Origin, action: Action, resource: Resource) -> Pending {
        let ((policy, policy_version), state) = (self.kernel.policy(), self.kernel.state());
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
}

impl Pending {
    pub(crate) fn allowed(&self) -> bool {
        self.decision.verdict == Verdict::Allow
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
