//! The rules for the servers that the user's set-up names, such as a model's or a registry's.

use std::fmt::Write;

use cerco_catalog::Catalog;

use super::generated::AllowedHost;
use super::selection::Setting;

/// Those of the run's presets: the preset, the server as it was written, and its condition.
pub(super) struct Servers<'a>(Vec<(&'a str, &'a str, AllowedHost)>);

impl<'a> Servers<'a> {
    pub(super) fn of(setting: &'a Setting, presets: &[&str]) -> Self {
        let loaded = setting.servers.iter().filter(|(tool, _)| presets.contains(&tool.as_str()));
        let parsed = loaded.filter_map(|(tool, server)| {
            Some((tool.as_str(), server.as_str(), AllowedHost::parse(server).ok()?))
        });
        Self(parsed.collect())
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = &AllowedHost> {
        self.0.iter().map(|(.., host)| host)
    }

    pub(super) fn rules(&self, preset: &str) -> String {
        let mut text = String::new();
        for (_, server, AllowedHost { condition, is_address, .. }) in
            self.0.iter().filter(|it| it.0 == preset)
        {
            _ = writeln!(
                text,
                r#"@id("{preset}-server:{server}")
permit (principal, action == Action::"connect", resource) when {{ {condition} }};"#
            );
            let (host, port) = server.rsplit_once(':').unwrap_or_default();
            // No certificate tells such a server from one that the run starts in its place.
            if Catalog::get().is_agent(preset) && (*is_address || host == "localhost") {
                _ = writeln!(
                    text,
                    r#"@id("no-{preset}-server:{server}")
@reason("The agent's key is sent to this port.")
forbid (principal, action == Action::"listen", resource) when {{ resource.port == {port} }};"#
                );
            }
        }
        text
    }
}
