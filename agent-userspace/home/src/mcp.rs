//! Finds the MCP servers that an agent will start or call.

use std::path::Path;

use cerco_catalog::{Catalog, Fact};
use cerco_core::last_part;
use cerco_core::story::{Call, command_print};
use cerco_model::McpServer;
use serde_json::Value;

use crate::document;
use crate::folder::read_users;
use crate::keys::server;
use crate::layout::{Layout, Start, relative};

const TABLES: [&str; 3] = ["mcpServers", "mcp_servers", "mcp"];
/// Claude Code's, which takes files or JSON.
const OPTION: &str = "--mcp-config";
const MOST: usize = 256;

/// `is_private` if the agent has its settings in the private home.
pub(crate) fn servers(
    layout: &Layout,
    agent: &str,
    is_private: bool,
    start: &Start<'_>,
) -> Vec<McpServer> {
    let read = |path: &Path| document::parse(path.as_os_str(), &read_users(path)?);
    let files =
        Catalog::get().of(agent, Fact::McpSettings).iter().map(|item| match item.halves() {
            (place, _) if place.starts_with('.') => layout.workspace.join(place),
            (place, _) if is_private => layout.private.join(relative(place)),
            (place, "") => layout.users(agent, place),
            (place, usual) => {
                layout.moved(agent, place).unwrap_or_else(|| layout.users(agent, usual))
            }
        });
    let words = start.words.iter().filter_map(|word| word.to_str());
    let given = words.skip_while(|word| !word.starts_with(OPTION)).filter_map(|word| {
        let value = word.trim_start_matches(OPTION).trim_start_matches('=');
        serde_json::from_str(value).ok().or_else(|| read(value.as_ref()))
    });
    let mut found = Vec::new();
    files.filter_map(|file| read(&file)).chain(given).for_each(|tree| visit(&tree, &mut found));
    found
}

fn visit(tree: &Value, found: &mut Vec<McpServer>) {
    for (key, inner) in tree.as_object().into_iter().flatten() {
        if !TABLES.contains(&key.as_str()) {
            visit(inner, found);
            continue;
        }
        for server in inner.as_object().into_iter().flatten().filter_map(describe) {
            if found.len() < MOST && !found.contains(&server) {
                found.push(server);
            }
        }
    }
}

fn describe((name, entry): (&String, &Value)) -> Option<McpServer> {
    let lists = [&entry["command"], &entry["args"]]
        .map(|it| it.as_array().map_or(std::slice::from_ref(it), |all| all));
    let mut words = lists.into_iter().flatten().filter_map(Value::as_str).map(str::as_bytes);
    let command =
        words.next().map(|program| command_print([last_part(program)].into_iter().chain(words)));
    let url = ["url", "httpUrl"].iter().find_map(|key| entry[key].as_str());
    let host = url.and_then(server).map(|(host, _)| host.to_ascii_lowercase());
    let fits = name.len().max(host.as_ref().map_or(0, String::len)) <= Call::LONGEST_NAME;
    (fits && entry.is_object()).then(|| McpServer { name: name.clone(), command, host })
}
