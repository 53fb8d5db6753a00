//! From a call as the model wrote it to the tools that rules see, whichever agent named them.

use cerco_catalog::{Catalog, Fact};
use cerco_core::story::Call;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::answer::RawCall;
use crate::arguments::Kept;
use crate::json::start;
use crate::script::{Script, every_name};

/// The tool that takes a script, which calls the others.
const SCRIPT_TOOL: &str = "exec";
const OTHER_AGENTS: &str = "other-agents";

/// One that an agent's settings name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    pub name: String,
    /// The [print](cerco_core::story::command_print) of what starts it, if it is a program.
    pub command: Option<u64>,
    /// Otherwise, where it is.
    pub host: Option<String>,
}

/// A tool, as rules see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    pub server: String,
    pub name: String,
}

/// A call, ready to be judged and recorded.
pub struct Named {
    /// It has yet to get its numbers and its fate.
    pub call: Call,
    /// Each tool that it could be a call of. All must be permitted.
    pub readings: Vec<Tool>,
    /// Whether it could be a call of any other too.
    pub is_opaque: bool,
}

/// The tools of one run's agent.
pub struct Tools {
    /// What comes before a server's name, and what after.
    around: (&'static str, &'static str),
    servers: Vec<McpServer>,
}

/// Agents replace what a tool's name can't have, each in its own way.
fn plain(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}

impl Tools {
    pub fn new(agent: &str, servers: Vec<McpServer>) -> Self {
        let prefix = [agent, OTHER_AGENTS]
            .iter()
            .find_map(|it| Catalog::get().of(it, Fact::McpPrefix).first());
        Self {
            around: prefix.and_then(|it| it.text().split_once("{}")).unwrap_or_default(),
            servers,
        }
    }

    /// What `raw` calls: one tool, or each of those in a script.
    pub fn name(&self, raw: &RawCall) -> Vec<Named> {
        let readings = match raw.namespace.trim_end_matches('_') {
            server if raw.is_hosted => vec![Tool { server: server.into(), name: raw.name.clone() }],
            group if group.starts_with("mcp__") => {
                self.readings(&format!("{group}__{}", raw.name.trim_start_matches('_')))
            }
            _ => self.readings(&raw.name),
        };
        let Some(source) = raw.arguments.as_str().filter(|_| raw.name == SCRIPT_TOOL) else {
            return vec![self.named(raw, readings, &raw.arguments)];
        };
        let script = Script::read(source);
        let inner = script
            .calls
            .iter()
            .map(|(name, strings)| self.named(raw, self.readings(name), strings));
        let mut all = Vec::from_iter(inner);
        if all.is_empty() {
            all.push(self.named(raw, readings.clone(), &raw.arguments));
        }
        // The first answers for the script, and for whatever else it may call.
        let others = every_name(source).filter(|name| script.calls.iter().all(|it| it.0 != *name));
        let others = Vec::from_iter(others.take(256).flat_map(|name| self.readings(name)));
        all[0].is_opaque = script.is_opaque || others.len() >= 256;
        all[0].readings.extend(readings.into_iter().chain(others));
        all
    }

    /// Never empty.
    fn readings(&self, name: &str) -> Vec<Tool> {
        let (name, (before, after)) = (start(name, Call::LONGEST_NAME), self.around);
        let of_server = |server: &McpServer| {
            let prefix = plain(&[before, &server.name, after].concat());
            let (head, rest) = name.split_at_checked(prefix.len())?;
            (plain(head) == prefix).then(|| Tool { server: server.name.clone(), name: rest.into() })
        };
        let mut readings = Vec::from_iter(self.servers.iter().filter_map(of_server));
        readings.sort_by_key(|tool| tool.name.len());
        if readings.is_empty() {
            let parts = name
                .strip_prefix(before)
                .filter(|_| !before.is_empty())
                .and_then(|it| it.split_once(after));
            let (server, name) = parts.unwrap_or(("", name));
            readings.push(Tool { server: server.into(), name: name.into() });
        }
        readings
    }

    fn named(&self, raw: &RawCall, readings: Vec<Tool>, arguments: &Value) -> Named {
        let (Kept { shown, mut clues, .. }, Tool { server, name }) =
            (Kept::of(arguments), readings[0].clone());
        clues.hosts.extend(
            self.servers.iter().find(|it| it.name == server).and_then(|it| it.host.clone()),
        );
        let call = Call {
            id: raw.id.clone(),
            tool: name,
            server,
            arguments: Some(shown),
            clues,
            ..Call::default()
        };
        Named { call, readings, is_opaque: false }
    }
}
