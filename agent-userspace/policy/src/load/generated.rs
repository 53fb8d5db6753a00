//! The rules that cerco writes itself.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};
use cerco_core::{IPC, KEYRING};

use super::places::{Host, utf8};
use super::selection::{Selection, Setting};
use super::template::one_of;
use crate::meaning::Network;
use crate::{Error, write};

/// Through these, a lookup would pass by the run's resolver.
const RESOLVER_SOCKETS: [&str; 3] = [
    "/var/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/systemd/resolve/io.systemd.Resolve.Monitor",
];

fn entity(path: &Path) -> Result<String, Error> {
    let is_special = [KEYRING, IPC].map(Path::new).contains(&path);
    let path = if is_special { path.into() } else { absolute(path)? };
    Ok(format!("Path::{}", write::string(utf8(&path)?)))
}

fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|error| Error::new(format!("can't place {path:?}: {error}")))
}

pub(super) fn entities(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<String, Error> {
    let entities = paths.into_iter().map(|path| entity(path.as_ref()));
    Ok(format!("[{}]", entities.collect::<Result<Vec<_>, _>>()?.join(", ")))
}

/// The rules of every policy. `loaded` are the policy files and folders that it was read from.
pub(super) fn builtins(
    selection: &Selection,
    setting: &Setting,
    loaded: &[PathBuf],
) -> Result<String, Error> {
    let mut text = String::new();
    let own =
        [("socket", "connectUnix", &setting.own_socket), ("bundle", "read", &setting.own_bundle)];
    let mut exceptions = String::new();
    for (name, action, path) in own {
        let Some(file) = path.as_deref().map(entity).transpose()? else { continue };
        _ = write!(
            exceptions,
            "\nunless {{ action == Action::\"{action}\" && resource == {file} }}"
        );
        _ = writeln!(
            text,
            r#"@id("builtin:own-{name}")
permit (principal, action == Action::"{action}", resource == {file});"#
        );
    }
    if !setting.protected.is_empty() {
        _ = writeln!(
            text,
            r#"@id("builtin:cerco-files")
@reason("A run can't reach cerco's trace, keys, settings or sockets.")
@severity("critical")
forbid (principal, action, resource)
when {{ resource in {} }}{exceptions};"#,
            entities(&setting.protected)?
        );
    }
    if !loaded.is_empty() {
        _ = writeln!(
            text,
            r#"@id("builtin:policy-files")
@reason("A run can't change its own policy.")
@severity("critical")
forbid (principal, action in Action::"modify", resource)
when {{ resource in {} }};"#,
            entities(loaded)?
        );
    }
    if !selection.settings_files.is_empty() {
        _ = writeln!(
            text,
            r#"@id("builtin:project-settings")
@reason("Only the user can make or change cerco.toml, and the policy files that it names.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {{ resource in {} }};"#,
            entities(std::collections::BTreeSet::from_iter(&selection.settings_files))?
        );
    }
    _ = writeln!(
        text,
        r#"@id("builtin:resolver-bypass")
@reason("Names are looked up through the run's own resolver.")
@severity("low")
forbid (principal, action == Action::"connectUnix", resource)
when {{ resource in {} }};
@id("builtin:http")
permit (principal, action == Action::"http", resource);
@id("builtin:tool")
permit (principal, action == Action::"tool", resource);"#,
        entities(RESOLVER_SOCKETS)?
    );
    // Programs open `/dev/stdout` and their terminal again by name.
    for (name, action, paths) in
        [("input", "read", &setting.inputs), ("output", "write", &setting.outputs)]
    {
        if !paths.is_empty() {
            _ = writeln!(
                text,
                r#"@id("builtin:own-{name}")
permit (principal, action == Action::"{action}", resource) when {{ {}.contains(resource) }};"#,
                entities(paths)?
            );
        }
    }
    if let Some(binary) = &setting.own_binary {
        _ = writeln!(
            text,
            r#"@id("builtin:own-binary")
permit (principal, action in [Action::"read", Action::"exec"], resource == {});"#,
            entity(binary)?
        );
    }
    Ok(text)
}

/// Cedar can't ask whether the resource is above a literal, so the folders are listed.
pub(super) fn workspace_parents(host: &Host) -> Result<String, Error> {
    let parents: Vec<_> = host.workspace.ancestors().skip(1).collect();
    if parents.is_empty() {
        return Ok(String::new());
    }
    let directly_in = parents.iter().map(|parent| {
        let folder = write::pattern(utf8(parent)?.trim_end_matches('/'));
        Ok(format!(r#"(resource.path like "{folder}/*" && !(resource.path like "{folder}/*/*"))"#))
    });
    Ok(format!(
        r#"@id("workspace-parents")
permit (principal, action == Action::"read", resource)
when {{
  {}.contains(resource) ||
  ({} &&
   ({}))
}};
"#,
        entities(&parents)?,
        one_of(Catalog::get().all(Fact::ProjectFiles), "resource.name").concat(),
        directly_in.take(8).collect::<Result<Vec<_>, Error>>()?.join(" ||\n    ")
    ))
}

const EVERY_RIGHT: &str = r#"[Action::"read", Action::"modify", Action::"exec"]"#;

/// The permits of `--read`, `--write` and `--expose`.
pub(super) fn handed_in(selection: &Selection) -> Result<String, Error> {
    let mut rules = std::collections::BTreeSet::new();
    let reads =
        selection.reads.iter().map(|it| ("read", r#"[Action::"read", Action::"exec"]"#, it));
    for (flag, actions, path) in
        reads.chain(selection.writes.iter().map(|it| ("write", EVERY_RIGHT, it)))
    {
        let id = write::string(&format!("{flag}:{}", utf8(path)?.replace(char::is_control, "?")));
        let place = entity(path)?;
        rules.insert(format!(
            "@id({id})\npermit (principal, action in {actions}, resource in {place});\n"
        ));
    }
    rules.extend(selection.exposed.iter().map(|port| {
        format!(
            "@id(\"expose:{port}\")\npermit (principal, action == Action::\"listen\", resource)\n\
             when {{ resource.port == {port} }};\n"
        )
    }));
    Ok(rules.into_iter().collect())
}

/// The permits for the run's SSH agent. A policy with no base gets them only by asking.
pub(super) fn ssh_agent(selection: &Selection, setting: &Setting) -> Result<String, Error> {
    let is_wanted = !selection.ssh.is_empty() || !selection.presets.iter().any(|it| it == "none");
    let Some(socket) = setting.ssh_socket.as_ref().filter(|_| is_wanted) else {
        return Ok(String::new());
    };
    Ok(format!(
        r#"@id("ssh-agent")
permit (principal, action in [Action::"read", Action::"exec", Action::"connectUnix"], resource in {});"#,
        entity(&socket.with_file_name(""))?
    ))
}

/// Fails unless `--allow-host` can permit this `HOST[:PORT]`.
pub fn check_host(written: &str) -> Result<(), Error> {
    AllowedHost::parse(written).map(drop)
}

/// One `--allow-host`, or the address of one `--ssh`.
#[derive(PartialEq, Eq)]
pub(super) struct AllowedHost {
    id: String,
    pub(super) condition: String,
    pub(super) is_address: bool,
}

impl AllowedHost {
    pub(super) fn parse(written: &str) -> Result<Self, Error> {
        let refuse = |why: &str| {
            Error::new(format!("can't allow the host {written:?}: {why}"))
                .hint("write example.com, example.com:443, *.example.com, 10.0.0.0/8 or [::1]:5432")
        };
        let name = written.trim().to_lowercase();
        if name.contains("://") {
            return Err(refuse("that URL doesn't say which port it means"));
        }
        let (host, port) = match name.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
            _ => (name.as_str(), None),
        };
        let address = host.trim_start_matches('[').trim_end_matches(']');
        let network = Network::parse(address);
        let host = host.strip_suffix('.').unwrap_or(host);
        let domain = host.strip_prefix("*.").unwrap_or(host);
        let is_label = |label: &str| {
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            (1..64).contains(&label.len()) && label.bytes().all(allowed)
        };
        let numeric = domain.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let mut condition = match network {
            Some(network) if network.is_mapped() => return Err(refuse("write it as IPv4")),
            Some(network) => format!("resource.ip.isInRange(ip(\"{network}\"))"),
            None if numeric || domain.len() > 253 || !domain.split('.').all(is_label) => {
                return Err(refuse("that is no ASCII host name or address"));
            }
            None if domain == host => format!("resource.host == \"{host}\""),
            None => format!("resource.host like \"{host}\""),
        };
        if let Some(port) = port {
            let port = port.parse::<std::num::NonZeroU16>();
            _ = write!(condition, " && resource.port == {}", port.map_err(|_| refuse("bad port"))?);
        }
        Ok(Self { condition, is_address: network.is_some(), id: format!("allow-host:{name}") })
    }

    /// The host proves itself by its key, so it may be at a private address. The web's ports
    /// would give a run more there than a login.
    pub(super) fn for_ssh(address: &str) -> Result<Self, Error> {
        let host = Self::parse(address)?;
        let is_address =
            host.is_address || !(address.ends_with(":80") || address.ends_with(":443"));
        Ok(Self { id: format!("ssh:{address}"), is_address, ..host })
    }

    pub(super) fn permit(&self) -> String {
        let (id, condition) = (write::string(&self.id), &self.condition);
        format!(
            "@id({id})\npermit (principal, action == Action::\"connect\", resource)\n\
             when {{ {condition} }};\n"
        )
    }
}
