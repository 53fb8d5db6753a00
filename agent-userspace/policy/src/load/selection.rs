//! What to load, and for whom.

use std::path::{Path, PathBuf};

use cerco_catalog::Fact;
use serde::{Deserialize, Serialize};

use crate::compile::TableCache;

/// Which rules to load.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// `workspace-write` is implied unless another base is among them.
    pub presets: Vec<String>,
    /// Policy files, and folders of `.cedar` files.
    pub paths: Vec<PathBuf>,
    /// Each is `HOST[:PORT]`.
    pub allow_hosts: Vec<String>,
    /// The hosts of `--ssh`, as they were written.
    pub ssh: Vec<String>,
    /// Places to read and run, and places to change too. Each is absolute, `keyring:` or `ipc:`.
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
    /// The ports at which other hosts may reach the run's servers.
    pub exposed: Vec<u16>,
    /// The ids of rules to leave out.
    pub drop_rules: Vec<String>,
    /// More rules: a name for messages, and Cedar text.
    pub texts: Vec<(String, String)>,
    /// Whether to add `/etc/cerco/policies` and `~/.config/cerco/policies`.
    pub standing_folders: bool,
    /// The policy files that a project's settings name.
    pub trusted: Vec<TrustedFile>,
    /// Where a project's settings are or could be, which no run may change.
    pub settings_files: Vec<PathBuf>,
    /// Permits that were given during the run. Their paths are real ones, and no link is followed.
    pub granted: Vec<String>,
}

/// A policy file as it was when its trust was checked. It isn't read again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustedFile {
    pub path: PathBuf,
    pub text: String,
    /// What `.` means in it.
    pub folder: PathBuf,
}

/// Who and where the rules are for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub user: String,
    pub agent: String,
    /// cerco's own files and folders, which the run can't touch.
    pub protected: Vec<PathBuf>,
    /// The one socket among them that it may connect to.
    pub own_socket: Option<PathBuf>,
    /// The one file among them that it may read: the certificates that it must trust.
    pub own_bundle: Option<PathBuf>,
    /// cerco's binary, which it may run.
    pub own_binary: Option<PathBuf>,
    /// The run's terminal and the temporary files behind its standard streams: those read, and written.
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<PathBuf>,
    /// The `HOST:PORT` that the user's ssh connects to, for each host of `--ssh`.
    pub ssh_addresses: Vec<String>,
    /// The socket of the run's SSH agent, in a folder with the settings for it.
    pub ssh_socket: Option<PathBuf>,
    /// Those of the user's variables that tell git where to look.
    pub git_variables: Vec<(String, String)>,
    /// What the run is given for git's sake. Loading a policy completes it.
    pub git_found: cerco_git::Found,
    /// Whether nothing will read a new git config before it lands, so `harmlessConfig` is never true.
    pub git_config_unread: bool,
    /// Whether the rules are for a container, which has shared folders of its own.
    pub in_container: bool,
    /// The run's own temporary folder.
    pub temporary: Option<PathBuf>,
    /// Whether agents and package managers use the user's own folders, and no private home.
    pub shares_home: bool,
    /// Those of the catalog's `sometimes-mixed` files that hold a credential.
    pub secret_settings: Vec<String>,
    /// What no snapshot holds, and so can't be changed. These and the next two are real paths.
    pub unsaved: Vec<PathBuf>,
    /// What a dry run has no version of its own of, and so can't change.
    pub unchanged: Vec<PathBuf>,
    /// What cerco keeps in a dry run's workspace.
    pub closed: Vec<PathBuf>,
    /// For a dry run that works in a copy.
    pub copied: Option<Copied>,
    /// What the user's set-up adds to the catalog: an entry's name, a fact and an item.
    pub followed: Vec<(String, Fact, String)>,
    /// The servers that it names for an entry, as `HOST:PORT`.
    pub servers: Vec<(String, String)>,
    /// The marks of the run's previous policy, which keep their bits.
    pub marks: Vec<String>,
    /// Without one, the rules are compiled afresh.
    pub cache: Option<TableCache>,
}

/// Folders that have a copy, each at its whole path beneath `top`. A rule on either holds for both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    pub top: PathBuf,
    pub folders: Vec<PathBuf>,
}

impl Copied {
    /// The other name of `path`, if it is in or above one of the folders.
    pub(super) fn other_name(&self, path: &Path) -> Option<PathBuf> {
        let original = path.strip_prefix(&self.top).ok().map(|rest| Path::new("/").join(rest));
        let real = original.as_deref().unwrap_or(path);
        let is_copied = self.folders.iter().any(|it| real.starts_with(it) || it.starts_with(real));
        let rest = real.strip_prefix("/").ok().filter(|_| is_copied && real.parent().is_some())?;
        Some(original.clone().unwrap_or_else(|| self.top.join(rest)))
    }
}

impl Setting {
    /// A setting with none of cerco's own files, and no marks yet.
    pub fn new(
        home: impl Into<PathBuf>,
        workspace: impl Into<PathBuf>,
        user: impl Into<String>,
        agent: impl Into<String>,
    ) -> Self {
        let (home, workspace) = (home.into(), workspace.into());
        Self { home, workspace, user: user.into(), agent: agent.into(), ..Self::default() }
    }
}
