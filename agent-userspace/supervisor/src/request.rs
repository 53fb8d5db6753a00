//! What a run is asked to be.

use std::net::SocketAddr;

use cerco_enforce::Backend;
use cerco_enforce_seccomp::BeforeMove;
use cerco_net::{ModelSettings, Proxies, Secrets};
use cerco_policy::{Selection, Setting};
use cerco_project::Project;
use cerco_trace::Limit;
use cerco_workspace::Checkpoints;

/// How a run is enforced and recorded.
#[derive(Clone, Default)]
pub struct Options {
    pub name: Option<String>,
    /// Whether what the policy denies is let through.
    pub audit: bool,
    /// Without one, the strongest that proves itself.
    pub backend: Option<Backend>,
    /// The resolver to forward to, in place of the host's.
    pub dns: Option<SocketAddr>,
    /// Filled in from the caller's environment when the policy is loaded.
    pub proxies: Proxies,
    pub limit: Limit,
    /// Whether the trace leaves out the text of prompts and of tools' arguments.
    pub omits_text: bool,
    /// The servers and the agent are filled in when the policy is loaded.
    pub models: ModelSettings,
    /// Filled in for a run that takes snapshots.
    pub checkpoints: Option<Checkpoints>,
    /// Filled in for a dry run that has an overlay.
    pub before_move: Option<BeforeMove>,
    /// Whether git's calls are to be stopped beside the eBPF hooks. Filled in with the policy too.
    pub stops_git_calls: bool,
}

/// The options, and where the policy comes from.
pub struct Request {
    pub options: Options,
    /// Its settings are part of `selection`.
    pub project: Project,
    pub selection: Selection,
    pub setting: Setting,
    pub secrets: Secrets,
}
