//! The options that `run` and `attach` share.

use std::net::SocketAddr;

use anyhow::Result;
use cerco_enforce::Backend;
use cerco_linux::User;
use cerco_model::Budget;
use cerco_net::{ModelServer, ModelSettings, Secrets};
use cerco_project::quantities::parse_size;
use cerco_project::{Item, Project, UserSettings, typed};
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
    /// Refuse requests to models once they have cost this much, as in 5usd or 2m-tokens
    #[arg(long, value_name = "AMOUNT")]
    budget: Option<Budget>,
    /// Permit the model server at this base URL, and read its traffic
    #[arg(long, value_name = "URL")]
    model_server: Vec<ModelServer>,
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
        let (mut selection, setting) = self.policy.resolve_for_run(&caller, &project)?;
        selection.allow_hosts.extend(self.model_server.iter().map(ModelServer::authority));
        let UserSettings { daily_budget, store_text, prices } = UserSettings::read(&user.home)?;
        let budget =
            |item: &Item| if let Item::Budget(budget) = item { Some(*budget) } else { None };
        let (budget, servers) =
            (self.budget.or(project.items().find_map(budget)), self.model_server.clone());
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
            omits_text: store_text == Some(false),
            models: ModelSettings {
                servers,
                budget,
                daily_budget,
                prices,
                ..ModelSettings::default()
            },
            ..Options::default()
        };
        Ok(Request { options, project, selection, setting, secrets })
    }
}
