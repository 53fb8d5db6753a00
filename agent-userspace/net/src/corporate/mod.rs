//! The proxy that the caller's network requires, which is cerco's way out and never the run's.

mod no_proxy;
mod settings;
mod stand_ins;
pub(crate) mod tunnel;

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

pub(crate) use settings::proxy_variables;
pub use settings::{Proxies, Proxy, Scheme};
pub(crate) use stand_ins::StandIns;

use crate::roots::Roots;
use crate::stream::{self, Stream};
use crate::{host, lock};

/// Of the different things that are said about the proxy in one run.
const MAX_WARNINGS: usize = 16;

/// The proxies, and what a run has learned of them.
pub(crate) struct Corporate {
    pub(crate) proxies: Proxies,
    pub(crate) stand_ins: Mutex<StandIns>,
    /// The names of the hosts file, which mean nothing to a proxy.
    hosts: HashMap<String, Vec<IpAddr>>,
    /// Every place at which a proxy was ever found.
    places: Mutex<HashSet<SocketAddr>>,
    tls: Option<Arc<ClientConfig>>,
    warnings: Mutex<HashSet<String>>,
}

impl Corporate {
    pub(crate) fn new(proxies: Proxies, hosts_file: &str, roots: &Roots) -> anyhow::Result<Self> {
        let mut hosts = HashMap::<_, Vec<_>>::new();
        if !proxies.is_empty() {
            let entries = host::hosts_file(hosts_file).filter(|(it, _)| !it.is_unspecified());
            entries.for_each(|(address, name)| hosts.entry(name).or_default().push(address));
        }
        let uses_tls = proxies.all().any(|proxy| proxy.scheme == Scheme::Https);
        let tls = uses_tls.then(|| roots.client().map(Arc::new)).transpose()?;
        let (stand_ins, places, warnings) = Default::default();
        Ok(Self { proxies, stand_ins, hosts, places, tls, warnings })
    }

    /// The addresses of a name or an address, where no lookup is needed.
    pub(crate) fn fixed_addresses(&self, host: &str) -> Option<Vec<IpAddr>> {
        host.parse().ok().map(|address| vec![address]).or_else(|| self.hosts.get(host).cloned())
    }

    /// Whether a connection to `name` goes through a proxy: on `port`, or without one on any.
    pub(crate) fn carries(&self, name: &str, address: Option<IpAddr>, port: Option<u16>) -> bool {
        let real = address.filter(|&address| !self.is_stand_in(address));
        !self.proxies.is_empty()
            && !self.hosts.contains_key(name)
            && !self.proxies.no_proxy.covers(name, real, port)
    }

    /// The proxy for a connection. Where there is no direct way, either of them is worth asking.
    pub(crate) fn proxy_for(&self, name: &str, to: SocketAddr, is_plain: bool) -> Option<&Proxy> {
        let Proxies { plain, secure, .. } = &self.proxies;
        let (own, other) = if is_plain { (plain, secure) } else { (secure, plain) };
        let proxy = own.as_ref().or(other.as_ref().filter(|_| self.is_stand_in(to.ip())));
        proxy.filter(|_| self.carries(name, Some(to.ip()), Some(to.port())))
    }

    pub(crate) fn is_stand_in(&self, address: IpAddr) -> bool {
        lock(&self.stand_ins).contains(address)
    }

    pub(crate) fn is_proxy_name(&self, name: &str) -> bool {
        self.proxies.all().any(|proxy| proxy.host == name)
    }

    pub(crate) fn is_proxy_port(&self, port: u16) -> bool {
        self.proxies.all().any(|proxy| proxy.port == port)
    }

    /// Whether `to`, which has these `names`, is a proxy itself.
    pub(crate) fn is_proxy(&self, to: SocketAddr, names: &[String]) -> bool {
        let is_same = |at: IpAddr| at == to.ip() || at.is_loopback() && to.ip().is_loopback();
        lock(&self.places).iter().any(|at| at.port() == to.port() && is_same(at.ip()))
            || self.proxies.all().any(|it| it.port == to.port() && names.contains(&it.host))
    }

    /// Whether the kernel must hand over all connections to `address`, once it has this `name`.
    pub(crate) fn needs_steering(&self, name: &str, address: IpAddr) -> bool {
        self.is_proxy_name(name)
            || self.proxies.addresses.contains(&address)
            || lock(&self.places).iter().any(|place| place.ip() == address)
            || !name.is_empty() && self.carries(name, Some(address), None)
    }

    /// Notes where `proxy` is. Gives the addresses that have to be steered from now on.
    pub(crate) fn found_at(&self, proxy: &Proxy, addresses: &[IpAddr]) -> Vec<IpAddr> {
        let mut all = Vec::from_iter(addresses.iter().map(|&address| host::reached(address)));
        if all.iter().any(IpAddr::is_loopback) {
            all.extend([IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]);
        }
        all.retain(|&address| lock(&self.places).insert((address, proxy.port).into()));
        all
    }

    /// Connects to `proxy` at one of its `addresses`.
    pub(crate) async fn connect(&self, proxy: &Proxy, addresses: &[IpAddr]) -> io::Result<Stream> {
        let stream = stream::connect_to_any(addresses, proxy.port).await?;
        let Some(config) = self.tls.clone().filter(|_| proxy.scheme == Scheme::Https) else {
            return Ok(stream);
        };
        let name = ServerName::try_from(proxy.host.clone()).map_err(io::Error::other)?;
        Ok(stream::boxed(TlsConnector::from(config).connect(name, stream).await?))
    }

    /// Tells the user once, since a client whose TLS is relayed can't be told why it failed.
    pub(crate) fn warn(&self, text: &str) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MAX_WARNINGS && warnings.insert(text.to_owned()) {
            log::warn!("{text}");
        }
    }
}
