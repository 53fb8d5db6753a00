//! What a run is asked to be, and the choice of a backend for it.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cerco_guard::{Backend, Fence, Plan, Runtime, Target, User};
use cerco_net::Secrets;
use cerco_policy::{Policy, Selection, Setting};
use cerco_trace::{Fingerprints, Limit, Location};

use super::guard::Guard;
use crate::orphans::Handover;
use crate::policy::{Caller, PolicyArgs};
use crate::trace::DbArgs;

/// The options that `run` and `attach` share.
#[derive(clap::Args)]
pub(crate) struct GuardArgs {
    #[command(flatten)]
    policy: PolicyArgs,
    /// A name to find the run by
    #[arg(long, value_name = "N")]
    pub(super) name: Option<String>,
    /// In audit mode, what the policy denies is allowed and recorded as would-deny
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// How to enforce file rules; auto takes the strongest that proves itself
    #[arg(long, value_enum, default_value_t)]
    pub(crate) backend: BackendChoice,
    /// The resolver to forward permitted lookups to [default: the host's]
    #[arg(long, value_name = "ADDR:PORT")]
    pub(super) dns: Option<SocketAddr>,
    /// What to do with an operation that there is no room to record
    #[arg(long, value_enum, default_value_t)]
    on_overflow: Overflow,
    /// The most that this run may add to the trace, before only denials are stored [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = crate::run::parse_size)]
    trace_limit: Option<u64>,
    #[command(flatten)]
    db: DbArgs,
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
}

impl BackendChoice {
    pub(crate) fn candidates(self) -> &'static [Backend] {
        match self {
            Self::Auto => &Backend::ALL,
            Self::Lsm => &[Backend::Lsm],
            Self::FmodRet => &[Backend::FmodRet],
            Self::Portable => &[Backend::Portable],
        }
    }
}

pub(crate) struct Brief<'a> {
    pub(crate) id: String,
    pub(crate) args: GuardArgs,
    pub(super) user: &'a User,
    pub(super) runtime: Runtime,
    pub(super) location: Location,
    pub(super) selection: Selection,
    pub(super) setting: Setting,
    pub(super) policy: Arc<Policy>,
    pub(super) secrets: Secrets,
}

impl<'a> Brief<'a> {
    /// Loads the policy, with the user's own rights. `command` picks the agent.
    pub(crate) fn new(
        args: GuardArgs,
        user: &'a User,
        command: Option<String>,
        secrets: Secrets,
    ) -> Result<Self> {
        let (id, runtime, mut location) =
            (cerco_trace::new_run_id(), Runtime::find(), args.db.location());
        location.check().context("nothing was run, because it can't be recorded")?;
        location.file = std::path::absolute(&location.file)?;
        let mut caller = Caller {
            user: user.name.clone(),
            home: user.home.clone(),
            command,
            ..Caller::current()?
        };
        caller.protected.extend([
            runtime.folder().to_owned(),
            location.state.clone(),
            user.home.join(".config/cerco"),
        ]);
        for trace in
            runtime.entries().into_iter().map(|other| other.trace).chain([location.file.clone()])
        {
            if !trace.starts_with(&location.state) {
                caller.protected.extend(Location::files(&trace));
            }
        }
        caller.protected.sort();
        caller.protected.dedup();
        let folder = runtime.run_folder(&id);
        let load = || -> Result<_> {
            let (selection, mut setting) = args.policy.resolve_for_run(&caller)?;
            setting.own_socket = Some(folder.join(super::AGENT_SOCKET));
            setting.own_bundle = Some(folder.join(super::CERTIFICATES));
            setting.own_binary = std::env::current_exe().ok();
            Ok((Arc::new(Policy::load(&selection, &setting)?), selection, setting))
        };
        let (policy, selection, setting) = user.does(load)??;
        Ok(Self { id, args, user, runtime, location, selection, setting, policy, secrets })
    }

    pub(super) fn audit(&self) -> bool {
        self.args.mode == Mode::Audit
    }

    pub(super) fn limit(&self) -> Limit {
        let bytes = self.args.trace_limit.unwrap_or(Limit::default().bytes);
        Limit { bytes, refuse: self.args.on_overflow == Overflow::Deny }
    }

    /// Makes `attempt` with each backend that was asked for, strongest first, until one succeeds.
    pub(crate) fn strongest_backend<T>(
        &self,
        mut attempt: impl FnMut(Backend) -> Result<T>,
    ) -> Result<T> {
        let mut refusals: Vec<(Backend, String)> = Vec::new();
        for &backend in self.args.backend.candidates() {
            match backend.check_settings().and_then(|()| attempt(backend)) {
                Ok(result) => return Ok(result),
                // A weaker backend answers only a backend's own failing. Any other error is the user's to see.
                Err(error) if !error.is::<cerco_guard::Unavailable>() => return Err(error),
                Err(error) => {
                    log::debug!("not using {backend}: {error:#}");
                    refusals.push((backend, format!("{error:#}")));
                }
            }
        }
        let lines: String =
            refusals.iter().map(|(backend, reason)| format!("\n  {backend}: {reason}")).collect();
        bail!(
            "nothing was run, because cerco can't enforce a policy here this way:{lines}\n`cerco doctor` says what this host can do."
        )
    }

    /// A fence with the policy in place, not yet armed.
    pub(crate) fn guard(&self, backend: Backend, target: Target) -> Result<Guard> {
        let (id, trace, audit) = (self.id.clone(), self.location.file.clone(), self.audit());
        let plan =
            Plan { id, backend, target, trace, audit, deny_on_overflow: self.limit().refuse };
        let (fence, folder) =
            (Fence::prepare(&self.runtime, plan)?, self.runtime.run_folder(&self.id));
        let guard = Guard::new(fence, backend, folder, Arc::clone(&self.policy))?;
        let handover = Handover {
            state: std::path::absolute(&self.location.state)?,
            secrets: Fingerprints::of(&self.secrets.values()),
        };
        handover.leave_in(&guard.folder).context("can't write in the run's folder")?;
        Ok(guard)
    }
}
