//! The options that choose a policy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cerco_home::Start;
use cerco_linux::User;
use cerco_policy::{Policy, Selection, Setting, agent_for_command};
use cerco_project::{NAME, Project, typed};

use crate::messages::say;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyArgs {
    /// Add a preset. The base is workspace-write unless read-only, full-access or none is named
    #[arg(long = "preset", alias = "presets", value_name = "NAME")]
    pub(super) presets: Vec<String>,
    /// Add a Cedar file, or the .cedar files in a folder
    #[arg(long = "policy", value_name = "FILE|DIR")]
    pub(super) paths: Vec<PathBuf>,
    /// The agent that rules see as the principal [default: from the command's name]
    #[arg(long, value_name = "NAME")]
    pub(super) agent: Option<String>,
    /// The folder that "." means in rules [default: the current folder]
    #[arg(long, value_name = "DIR")]
    pub(super) workspace: Option<PathBuf>,
    /// Allow connections to a name, *.domain, address, range, or the host of a URL
    #[arg(long = "allow-host", alias = "allow-hosts", value_name = "HOST[:PORT]")]
    pub(super) allow_hosts: Vec<String>,
    /// Allow SSH to a host or alias, with an agent that logs in to it alone
    #[arg(long, value_name = "[USER@]HOST[:PORT]", value_delimiter = ',')]
    pub(super) ssh: Vec<String>,
    /// Let the run read and run a file or folder
    #[arg(long = "read", value_name = "PATH")]
    pub(super) reads: Vec<PathBuf>,
    /// Let the run read, run and change a file or folder
    #[arg(long = "write", value_name = "PATH")]
    pub(super) writes: Vec<PathBuf>,
    /// Let other hosts reach the run's server at this TCP port
    #[arg(long = "expose", value_name = "PORT", value_delimiter = ',', value_parser = typed::port)]
    pub(super) exposed: Vec<u16>,
    /// Let agents and package managers change your own state and caches, and read the agent's login
    #[arg(long)]
    pub(super) shared_home: bool,
    /// Leave out the rule with this id
    #[arg(long = "drop-rule", alias = "drop-rules", value_name = "ID")]
    pub(super) drop_rules: Vec<String>,
    /// Go without the project's cerco.toml
    #[arg(long)]
    pub(crate) no_project: bool,
}

/// Whom a policy is loaded for.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) user: String,
    pub(crate) home: PathBuf,
    /// The current folder.
    pub(crate) folder: PathBuf,
    /// The command to be guarded.
    pub(crate) command: Option<String>,
    /// cerco's own files and folders.
    pub(crate) protected: Vec<PathBuf>,
}

impl Caller {
    /// The user who typed the command.
    pub(crate) fn current() -> Result<Self> {
        Self::of(&User::caller()?)
    }

    pub(crate) fn of(user: &User) -> Result<Self> {
        let (name, home) = (user.name.clone(), user.home.clone());
        let mut protected =
            ["/run/cerco", "/var/lib/cerco", "/etc/cerco"].map(PathBuf::from).to_vec();
        protected.extend([home.join(".config/cerco"), user.record_folder()]);
        let folder = std::env::current_dir().context("can't find the current folder")?;
        Ok(Self { user: name, home, folder, command: None, protected })
    }

    /// The real path of the workspace that is `named`, or else of the current folder.
    pub(crate) fn workspace(&self, named: Option<&Path>) -> Result<PathBuf> {
        let named = typed::place(named.unwrap_or(Path::new("")), &self.folder, &self.home);
        let workspace = (named.canonicalize())
            .with_context(|| format!("can't use {} as the workspace", named.display()))?;
        ensure!(workspace.is_dir(), "the workspace {} is not a folder", workspace.display());
        Ok(workspace)
    }
}

impl PolicyArgs {
    /// The principal when there is no command to name it after.
    pub(super) const UNNAMED_AGENT: &str = "agent";

    pub(super) fn agent(&self) -> Option<&str> {
        self.agent.as_deref().map(agent_for_command)
    }

    pub(super) fn presets(&self) -> impl Iterator<Item = &str> {
        self.presets.iter().flat_map(|names| typed::list(names))
    }

    /// The workspace's settings. It fails unless the user has trusted them.
    pub(crate) fn project(&self, caller: &Caller) -> Result<Project> {
        let workspace = caller.workspace(self.workspace.as_deref())?;
        let project = Project::find(&workspace, &caller.home, self.no_project)?;
        project.notices.iter().for_each(|notice| say!("{notice}"));
        Ok(project)
    }

    /// What to load, with absolute paths, so that it can be loaded again later.
    pub(crate) fn resolve(
        &self,
        caller: &Caller,
        project: Option<&Project>,
    ) -> Result<(Selection, Setting)> {
        let workspace = caller.workspace(self.workspace.as_deref())?;
        let agent = self.agent().or(caller.command.as_deref().map(agent_for_command));
        let mut setting = Setting {
            protected: caller.protected.clone(),
            shares_home: self.shared_home,
            secret_settings: cerco_home::secret_settings(&caller.home),
            ..Setting::new(
                &caller.home,
                workspace,
                &caller.user,
                agent.unwrap_or(Self::UNNAMED_AGENT),
            )
        };
        let mut selection = Selection { standing_folders: true, ..Selection::default() };
        self.add_to(&mut selection, &caller.folder, &caller.home);
        if let Some(path) = selection.reads.iter().find(|it| it.is_absolute() && !it.exists()) {
            bail!("can't hand in {}: there is no such file or folder", path.display());
        }
        project.inspect(|project| project.add_to(&mut selection));
        // A run does both itself, since it has the user's variables from before any sudo.
        if caller.command.is_none() {
            let user = cerco_linux::User::caller()?;
            setting.git_variables = cerco_git::variables(&user.environment);
            for name in &selection.ssh {
                setting.ssh_addresses.extend(cerco_ssh::Host::find(&user, name, &[])?.address());
            }
        }
        if self.allow_hosts.iter().any(|hosts| typed::names_a_page(hosts)) {
            say!("--allow-host permits a whole host; only an http rule can keep a run to one path");
        }
        // An empty policy is valid, but a save that failed leaves one too.
        let is_empty =
            |path: &&PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        for path in selection.paths.iter().filter(is_empty) {
            say!("{} is empty, so it adds no rules", path.display());
        }
        Ok((selection, setting))
    }

    /// [`Self::resolve`], refusing to hand over a whole home by accident.
    pub(crate) fn resolve_for_run(
        &self,
        caller: &Caller,
        project: &Project,
    ) -> Result<(Selection, Setting)> {
        let (selection, setting) = self.resolve(caller, Some(project))?;
        let home = caller.home.canonicalize().unwrap_or_else(|_| caller.home.clone());
        if self.workspace.is_none()
            && (home == setting.workspace || setting.workspace == Path::new("/"))
        {
            bail!(
                "the workspace would be {0}, and the agent could change all of it\n\
                 hint: start in a project's folder, or say that you mean it with --workspace {0}",
                setting.workspace.display()
            );
        }
        Ok((selection, setting))
    }

    /// The policy that a run would have, with the project's settings.
    pub(crate) fn load(&self, caller: &Caller) -> Result<(Policy, Setting)> {
        // Inside a run, looking for the user's trust would be an attempt on cerco's own files.
        if std::env::var_os(cerco_supervisor::SOCKET_VARIABLE).is_some() {
            let (selection, setting) = self.resolve(caller, None)?;
            ensure!(
                self.no_project || !setting.workspace.ancestors().any(|it| it.join(NAME).exists()),
                "inside a run, cerco can't tell whether {NAME} is trusted; --no-project goes without it"
            );
            return Ok((Policy::load(&selection, &setting)?, setting));
        }
        let project = self.project(caller)?;
        let (selection, mut setting) = self.resolve(caller, Some(&project))?;
        let variables = User::caller()?.environment;
        let start = Start { words: &[], caller: &variables, pass: &[], clear_environment: false };
        cerco_home::follow(&mut setting, &selection.presets, &start);
        let policy = Policy::load(&selection, &setting).map_err(|error| project.locate(error))?;
        Ok((policy, setting))
    }

    /// Adds these options to `selection`, with paths taken from `folder`.
    pub(super) fn add_to(&self, selection: &mut Selection, folder: &Path, home: &Path) {
        let places = |path: &PathBuf| typed::places(path, folder, home);
        selection.reads.extend(self.reads.iter().flat_map(places));
        selection.writes.extend(self.writes.iter().flat_map(places));
        selection.exposed.extend_from_slice(&self.exposed);
        selection.ssh.extend_from_slice(&self.ssh);
        selection.presets.extend(self.presets().map(str::to_lowercase));
        selection.paths.extend(self.paths.iter().flat_map(places));
        selection.allow_hosts.extend(self.allow_hosts.iter().flat_map(|it| typed::hosts(it)));
        selection.drop_rules.extend_from_slice(&self.drop_rules);
    }
}
