//! A request as people type it, for `check` and for test cases.

use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cerco_catalog::{ANY_TEMPORARY, PRIVATE_HOME, TMPDIR, private_home};
use cerco_core::context::is_shared;
use cerco_core::event::{FileContext, Resource};
use cerco_core::story::tool_name;
use cerco_core::{Action, Builtin, MAX_PATH, Protocol, last_part};
use cerco_policy::{HostMounts, Mount, Policy, Ruling, Setting, special_root};
use cerco_project::typed;

/// Stands for a name's address, which is never looked up. It is public, and nobody's.
const SOME_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));

#[derive(clap::Args, Debug)]
pub(super) struct Question {
    /// read, write, create, delete, setAttributes, exec, connect, connectUnix, listen, http, resolve or tool
    #[arg(value_parser = action)]
    pub(super) action: Action,
    /// A path (from the workspace), a program, HOST[:PORT], a URL, a name, or [SERVER/]TOOL
    resource: OsString,
    /// For exec, the program's arguments. Put -- before any that start with a dash
    arguments: Vec<OsString>,
    /// For exec, the name it is called by [default: the last part of RESOURCE]
    #[arg(long, value_name = "NAME")]
    command: Option<OsString>,
    /// The program that asks
    #[arg(long, value_name = "PATH")]
    program: Option<OsString>,
    /// A mark that the run already holds
    #[arg(long = "mark", value_name = "NAME")]
    marks: Vec<String>,
    /// The run itself made the file, or listens there
    #[arg(long)]
    same_run: bool,
    /// The file is a git config whose new content names nothing to run
    #[arg(long)]
    harmless_config: bool,
    /// The file has another name [default: as it does here]
    #[arg(long)]
    hard_linked: bool,
    /// What is made or removed holds nothing
    #[arg(long)]
    empty: bool,
    /// The file's folder ignores case [default: as it does here]
    #[arg(long)]
    ignores_case: bool,
    /// The address that HOST resolves to [default: a public one]
    #[arg(long, value_name = "ADDRESS")]
    ip: Option<IpAddr>,
    /// tcp, udp or icmp
    #[arg(long, default_value = "tcp", value_parser = protocol)]
    protocol: Protocol,
    /// For http, the method
    #[arg(long, default_value = "GET")]
    method: String,
}

/// A question as a run would put it, and the policy's ruling.
pub(super) struct Answer {
    pub(super) resource: Resource,
    pub(super) ruling: Ruling,
    /// For `http`, whether the connection under it would be denied.
    pub(super) unreachable: bool,
}

fn action(name: &str) -> Result<Action, &'static str> {
    let plain = name.replace(['-', '_'], "");
    (Action::ALL.into_iter().filter(|action| *action != Action::System))
        .find(|action| action.name().eq_ignore_ascii_case(&plain))
        .ok_or(
            "the actions are read, write, create, delete, setAttributes, exec, connect, \
             connectUnix, listen, http, resolve and tool",
        )
}

fn protocol(name: &str) -> Result<Protocol, &'static str> {
    Protocol::from_name(&name.to_lowercase()).ok_or("the protocols are tcp, udp and icmp")
}

impl Question {
    pub(super) fn ask(&self, policy: &Policy, setting: &Setting) -> Result<Answer> {
        if let Some(mark) = self.marks.iter().find(|mark| !policy.marks().contains(mark)) {
            bail!("no rule sets the mark {mark:?}; the policy's marks are {:?}", policy.marks());
        }
        ensure!(
            self.action == Action::Exec || self.arguments.is_empty(),
            "only exec takes arguments"
        );
        let paths = Paths { setting, mounts: HostMounts::read()? };
        let resource = self.resource(&paths)?;
        let program = self.program.as_deref().map(|name| paths.program(name)).transpose()?;
        let program = program.unwrap_or_else(|| b"/unknown-program".into());
        let decide = |action, resource: &Resource| {
            policy.decide(action, resource, &program, policy.mark_bits(&self.marks))
        };
        let ruling = match &resource {
            Resource::File { path, .. } | Resource::Program { path, .. }
                if path.len() > MAX_PATH =>
            {
                let rules = vec![Builtin::Unnameable.id().into()];
                Ruling { builtin: true, rules, ..Ruling::default() }
            }
            _ => decide(self.action, &resource),
        };
        let unreachable = match &resource {
            Resource::Http { host, port, .. } => {
                !decide(Action::Connect, &self.endpoint(host, *port, Protocol::Tcp)).allowed
            }
            _ => false,
        };
        Ok(Answer { resource, ruling, unreachable })
    }

    fn resource(&self, paths: &Paths) -> Result<Resource> {
        let written = self.resource.as_os_str();
        ensure!(!written.is_empty(), "the resource is empty");
        let text = || written.to_str().context("the resource is not UTF-8");
        let file = |path: Vec<u8>| Resource::File { context: self.context(&path, paths), path };
        Ok(match self.action {
            Action::Create | Action::Delete => file(paths.name(written)),
            Action::Exec => Resource::Program {
                path: paths.program(written)?,
                context: self.context(&paths.program(written)?, paths),
                command: last_part(self.command.as_deref().unwrap_or(written).as_bytes()).into(),
                arguments: self.arguments.iter().map(|each| each.as_bytes().into()).collect(),
            },
            Action::ConnectUnix => {
                Resource::Socket { path: paths.target(written), same_run: self.same_run }
            }
            Action::Connect | Action::Listen => {
                let named = text()?.split_once("://");
                let named = named.and_then(|(name, place)| Some((protocol(name).ok()?, place)));
                let (protocol, place) = named.unwrap_or((self.protocol, text()?));
                let (host, port) = host_and_port(place)?;
                let usual = if protocol == Protocol::Icmp { 0 } else { 443 };
                self.endpoint(&host, port.unwrap_or(usual), protocol)
            }
            Action::Http => self.request(text()?)?,
            Action::Resolve => {
                Resource::Name { host: host_and_port(text()?)?.0, addresses: vec![] }
            }
            Action::Tool => {
                let (server, name) = text()?.rsplit_once('/').unwrap_or(("", text()?));
                Resource::Tool { server: server.into(), name: name.into() }
            }
            _ => file(paths.target(written)),
        })
    }

    fn context(&self, path: &[u8], paths: &Paths) -> FileContext {
        let path = Path::new(OsStr::from_bytes(path));
        let is_shared = |folder: &Path| folder.metadata().is_ok_and(|it| is_shared(it.mode()));
        let is_new = self.action == Action::Create && path.symlink_metadata().is_err();
        FileContext {
            same_run: self.same_run || (is_new && path.parent().is_some_and(is_shared)),
            harmless_config: self.harmless_config,
            empty: self.empty,
            hard_linked: self.hard_linked
                || (self.action == Action::Write
                    && path.metadata().is_ok_and(|it| it.is_file() && it.nlink() > 1)),
            ignores_case: self.ignores_case
                || paths.mounts.mount_of(path).is_some_and(Mount::may_ignore_case)
                || cerco_linux::is_casefolded(path),
        }
    }

    fn endpoint(&self, host: &str, port: u16, protocol: Protocol) -> Resource {
        let localhost = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        let (host, ip) = match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
            // /etc/hosts gives these a name.
            Ok(ip) if localhost.contains(&ip) => ("localhost", ip),
            Ok(ip) => ("", ip),
            Err(_) if host == "localhost" => (host, self.ip.unwrap_or(localhost[0])),
            Err(_) => (host, self.ip.unwrap_or(SOME_ADDRESS)),
        };
        let host = if self.action == Action::Listen { "" } else { host };
        Resource::Endpoint { host: host.into(), ip, port, protocol, same_run: self.same_run }
    }

    /// Reads `[METHOD ]URL`.
    fn request(&self, text: &str) -> Result<Resource> {
        let (method, url) = text.split_once(' ').unwrap_or((&self.method, text));
        let (scheme, rest, usual) = match url.split_once("://") {
            Some((scheme @ "http", rest)) => (scheme, rest, 80),
            Some((scheme @ "https", rest)) => (scheme, rest, 443),
            _ => bail!("{url:?} is not a URL; write it like https://example.com/path"),
        };
        let rest = rest.split('#').next().unwrap_or(rest);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = host_and_port(authority)?;
        let (path, query) = cerco_net::normalise_target(&format!("/{path}"), query);
        Ok(Resource::Http {
            scheme: scheme.into(),
            host,
            port: port.unwrap_or(usual),
            method: method.to_uppercase(),
            path,
            query,
        })
    }
}

fn host_and_port(text: &str) -> Result<(String, Option<u16>)> {
    let text = &*if text.contains("://") { typed::hosts(text).join(" ") } else { text.into() };
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    };
    let port = port.map(|port| port.parse().with_context(|| format!("{port:?} is not a port")));
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let is_name = !host.is_empty() && !host.contains(['/', ':', ' ', '@']);
    ensure!(is_name || host.parse::<IpAddr>().is_ok(), "{text:?} is not HOST[:PORT]");
    Ok((host, port.transpose()?))
}

/// Names files as the kernel would.
struct Paths<'a> {
    setting: &'a Setting,
    mounts: HostMounts,
}

impl Paths<'_> {
    /// None for what has no path on the host.
    fn absolute(&self, written: &OsStr) -> Option<PathBuf> {
        let path = Path::new(written);
        let Setting { home, workspace, .. } = self.setting;
        let own = [(PRIVATE_HOME, private_home(home, workspace)), (TMPDIR, ANY_TEMPORARY.into())];
        if let Some((word, folder)) = own.iter().find(|(word, _)| path.starts_with(word)) {
            return Some(folder.iter().chain(path.strip_prefix(word).ok()?).collect());
        }
        match path.strip_prefix("~") {
            _ if special_root(&written.to_string_lossy()).is_some() => None,
            Ok(rest) => Some(self.setting.home.join(rest)),
            Err(_) => Some(self.setting.workspace.join(path)),
        }
    }

    /// What the path leads to.
    fn target(&self, written: &OsStr) -> Vec<u8> {
        let real = self.absolute(written).map(|path| self.mounts.real_path(&path));
        real.map_or(written.into(), PathBuf::into_os_string).into_vec()
    }

    /// The name itself, even if it is a link.
    fn name(&self, written: &OsStr) -> Vec<u8> {
        let path = self.absolute(written);
        match path.as_ref().and_then(|path| path.parent().zip(path.file_name())) {
            Some((folder, name)) => {
                self.mounts.real_path(folder).join(name).into_os_string().into_vec()
            }
            None => self.target(written),
        }
    }

    /// Looks for a bare name in `PATH`.
    fn program(&self, written: &OsStr) -> Result<Vec<u8>> {
        if written.as_bytes().contains(&b'/') || self.absolute(written).is_none() {
            return Ok(self.target(written));
        }
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join(written));
        let found = (candidates.find(|candidate| candidate.is_file()))
            .with_context(|| format!("{written:?} is not in PATH; give the program's path"))?;
        Ok(self.target(found.as_os_str()))
    }
}

/// The resource on one line, safe to print.
pub(super) fn describe(resource: &Resource) -> String {
    let text = |bytes: &[u8]| cerco_trace::printable(bytes).into_owned();
    match resource {
        Resource::File { path, .. }
        | Resource::Socket { path, .. }
        | Resource::Program { path, .. } => text(path),
        Resource::Endpoint { host, ip, port, .. } if host.is_empty() => {
            std::net::SocketAddr::new(*ip, *port).to_string()
        }
        Resource::Endpoint { host, port, .. } => text(format!("{host}:{port}").as_bytes()),
        Resource::Http { scheme, host, port, method, path, query } => {
            let mark = if query.is_empty() { "" } else { "?" };
            text(format!("{method} {scheme}://{host}:{port}{path}{mark}{query}").as_bytes())
        }
        Resource::Name { host: name, .. } | Resource::Other { text: name } => text(name.as_bytes()),
        Resource::Tool { server, name } => text(tool_name(server, name).as_bytes()),
        Resource::Step(_) => String::new(),
    }
}
