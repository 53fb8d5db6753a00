//! What a question is about, and the permits that could answer it.

use std::net::SocketAddr;
use std::path::Path;

use cerco_core::event::Resource;
use cerco_core::{Action, IPC, KEYRING, Protocol};
use cerco_policy::write::narrowest_permit;
use cerco_project::Grant;
use cerco_trace::{printable, shell_words};

/// A longer one can't be read in a question, and could push the rest off the screen.
const LONGEST_PATH: usize = 1024;

const CHANGES: [Action; 4] = [Action::Write, Action::Create, Action::Delete, Action::SetAttributes];

#[derive(Clone)]
pub(crate) struct Subject {
    /// Operations with the same words are one question.
    pub(crate) words: String,
    pub(crate) action: Action,
    pub(crate) resource: Resource,
    /// The option that permits it, if one does so without handing over a whole home.
    pub(crate) grant: Option<Grant>,
    /// The same for the folder that it is in.
    pub(crate) folder: Option<Grant>,
}

/// The option that permits an operation, for a user with this real `home`.
pub fn grant_for(action: Action, resource: &Resource, home: &Path) -> Option<Grant> {
    Subject::of(action, resource.clone(), home)?.grant
}

/// Whether `--allow-host` would read it as one name, and a connection to it could be meant.
fn is_plain_name(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or_default();
    !last.starts_with(|it: char| it.is_ascii_digit())
        && !name.contains(['*', ':', '/'])
        && !name.starts_with('_')
        && last != "arpa"
        && cerco_policy::check_host(name).is_ok()
}

fn path_grant(action: Action, path: &Path, home: &Path) -> Option<Grant> {
    let is_special = [KEYRING, IPC].map(Path::new).contains(&path);
    let is_plain =
        path.is_absolute() && !path.starts_with("/proc") && !path.to_str()?.contains(['*', '$']);
    let is_change = CHANGES.contains(&action) || is_special;
    let grant = if is_change { Grant::Write } else { Grant::Read };
    // `/tmp` and `/dev` hold what is other programs', as a home does.
    let is_wide = home.starts_with(path) || path.parent() == Some(Path::new("/"));
    (is_special || is_plain && !is_wide).then(|| grant(path.into()))
}

impl Subject {
    /// None if no permit could be written for it, or none be shown.
    pub(crate) fn of(action: Action, resource: Resource, home: &Path) -> Option<Self> {
        let (words, grant, folder) = match &resource {
            Resource::File { path, .. }
            | Resource::Program { path, .. }
            | Resource::Socket { path, .. } => {
                let path = str::from_utf8(path)
                    .ok()
                    .filter(|it| printable(it.as_bytes()).len() <= LONGEST_PATH)?;
                let verb = match action {
                    Action::Read => "read",
                    Action::Exec => "run",
                    Action::ConnectUnix => "connect to the socket",
                    _ => "change",
                };
                let grant =
                    |path| path_grant(action, path, home).filter(|_| action != Action::ConnectUnix);
                let words = format!("{verb} {}", shell_words(&[path.into()]));
                (words, grant(Path::new(path)), Path::new(path).parent().and_then(grant))
            }
            Resource::Endpoint { ip, port, protocol, .. } if action == Action::Listen => {
                let words =
                    format!("accept {} at {}", protocol.name(), SocketAddr::new(*ip, *port));
                (words, (*port != 0).then_some(Grant::Expose(*port)), None)
            }
            Resource::Endpoint { host, ip, port, protocol, .. }
                if host.is_empty() || is_plain_name(host) =>
            {
                let place = if host.is_empty() {
                    SocketAddr::new(ip.to_canonical(), *port).to_string()
                } else {
                    format!("{host}:{port}")
                };
                let words = match protocol {
                    Protocol::Tcp => format!("connect to {place}"),
                    Protocol::Udp => format!("send UDP to {place}"),
                    Protocol::Icmp => {
                        format!("ping {}", place.strip_suffix(":0").unwrap_or(&place))
                    }
                };
                (words, (*port != 0).then_some(Grant::Host(place)), None)
            }
            // With no port to go by, it is for HTTPS.
            Resource::Name { host, .. } if is_plain_name(host) => {
                (format!("connect to {host}:443"), Some(Grant::Host(format!("{host}:443"))), None)
            }
            _ => return None,
        };
        Some(Self { words, action, resource, grant, folder })
    }

    /// Whether this is only a lookup, and `words` are those of a connection to the same name.
    pub(crate) fn is_lookup_for(&self, words: &str) -> bool {
        self.action == Action::Resolve
            && self.words.strip_suffix("443").is_some_and(|it| words.starts_with(it))
    }

    /// The ids and the text of permits for this very thing, and for nothing beneath it.
    pub(crate) fn permits(&self, id: &str) -> (Vec<String>, String) {
        let actions = match self.action {
            Action::Exec => &[Action::Exec, Action::Read][..],
            action if CHANGES.contains(&action) => &CHANGES,
            _ => std::slice::from_ref(&self.action),
        };
        let permit = |&action: &Action| {
            let id = format!("{id}-{}", action.name());
            narrowest_permit(&id, action, &self.resource).map(|text| (id, text))
        };
        actions.iter().filter_map(permit).unzip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(action: Action, resource: Resource) -> Option<Subject> {
        Subject::of(action, resource, Path::new("/home/me"))
    }

    #[test]
    fn one_key_never_hands_over_a_home_or_a_pattern() {
        let grants = |path: &str| {
            subject(Action::Read, Resource::file(path)).map(|it| [it.grant, it.folder]).unwrap()
        };
        let read = |path: &str| Some(Grant::Read(path.into()));
        assert_eq!(grants("/home/me/a/b"), [read("/home/me/a/b"), read("/home/me/a")]);
        assert_eq!(grants("/home/me/a"), [read("/home/me/a"), None]);
        assert_eq!(grants("/tmp/a"), [read("/tmp/a"), None]);
        for path in ["/", "/home", "/home/me", "/home/me/*", "/proc/1/x", "private:/a/b"] {
            assert_eq!(grants(path), [None, None], "{path}");
        }
    }

    #[test]
    fn a_name_that_an_option_would_read_otherwise_is_no_question() {
        let lookup = |host: &str| {
            subject(Action::Resolve, Resource::Name { host: host.into(), addresses: vec![] })
        };
        for host in
            ["10.0.0.1", "*.a.test", "10.0.0.0/8", "a.test:22", "", "1.0.0.127.in-addr.arpa"]
        {
            assert!(lookup(host).is_none(), "{host}");
        }
        let plain = lookup("a.test").unwrap();
        assert!(
            plain.is_lookup_for("connect to a.test:22")
                && !plain.is_lookup_for("connect to a.test.b:22")
        );
    }
}
