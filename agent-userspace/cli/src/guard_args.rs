//! The options that `run` and `attach` share.

use std::net::SocketAddr;

use anyhow::Result;
use cerco_enforce::Backend;
use cerco_linux::User;
use cerco_net::Secrets;
use cerco_project::quantities::parse_size;
use cerco_project::{Item, Project, typed};
use cerco_supervisor::{Options, Request};
use cerco_trace::Limit;

use crate::policy::{Caller, PolicyArgs};
use crate::trace::DbArgs;

#[derive(clap::Args)]
pub(crate) struct GuardArgs {
    #[command(flatten)]
    policy: PolicyArgs,
    /// A name to find the run by
    #[arg(long, value_name = "N")]
    name: Option<String>,
    /// In audit mode, what the policy denies is allowed and recorded as would-deny
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    mode: Mode,
    /// How to enforce rules; auto takes the strongest that proves itself
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    backend: BackendChoice,
    /// The resolver to forward permitted lookups to [default: the host's]
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = |text: &str| typed::address(text, 53))]
    dns: Option<SocketAddr>,
    /// What to do with an operation that there is no room to record
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    on_overflow: Overflow,
    /// The most that this run may add to the trace, before only denials are stored [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    trace_limit: Option<u64>,
    #[command(flatten)]
    pub(crate) db: DbArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Enforce,
    Audit,
}

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
enum Overflow {
    #[default]
    Count,
    Deny,
}

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum BackendChoice {
    #[default]
    Auto,
    Lsm,
    #[value(alias = "fmod_ret")]
    FmodRet,
    Portable,
    Rootless,
}

impl GuardArgs {
    /// `None` for the strongest that proves itself.
    pub(crate) fn backend(&self) -> Option<Backend> {
        match self.backend {
            BackendChoice::Auto => None,
            BackendChoice::Lsm => Some(Backend::Lsm),
            BackendChoice::FmodRet => Some(Backend::FmodRet),
            BackendChoice::Portable => Some(Backend::Portable),
            BackendChoice::Rootless => Some(Backend::Rootless),
        }
    }

    /// The workspace's settings, read with the user's own rights.
    pub(crate) fn project(&self, user: &User) -> Result<Project> {
        user.does(|| self.policy.project(&Caller::of(user)?))?
    }

    /// `command` picks the agent.
    pub(crate) fn request(
        &self,
        user: &User,
        project: Project,
        command: Option<String>,
        secrets: Secrets,
    ) -> Result<Request> {
        let caller = Caller { command, ..Caller::of(user)? };
        let (selection, setting) = self.policy.resolve_for_run(&caller, &project)?;
        let saved =
            |item: &Item| if let Item::TraceLimit(bytes) = item { Some(*bytes) } else { None };
        let bytes = self.trace_limit.or(project.items().find_map(saved));
        let bytes = bytes.unwrap_or(Limit::default().bytes);
        let options = Options {
            name: self.name.clone(),
            audit: self.mode == Mode::Audit,
            backend: self.backend(),
            dns: self.dns,
            limit: Limit { bytes, refuse: self.on_overflow == Overflow::Deny },
            ..Options::default()
        };
        Ok(Request { options, project, selection, setting, secrets })
    }
}
