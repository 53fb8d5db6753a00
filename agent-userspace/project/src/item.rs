//! One thing that a project's settings can say.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cerco_catalog::{Catalog, Fact};
use cerco_model::Budget;
use cerco_net::{EnvSpec, SecretSpec};
use cerco_policy::Selection;
use serde::{Deserialize, Serialize};

/// A path, safe to print.
pub fn show(path: &Path) -> String {
    cerco_trace::printable(path.as_os_str().as_encoded_bytes()).into_owned()
}

/// What `--allow-host`, `--read`, `--write` or `--expose` permits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grant {
    Host(String),
    Read(PathBuf),
    Write(PathBuf),
    Expose(u16),
}

impl Grant {
    /// As its option would.
    pub fn add_to(&self, selection: &mut Selection) {
        match self.clone() {
            Self::Host(host) => selection.allow_hosts.push(host),
            Self::Read(path) => selection.reads.push(path),
            Self::Write(path) => selection.writes.push(path),
            Self::Expose(port) => selection.exposed.push(port),
        }
    }

    /// The file or folder, if it is for one.
    pub fn path(&self) -> Option<&Path> {
        if let Self::Read(path) | Self::Write(path) = self { Some(path) } else { None }
    }

    /// What a run may then do.
    pub fn describe(&self) -> String {
        let within = |path: &Path| {
            let rest = if path.is_dir() { " and all that is in it" } else { "" };
            format!("{}{rest}", show(path))
        };
        match self {
            Self::Host(host) => format!("connect to {host}"),
            Self::Read(path) => format!("read and run {}", within(path)),
            Self::Write(path) => format!("read, run and change {}", within(path)),
            Self::Expose(port) => format!("serve other hosts at port {port}"),
        }
    }
}

/// The meaning of one value in the file. Each is that of an option of `cerco run`.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Preset(String),
    Grant(Grant),
    Ssh(String),
    Policy(PathBuf),
    DropRule(String),
    Env(EnvSpec),
    /// The variable's name, and the whole.
    Secret(String, SecretSpec),
    Timeout(Duration),
    Memory(u64),
    Cpus(f64),
    Pids(u64),
    TraceLimit(u64),
    SnapshotLimit(u64),
    Budget(Budget),
}

impl Item {
    /// Whether a run can do more with it than without. For a policy file, its rules say.
    pub fn widens(&self) -> bool {
        match self {
            Self::Preset(name) => name == "full-access" || !hosts_of(name).is_empty(),
            Self::Grant(_) | Self::Ssh(_) | Self::DropRule(_) | Self::Env(_) | Self::Secret(..) => {
                true
            }
            _ => false,
        }
    }

    /// Whether it is part of the policy. The rest is fixed when a run starts its command.
    pub fn is_policy(&self) -> bool {
        matches!(self, Self::Preset(_) | Self::Grant(_) | Self::Policy(_) | Self::DropRule(_))
    }
}

/// The hosts that the preset of a catalog entry permits.
pub(crate) fn hosts_of(preset: &str) -> Vec<&'static str> {
    let lists = [Fact::Registry, Fact::Models, Fact::Hosts].map(|it| Catalog::get().of(preset, it));
    lists.into_iter().flatten().map(|item| item.text()).collect()
}
