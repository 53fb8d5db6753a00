//! What the proxy knows of a run's models: where they are, what has been said, and what it has cost.

mod meter;
mod servers;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, OnceLock};

use cerco_model::{Budget, Conversations, McpServer, Price, Prices, Tools};
use cerco_policy::Policy;
use serde::{Deserialize, Serialize};

pub use self::meter::Accounts;
pub(crate) use self::meter::{Meter, Share};
pub use self::servers::ModelServer;

/// How a run's traffic with models is read and limited.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelSettings {
    pub agent: String,
    pub servers: Vec<ModelServer>,
    pub mcp_servers: Vec<McpServer>,
    pub budget: Option<Budget>,
    pub daily_budget: Option<Budget>,
    /// The user's own.
    pub prices: BTreeMap<String, Price>,
}

impl ModelSettings {
    pub fn has_budget(&self) -> bool {
        self.budget.or(self.daily_budget).is_some()
    }

    /// Whether a request that can't be read is refused.
    pub fn must_read(&self, policy: &Policy) -> bool {
        self.has_budget() || policy.has_tool_rules()
    }

    /// The names whose TLS is ended for the sake of a model alone.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.servers.iter().filter(|it| it.is_sought && it.is_secure).map(|it| it.host.as_str())
    }

    fn plain(&self) -> impl Iterator<Item = &ModelServer> {
        self.servers.iter().filter(|it| it.is_sought && !it.is_secure)
    }

    /// The addresses of servers that speak plain HTTP and have no name.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.plain().filter_map(|server| server.host.parse().ok())
    }

    /// Whether a server that speaks plain HTTP is at some port of this name or address.
    pub(crate) fn has_plain_server(&self, name: &str, address: IpAddr) -> bool {
        self.plain().any(|server| server.host == name || server.host.parse() == Ok(address))
    }

    /// That server, if it is at `to`, an address with these `names`.
    pub(crate) fn plain_server(&self, names: &[String], to: SocketAddr) -> Option<&ModelServer> {
        let is_there =
            |it: &&ModelServer| names.contains(&it.host) || it.host.parse() == Ok(to.ip());
        self.plain().filter(|it| it.port == to.port()).find(is_there)
    }

    /// The server that has proved `name`, at any port.
    pub(crate) fn secure_server(&self, name: &str) -> Option<&ModelServer> {
        self.servers.iter().find(|it| it.is_secure && it.host == name)
    }
}

pub(crate) struct Models {
    pub(crate) settings: ModelSettings,
    pub(crate) meter: Meter,
    knowledge: OnceLock<Knowledge>,
}

/// What takes a moment to load, which a run without a model is spared.
pub(crate) struct Knowledge {
    pub(crate) prices: Prices,
    pub(crate) tools: Tools,
    pub(crate) conversations: Mutex<Conversations>,
}

impl Models {
    pub(crate) fn new(settings: ModelSettings) -> Self {
        Self {
            meter: Meter::new(settings.budget, settings.daily_budget),
            settings,
            knowledge: OnceLock::new(),
        }
    }

    pub(crate) fn knowledge(&self) -> &Knowledge {
        let ModelSettings { agent, mcp_servers, prices, .. } = &self.settings;
        self.knowledge.get_or_init(|| Knowledge {
            prices: Prices::with(prices),
            tools: Tools::new(agent, mcp_servers.clone()),
            conversations: Conversations::new(agent).into(),
        })
    }
}
