//! Lets git do its work in a run: finds what it may be trusted with, and opens what it then needs.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_enforce_seccomp::WithConfigReader;
use cerco_git::{Credentials, Guard, Look, Memory, Repository};
use cerco_linux::Channel;
use cerco_policy::{HostMounts, Policy};

use crate::request::Request;

/// What is known before the policy is loaded.
pub(crate) struct Plan {
    memory: Option<Memory>,
}

/// Drop it once the run has no process left.
pub(crate) struct Git {
    /// None if no rule cares what cerco has read.
    pub(crate) guard: Option<Arc<Guard>>,
    /// Where the guard asks for an opening.
    pub(crate) openings: Channel,
    pub(crate) memory: Option<Memory>,
    pub(crate) dotenv: Look,
    /// Of the workspace's work tree.
    pub(crate) top: PathBuf,
}

impl Plan {
    /// Adds to `request` what the workspace's earlier runs have left to this one.
    pub(crate) fn make(request: &mut Request, is_dry: bool) -> Self {
        let Request { selection, setting, .. } = request;
        // It has no version of its own of the folder above.
        selection.drop_rules.extend(is_dry.then(|| "git-worktrees".into()));
        let drops = |id: &str| selection.drop_rules.iter().any(|it| it == id);
        // Dropping that rule leaves the run free to have a seccomp listener of its own.
        setting.git_config_unread = drops("no-git-config") || !WithConfigReader::is_possible();
        let (home, workspace) = (&*setting.home, &*setting.workspace);
        let repository = Repository::find(workspace, home, &setting.git_variables);
        let has_preset = |names: &[&str]| selection.presets.iter().any(|it| names.contains(&&**it));
        let has_rules = !has_preset(&["none", "full-access", "danger-full-access"]);
        let memory = has_rules.then(|| {
            Memory::open((home, workspace), (&repository, is_dry), &mut setting.git_found)
        });
        let warn =
            |error| log::warn!("can't keep track of the repository in ~/.cerco/git: {error}");
        let memory = memory.and_then(|opened| opened.map_err(warn).ok());
        if has_preset(&["read-only"]) || drops("git-worktrees") {
            setting.git_found.worktrees.clear();
        }
        selection.writes.extend(setting.git_found.worktrees.iter().cloned());
        Self { memory }
    }

    /// Keeps what `policy` has found for later ones, and adds the tokens in git's configs to the secrets.
    pub(crate) fn carry_out(self, policy: &Policy, request: &mut Request) -> Result<Git> {
        let (Self { mut memory }, Request { setting, secrets, options, .. }) = (self, request);
        // A dry run may be in a copy by now.
        let mut repository =
            Repository::find(&setting.workspace, &setting.home, &setting.git_variables);
        let top = repository.top.clone();
        setting.git_found = policy.git_found().cloned().unwrap_or_default();
        let (mut found, mut credentials) = (setting.git_found.clone(), Credentials::default());
        memory.iter_mut().try_for_each(|memory| memory.share(&found))?;
        if policy.rule("no-git-credentials").is_none() {
            let exposed = std::mem::take(&mut found.configs_with_tokens);
            for config in exposed.iter().filter(|_| setting.git_config_unread) {
                log::warn!(
                    "the run can read the token in {config:?}, since cerco can't stand in for that file here"
                );
            }
        }
        let reaches = |host: &&&str| {
            let name = Resource::Name { host: (**host).into(), addresses: Vec::new() };
            policy.decide(Action::Resolve, &name, b"", 0).allowed
        };
        let mut count = 0;
        let mut supply = |real: &str, hosts: &[&str]| {
            let hosts = Some(Vec::from_iter(hosts.iter().filter(reaches).copied()))
                .filter(|it| !it.is_empty())?;
            let real = percent_encoding::percent_decode_str(real).decode_utf8_lossy();
            count += 1;
            secrets.add(&format!("git's token {count}"), &real, &hosts, None)
        };
        found
            .configs_with_tokens
            .iter()
            .for_each(|config| credentials.learn_file(config, &mut supply));

        let mounts = HostMounts::read()?;
        for paths in [&mut found.configs_with_tokens, &mut found.worktrees, &mut found.open_dotenv]
        {
            *paths = paths.iter().map(|path| mounts.canonical(path)).collect();
        }
        for path in [&mut repository.folder, &mut repository.top] {
            *path = mounts.canonical(path);
        }
        let (openings, asking) =
            Channel::pair().map(|(ours, theirs)| (ours, Channel::from(theirs)))?;
        let guard = policy.text().contains("harmlessConfig").then(|| {
            let [home, workspace] =
                [&setting.home, &setting.workspace].map(|it| mounts.real_path(it));
            let tips = memory.as_ref().map_or(&[][..], |memory| &memory.tips);
            let open = move |opening| asking.ask::<()>(&opening).is_ok();
            Guard::new((&home, &workspace), (repository, tips), (&found, credentials), open).into()
        });
        options.stops_git_calls = guard.is_some() && !setting.git_config_unread;
        Ok(Git { guard, openings, memory, dotenv: Look::take(&setting.git_found), top })
    }
}
