//! A network whose kernel is played by the test.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cerco_core::Protocol;
use cerco_core::event::{Decision, ProcessId, Resource, Rules};
use cerco_enforce::RunState;
use cerco_net::{
    Config, Kernel, ModelSettings, Network, Origin, Proxies, ResolvConf, Roots, Secrets,
    child_environment,
};
use cerco_policy::{Policy, Setting};
use cerco_test_servers::{Resolver, Web};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

pub(crate) const KEY: &str = "made-up/key+0123456789-abcdefghijklmnop";
/// Only a failing test waits it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

const SITES: [&str; 4] =
    ["api.example.test", "docs.example.test", "forge.example.test", "other.test"];

pub(crate) const BY_NAME: &str = r#"
@id("sites")
permit (principal, action == Action::"connect", resource)
when { resource.host like "*.example.test" };
"#;

pub(crate) struct State {
    pub(crate) policy: Arc<Policy>,
    pub(crate) audit: bool,
    pub(crate) marks: u32,
    pub(crate) bound: BTreeMap<(IpAddr, String), bool>,
    pub(crate) room_for_bindings: usize,
    /// None makes every client a stranger.
    pub(crate) origin: Option<Origin>,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) trace_is_full: bool,
}

struct Fake(Mutex<State>);

impl Fake {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Kernel for Fake {
    fn policy(&self) -> (Arc<Policy>, u32) {
        (self.state().policy.clone(), 1)
    }

    fn state(&self) -> &dyn RunState {
        self
    }

    fn bind(&self, address: IpAddr, name: &str, inspected: bool) -> io::Result<()> {
        let mut state = self.state();
        if state.bound.len() >= state.room_for_bindings {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        state.bound.insert((address, name.to_owned()), inspected);
        Ok(())
    }

    fn origin(&self, _: Protocol, _: SocketAddr) -> Option<Origin> {
        self.state().origin.clone()
    }

    fn is_dashboard(&self, _: SocketAddr) -> bool {
        false
    }
}

impl RunState for Fake {
    fn audit(&self) -> bool {
        self.state().audit
    }

    fn add_marks(&self, marks: u32) -> u32 {
        let mut state = self.state();
        state.marks |= marks;
        state.marks
    }

    fn record(&self, decision: &Decision) -> bool {
        let mut state = self.state();
        state.decisions.push(decision.clone());
        !state.trace_is_full
    }
}

/// The web server has a certificate for `api`, `docs` and `forge.example.test`, and `other.test`.
pub(crate) struct Fixture {
    pub(crate) network: Network,
    pub(crate) resolver: Resolver,
    pub(crate) web: Web,
    /// What the run has in place of [`KEY`].
    pub(crate) placeholder: String,
    kernel: Arc<Fake>,
}

pub(crate) fn policy(rules: &[&str]) -> Policy {
    let setting = Setting::new("/nonexistent/home", "/nonexistent/work", "tester", "agent");
    Policy::from_text(&rules.join("\n"), &setting).unwrap_or_else(|error| panic!("{error}"))
}

pub(crate) fn variables(pairs: &[(&str, &str)]) -> Vec<(OsString, OsString)> {
    pairs.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

impl Fixture {
    pub(crate) fn new(rules: &[&str]) -> Self {
        Self::with(rules, "", "")
    }

    /// `secret_hosts` may get [`KEY`]. `hosts` is the hosts file.
    pub(crate) fn with(rules: &[&str], secret_hosts: &str, hosts: &str) -> Self {
        Self::start(rules, secret_hosts, hosts, &SITES, &[])
    }

    /// The resolver knows only `names`. cerco is started with the variables `caller`.
    pub(crate) fn start(
        rules: &[&str],
        secret_hosts: &str,
        hosts: &str,
        names: &[&str],
        caller: &[(&str, &str)],
    ) -> Self {
        Self::start_with(rules, secret_hosts, hosts, names, caller, |_| ModelSettings::default())
    }

    /// `models` is given the web server's port.
    pub(crate) fn with_models(rules: &[&str], models: impl FnOnce(u16) -> ModelSettings) -> Self {
        Self::start_with(rules, "", "", &SITES, &[], models)
    }

    fn start_with(
        rules: &[&str],
        secret_hosts: &str,
        hosts: &str,
        names: &[&str],
        caller: &[(&str, &str)],
        models: impl FnOnce(u16) -> ModelSettings,
    ) -> Self {
        let resolver = Resolver::start(&[]);
        names.iter().for_each(|name| resolver.set(&format!("{name} 127.0.0.1")));
        let web = Web::start("127.0.0.1:0", &SITES);
        let models = models(web.address.port());
        let environment = variables(&[("KEY", KEY)]);
        let specs = Vec::from_iter(format!("KEY={secret_hosts}").parse().ok());
        let secrets = Secrets::take(&specs, &environment).unwrap();
        let given = child_environment(&environment, &[], true, &secrets).variables;
        let placeholder = given.iter().map(|(_, value)| value.to_str().unwrap()).collect();
        let kernel = Arc::new(Fake(Mutex::new(State {
            policy: policy(rules).into(),
            audit: false,
            marks: 0,
            bound: BTreeMap::new(),
            room_for_bindings: usize::MAX,
            origin: Some(origin("", web.address)),
            decisions: Vec::new(),
            trace_is_full: false,
        })));
        let roots = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots, &web.root).unwrap();
        let mut caller = variables(caller);
        caller.push(("SSL_CERT_FILE".into(), roots.path().into()));
        let needs_roots = Network::inspects(&kernel.policy().0, &secrets, &models);
        let config = Config {
            dns: Some(resolver.address),
            resolv_conf: ResolvConf::parse(""),
            hosts: hosts.into(),
            secrets,
            models,
            proxies: Proxies::read(&caller).unwrap(),
            roots: if needs_roots { Roots::read(&caller).unwrap() } else { Roots::default() },
        };
        let network = Network::start(kernel.clone(), config).unwrap();
        Self { network, resolver, web, placeholder, kernel }
    }

    pub(crate) fn kernel(&self) -> MutexGuard<'_, State> {
        self.kernel.state()
    }

    pub(crate) fn mark(&self, mark: &str) {
        let mut kernel = self.kernel();
        kernel.marks |= kernel.policy.mark_bits([mark]);
    }

    pub(crate) fn dns_socket(&self) -> UdpSocket {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(("127.0.0.1", self.network.dns_port())).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    pub(crate) fn ask(&self, query: &Message) -> Message {
        let (socket, mut buffer) = (self.dns_socket(), [0; 4096]);
        socket.send(&query.to_vec().unwrap()).unwrap();
        let length = socket.recv(&mut buffer).unwrap();
        Message::from_vec(&buffer[..length]).unwrap()
    }

    pub(crate) fn look_up(&self, name: &str) -> Message {
        self.ask(&query(name, RecordType::A))
    }

    /// What the run gets by looking `name` up and connecting to the web server.
    pub(crate) fn connect(&self, name: &str) -> TcpStream {
        self.connect_to(name, self.web.address)
    }

    pub(crate) fn connect_to(&self, name: &str, destination: SocketAddr) -> TcpStream {
        if !name.is_empty() {
            self.look_up(name);
        }
        self.kernel().origin = Some(origin(name, destination));
        connect(self.network.proxy_port())
    }

    /// Takes the decisions so far, each as `verdict action resource [rules]`.
    pub(crate) fn events(&self) -> Vec<String> {
        std::mem::take(&mut self.kernel().decisions).iter().map(describe).collect()
    }

    /// [`Fixture::events`], once the run has ended.
    pub(crate) fn final_events(self) -> Vec<String> {
        drop(self.network);
        self.kernel.state().decisions.iter().map(describe).collect()
    }

    /// [`Fixture::events`], without the permitted lookups.
    pub(crate) fn proxy_events(&self) -> Vec<String> {
        self.events().into_iter().filter(|event| !event.starts_with("allow resolve")).collect()
    }
}

pub(crate) fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub(crate) fn query(name: &str, kind: RecordType) -> Message {
    let mut message = Message::query();
    message.add_query(Query::query(Name::from_ascii(format!("{name}.")).unwrap(), kind));
    message
}

fn origin(host: &str, destination: SocketAddr) -> Origin {
    let (process, program) = (ProcessId { pid: 7, started: 1 }, b"/usr/bin/client".to_vec());
    Origin { process, program, destination, host: host.to_owned(), is_decided: true, once: None }
}

fn describe(decision: &Decision) -> String {
    let resource = match &decision.resource {
        Resource::Name { host, addresses } => format!("{host} {addresses:?}"),
        Resource::Endpoint { host, .. } => format!("{host:?}"),
        Resource::Http { scheme, host, method, path, .. } => {
            format!("{method} {scheme}://{host}{path}")
        }
        Resource::Tool { server, name } => format!("{server}/{name}"),
        other => format!("{other:?}"),
    };
    let rules = match &decision.rules {
        Rules::Builtin(builtin) => builtin.id().to_owned(),
        // The id of the rule that permits all HTTP is not this crate's business.
        Rules::Named(ids) => {
            Vec::from_iter(ids.iter().filter(|id| *id != "builtin:http").cloned()).join(" ")
        }
        other => panic!("{other:?}"),
    };
    format!("{} {} {resource} [{rules}]", decision.verdict.name(), decision.action.name())
}
