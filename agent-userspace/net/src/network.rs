//! Starts and stops the thread that serves a run.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_core::kernel::MAX_NAMES;
use cerco_core::story::Step;
use cerco_enforce::{Asker, NO_PROCESS};
use cerco_model::McpServer;
use cerco_policy::{Hosts, Policy};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::authority::Authority;
use crate::corporate::{Corporate, Proxies, Scheme};
use crate::dns::ResolvConf;
use crate::listen::Port;
use crate::models::{Accounts, ModelSettings, Models};
use crate::run::Run;
use crate::{Kernel, Roots, Secrets, Variables, dns, host, proxy};

/// How long a stop waits for what the run sent last to be passed on.
const FLUSH_LIMIT: Duration = Duration::from_millis(200);
/// The same for a client that may have ended without waiting for an answer, so that its data counts.
const BLIND_FLUSH_LIMIT: Duration = Duration::from_secs(2);
const FLUSH_STEP: Duration = Duration::from_millis(1);

/// What a [`Network`] starts with.
#[derive(Serialize, Deserialize)]
pub struct Config {
    /// The resolver to forward to, in place of those in `resolv_conf`.
    pub dns: Option<SocketAddr>,
    pub resolv_conf: ResolvConf,
    /// The text of the run's `/etc/hosts`.
    pub hosts: String,
    pub secrets: Secrets,
    pub proxies: Proxies,
    pub models: ModelSettings,
    /// Needed only if [`Network::inspects`] or [`Network::proxies_need_roots`].
    pub roots: Roots,
}

/// A run's resolver and proxy. Dropping it stops them.
pub struct Network {
    run: Arc<Run>,
    dns_port: u16,
    proxy_port: u16,
    bundle: Option<Vec<u8>>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Network {
    /// Whether a run with this policy, these secrets and these models has the proxy look inside TLS.
    pub fn inspects(policy: &Policy, secrets: &Secrets, models: &ModelSettings) -> bool {
        secrets.domains().chain(models.names()).next().is_some() || Self::has_http_rules(policy)
    }

    /// Whether a proxy speaks TLS, or may sign with an authority in a file that the run can't read.
    pub fn proxies_need_roots(proxies: &Proxies, caller: &Variables) -> bool {
        proxies.all().any(|proxy| proxy.scheme == Scheme::Https || Roots::are_named(caller))
    }

    /// Whether an `http` rule could forbid or mark any request.
    pub fn has_http_rules(policy: &Policy) -> bool {
        inspected_domains(policy).is_none_or(|domains| !domains.is_empty())
    }

    /// Listens, and later connects, in the calling thread's network namespace.
    pub fn start(kernel: Arc<dyn Kernel>, config: Config) -> anyhow::Result<Self> {
        let policy = kernel.policy().0;
        let mut domains = inspected_domains(&policy);
        if let Some(domains) = &mut domains {
            // Any of these may turn out to share a server with a host that has rules.
            if !domains.is_empty() || config.models.must_read(&policy) {
                domains.extend(domains_of(policy.permitted_hosts()).into_iter().flatten());
            }
            domains.extend(config.secrets.domains().chain(config.models.names()).map(Into::into));
        }
        let inspects = Self::inspects(&policy, &config.secrets, &config.models);
        let authority = inspects.then(|| Authority::new(domains, &config.roots)).transpose()?;
        let bundle = config.roots.bundle(authority.as_ref().map(Authority::certificate));
        let upstream = dns::Upstream::new(config.dns, config.resolv_conf);
        let corporate = Corporate::new(config.proxies, &config.hosts, &config.roots)?;
        let models = Models::new(config.models);
        let run =
            Arc::new(Run::new(kernel, config.secrets, authority, upstream, corporate, models));
        bind_hosts_file(&run, &config.hosts)
            .context("/etc/hosts has more names than a run can hold")?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for proxy in run.corporate.proxies.all() {
            runtime.block_on(run.locate(proxy)).context("can't keep the run from the proxy")?;
        }
        run.corporate.proxies.addresses.iter().try_for_each(|&address| run.steer(address))?;
        run.secrets.addresses().try_for_each(|address| run.steer(address.ip()))?;
        run.models.settings.addresses().try_for_each(|address| run.steer(address))?;
        for McpServer { name, command, .. } in run.models.settings.mcp_servers.clone() {
            command.into_iter().for_each(|command| {
                run.tell(NO_PROCESS, Step::Server { name: name.clone(), command })
            });
        }
        if run.models.settings.servers.iter().any(|server| server.is_sought) {
            let run = run.clone();
            // So that the first request needn't wait for it.
            runtime.spawn(async move {
                run.models.knowledge();
                let tool = Resource::Tool { server: String::new(), name: String::new() };
                run.kernel.policy().0.decide(Action::Tool, &tool, b"/", 0);
            });
        }
        let open = |with_udp| {
            let _within = runtime.enter();
            Port::open(with_udp).context("can't listen on 127.0.0.1; is the loopback interface up?")
        };
        let (dns, proxy) = (open(true)?, open(false)?);
        let (dns_port, proxy_port) = (dns.number, proxy.number);
        for socket in dns.udp {
            runtime.spawn(dns::serve_udp(run.clone(), socket));
        }
        for listener in dns.tcp {
            runtime.spawn(dns::serve_tcp(run.clone(), listener));
        }
        for listener in proxy.tcp {
            runtime.spawn(proxy::serve(run.clone(), listener));
        }
        let (stop, stopped) = oneshot::channel();
        let flushing = flush_when(stopped, run.clone());
        let thread = std::thread::Builder::new()
            .name("cerco-net".into())
            .spawn(move || runtime.block_on(flushing))?;
        Ok(Self { run, dns_port, proxy_port, bundle, thread: Some((stop, thread)) })
    }

    /// The resolver's port on loopback, for UDP and TCP.
    pub fn dns_port(&self) -> u16 {
        self.dns_port
    }

    /// The proxy's TCP port on loopback.
    pub fn proxy_port(&self) -> u16 {
        self.proxy_port
    }

    /// The certificates that the run must trust, as PEM. None if it was given no roots.
    pub fn ca_bundle(&self) -> Option<&[u8]> {
        self.bundle.as_deref()
    }

    /// Uses other name servers and search domains from now on.
    pub fn follow(&self, resolv_conf: ResolvConf) {
        self.run.upstream.follow(resolv_conf);
    }

    /// Gives the proxy its way to the files that hold the agents' logins.
    pub fn keep_logins_with(&self, keeper: impl crate::login::Keeper + 'static) {
        self.run.secrets.keep_logins_with(keeper);
    }

    /// Gives the proxy its way to the day's spending and the run's checkpoints.
    pub fn keep_accounts_with(&self, accounts: impl Accounts + 'static) {
        let _ = self.run.models.meter.accounts.set(Arc::new(accounts));
    }

    /// While there is an `asker`, what only lacks a permit waits for its answer.
    pub fn ask_through(&self, asker: Option<Asker>) {
        self.run.asking.set_asker(asker);
    }

    /// Refuses a policy that needs certificates which the run's clients would not accept.
    pub fn check_policy(&self, policy: &Policy) -> anyhow::Result<()> {
        let is_read = self.run.must_read_models()
            || self.run.models.settings.servers.iter().any(|it| it.is_sought);
        ensure!(
            is_read || !policy.has_tool_rules(),
            "this policy adds rules on tools, and the run's traffic with models isn't read; start a new run to apply them"
        );
        let covered = |domain| self.run.authority.as_ref().is_some_and(|ca| ca.covers(domain));
        let domains = inspected_domains(policy);
        let needed =
            domains.as_ref().map_or(vec![None], |d| d.iter().map(|d| Some(&**d)).collect());
        for domain in needed {
            ensure!(
                covered(domain),
                "this policy adds http rules for {}, which the run's certificate authority was \
                 not made for; start a new run to apply them",
                domain.unwrap_or("any host")
            );
        }
        Ok(())
    }

    /// Tells the kernel which of the bound names the policy now in force inspects.
    pub fn rebind(&self) -> io::Result<()> {
        self.run.rebind()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn flush_when(stopped: oneshot::Receiver<()>, run: Arc<Run>) {
    let _ = stopped.await;
    let start = Instant::now();
    // Lets connections that are still in the backlog be accepted, and counted.
    tokio::task::yield_now().await;
    tokio::task::yield_now().await;
    let awaits = |senders, limit| Arc::strong_count(senders) > 1 && start.elapsed() < limit;
    while awaits(&run.senders, FLUSH_LIMIT) || awaits(&run.blind_senders, BLIND_FLUSH_LIMIT) {
        tokio::time::sleep(FLUSH_STEP).await;
    }
    // The server may have retired the old tokens already. Each request has a time limit.
    while Arc::strong_count(&run.secrets.unsaved) > 1 {
        tokio::time::sleep(FLUSH_STEP).await;
    }
    run.record_unexplained(Duration::ZERO);
}

/// The domains at or below which the hosts with `http` forbids lie. None if any host may have one.
fn inspected_domains(policy: &Policy) -> Option<Vec<String>> {
    domains_of(policy.inspected_hosts())
}

fn domains_of(hosts: Hosts) -> Option<Vec<String>> {
    match hosts {
        Hosts::Any => None,
        Hosts::Only { names, domains } => {
            Some(names.iter().chain(&domains).filter_map(|name| host::normalise(name)).collect())
        }
    }
}

fn bind_hosts_file(run: &Run, text: &str) -> io::Result<()> {
    let mut names = HashMap::<_, Vec<_>>::new();
    for (address, name) in host::hosts_file(text) {
        let known = names.entry(address).or_default();
        // A blocklist gives one address thousands of names.
        if known.len() < MAX_NAMES as usize && !known.contains(&name) {
            known.push(name);
        }
    }
    // Events show the name that was bound last, and an address's main name comes first.
    names.iter().try_for_each(|(&address, names)| {
        names.iter().rev().try_for_each(|name| run.bind(address, name))
    })
}
