//! The options that `run` and `attach` share.

use std::net::SocketAddr;

use anyhow::Result;
use cerco_enforce::Backend;
use cerco_linux::User;
use cerco_net::Secrets;
use cerco_supervisor::{Options, Request};
use cerco_trace::Limit;

use crate::policy::{Caller, PolicyArgs};
use crate::quantities::parse_size;
use crate::trace::DbArgs;

#[derive(clap::Args)]
pub(crate) struct GuardArgs {
    #[command(flatten)]
    policy: PolicyArgs,
    /// A name to find the run by
    #[arg(long, value_name = "N")]
    name: Option<String>,
    /// In audit mode, what the policy denies is allowed and recorded as would-deny
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// How to enforce rules; auto takes the strongest that proves itself
    #[arg(long, value_enum, default_value_t)]
    backend: BackendChoice,
    /// The resolver to forward permitted lookups to [default: the host's]
    #[arg(long, value_name = "ADDR:PORT")]
    dns: Option<SocketAddr>,
    /// What to do with an operation that there is no room to record
    #[arg(long, value_enum, default_value_t)]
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

    /// `command` picks the agent.
    pub(crate) fn request(
        &self,
        user: &User,
        command: Option<String>,
        secrets: Secrets,
    ) -> Result<Request> {
        let mut caller = Caller {
            user: user.name.clone(),
            home: user.home.clone(),
            command,
            ..Caller::current()?
        };
        caller.protected.push(user.home.join(".config/cerco"));
        let (selection, setting) = self.policy.resolve_for_run(&caller)?;
        let bytes = self.trace_limit.unwrap_or(Limit::default().bytes);
        let options = Options {
            name: self.name.clone(),
            audit: self.mode == Mode::Audit,
            backend: self.backend(),
            dns: self.dns,
            limit: Limit { bytes, refuse: self.on_overflow == Overflow::Deny },
            ..Options::default()
        };
        Ok(Request { options, selection, setting, secrets })
    }
}
