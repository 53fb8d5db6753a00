//! Everything that enforces: the fence, the policy in force, and the resolver and proxy.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use cerco_core::Protocol;
use cerco_core::event::Decision;
use cerco_guard::session::Session;
use cerco_guard::{Backend, Container, Fence, Limits, Steered};
use cerco_net::{Config, Environment, Network, Origin};
use cerco_policy::{Hosts, Policy};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{AGENT_SOCKET, Brief, CERTIFICATES};

pub(crate) struct Guard {
    pub(crate) fence: Arc<Fence>,
    pub(crate) limits: Limits,
    pub(super) backend: Backend,
    pub(super) folder: PathBuf,
    pub(super) container: Option<Container>,
    shared: Arc<Shared>,
    network: Option<Network>,
    /// Until a run is recorded it has run nothing, and a failure leaves nothing behind. From then
    /// on a failure leaves an orphan, whose rules stay in force.
    pub(super) recorded: bool,
}

/// The run, as its resolver and proxy see it.
struct Shared {
    fence: Arc<Fence>,
    policy: RwLock<(Arc<Policy>, u32)>,
}

impl Guard {
    pub(super) fn new(
        fence: Fence,
        backend: Backend,
        folder: PathBuf,
        policy: Arc<Policy>,
    ) -> Result<Self> {
        let fence = Arc::new(fence);
        let shared = Arc::new(Shared {
            fence: Arc::clone(&fence),
            policy: RwLock::new((Arc::clone(&policy), 0)),
        });
        let guard = Self {
            fence,
            limits: Limits::default(),
            backend,
            folder,
            container: None,
            shared,
            network: None,
            recorded: false,
        };
        guard.enforce(policy)?;
        Ok(guard)
    }

    /// The policy in force, and its version.
    pub(super) fn policy(&self) -> (Arc<Policy>, u32) {
        cerco_net::Kernel::policy(&*self.shared)
    }

    /// Whether `policy` could take the place of the one in force.
    pub(super) fn check(&self, policy: &Policy) -> Result<()> {
        self.network.as_ref().map_or(Ok(()), |network| network.check_policy(policy))
    }

    /// Puts `policy` in force as the next version.
    pub(super) fn enforce(&self, policy: Arc<Policy>) -> Result<()> {
        let version = self.policy().1 + 1;
        let has_http_rules = !matches!(policy.inspected_hosts(), Hosts::Only { names, domains } if names.is_empty() && domains.is_empty());
        self.fence.set_table(policy.table(), version)?;
        self.fence.inspect(has_http_rules, policy.inspects(""));
        *self.shared.policy.write().unwrap_or_else(PoisonError::into_inner) = (policy, version);
        Ok(self.network.as_ref().map_or(Ok(()), Network::rebind)?)
    }

    /// Starts the resolver and the proxy, in the container's network if there is one.
    pub(crate) fn start_network(
        &mut self,
        brief: &Brief<'_>,
        container: Option<Container>,
    ) -> Result<()> {
        let text = |path| {
            container.as_ref().map_or_else(
                || fs::read_to_string(path).unwrap_or_default(),
                |container| container.read(path),
            )
        };
        let (resolv_conf, hosts) = (text("/etc/resolv.conf"), text("/etc/hosts"));
        let start = || -> Result<Network> {
            let read =
                |path: &Path| brief.user.does(|| fs::read(path)).map_err(io::Error::other)?;
            let (dns, secrets, environment) =
                (brief.args.dns, brief.secrets.clone(), &brief.user.environment);
            let config = Config {
                dns,
                resolv_conf: &resolv_conf,
                hosts: &hosts,
                secrets,
                environment,
                read: &read,
            };
            let network = Network::start(Arc::clone(&self.shared) as _, config)?;
            self.fence.steer(network.dns_port(), network.proxy_port())?;
            Ok(network)
        };
        let network = match &container {
            None => start()?,
            Some(container) => {
                self.fence.enter(container)?;
                let namespace = fs::File::open(format!("/proc/{}/ns/net", container.pid))?;
                let inside = || {
                    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                        .context("can't enter the container's network")?;
                    start()
                };
                std::thread::scope(|scope| scope.spawn(inside).join())
                    .map_err(|_| anyhow!("a thread panicked"))??
            }
        };
        if let Some(bundle) = network.ca_bundle() {
            let path = self.folder.join(CERTIFICATES);
            fs::write(&path, bundle)
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o644)))?;
        }
        (self.network, self.container) = (Some(network), container);
        Ok(())
    }

    pub(super) fn stop_network(&mut self) {
        self.network = None;
    }

    /// Sets the variables by which the command finds its run.
    pub(crate) fn describe_to(&self, environment: &mut Environment) {
        if self.network.as_ref().is_some_and(|network| network.ca_bundle().is_some()) {
            environment.trust(&self.folder.join(CERTIFICATES));
        }
        environment.variables.retain(|(name, _)| name != crate::hook::SOCKET_VARIABLE);
        environment
            .variables
            .push((crate::hook::SOCKET_VARIABLE.into(), self.folder.join(AGENT_SOCKET).into()));
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.recorded {
            self.stop_network();
            if !self.fence.entry().attached {
                // The command may be waiting to start, and a cgroup with a process in it stays.
                let _ = self.fence.cgroup().kill();
            }
            // If this fails, the next command finds an orphan.
            let _ = self.fence.release();
        }
    }
}

impl cerco_net::Kernel for Shared {
    fn policy(&self) -> (Arc<Policy>, u32) {
        self.policy.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn audit(&self) -> bool {
        self.fence.audit()
    }

    fn marks(&self) -> u32 {
        self.fence.marks()
    }

    fn add_marks(&self, marks: u32) {
        self.fence.add_marks(marks);
    }

    fn bind(&self, address: IpAddr, name: &str, inspected: bool) -> io::Result<()> {
        self.fence.bind(address, name, inspected)
    }

    fn origin(&self, protocol: Protocol, peer: SocketAddr) -> Option<Origin> {
        let Steered { process, program, destination, host } = self.fence.steered(protocol, peer)?;
        // The kernel never steers a connection to one of the run's own servers.
        Some(Origin { process, program, destination, host })
    }

    fn record(&self, decision: &Decision) -> bool {
        self.fence.record(decision)
    }
}
