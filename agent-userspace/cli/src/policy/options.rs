//! The options that choose a policy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cerco_core::{IPC, KEYRING};
use cerco_policy::{Policy, Selection, Setting, agent_for_command};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyArgs {
    /// Add a preset. The base is workspace-write unless read-only, full-access or none is named
    #[arg(long = "preset", value_name = "NAME")]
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
    /// Allow connections to a name, *.domain, address or range
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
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
    #[arg(long = "expose", value_name = "PORT", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) exposed: Vec<u16>,
    /// Let agents and package managers change your own state and caches, and read the agent's login
    #[arg(long)]
    pub(super) shared_home: bool,
    /// Leave out the rule with this id
    #[arg(long = "drop-rule", value_name = "ID")]
    pub(super) drop_rules: Vec<String>,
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
    /// The user of this process.
    pub(crate) fn current() -> Result<Self> {
        let uid = rustix::process::getuid().as_raw().to_string();
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let mut accounts = accounts.lines().map(|line| line.split(':').collect::<Vec<_>>());
        let user = (accounts.find(|fields| fields.get(2) == Some(&uid.as_str())))
            .map(|fields| fields[0].to_owned())
            .or_else(|| std::env::var("USER").ok());
        let home = std::env::home_dir().context("can't find the home folder; set HOME")?;
        let mut protected =
            ["/run/cerco", "/var/lib/cerco", "/etc/cerco"].map(PathBuf::from).to_vec();
        protected
            .extend([home.join(".config/cerco"), cerco_linux::User::caller()?.record_folder()]);
        let folder = std::env::current_dir().context("can't find the current folder")?;
        Ok(Self { user: user.unwrap_or(uid), home, folder, command: None, protected })
    }
}

impl PolicyArgs {
    /// The principal when there is no command to name it after.
    pub(super) const UNNAMED_AGENT: &str = "agent";

    pub(super) fn agent(&self) -> Option<&str> {
        self.agent.as_deref().map(agent_for_command)
    }

    /// What to load, with absolute paths, so that it can be loaded again later.
    pub(crate) fn resolve(&self, caller: &Caller) -> Result<(Selection, Setting)> {
        let named = caller.folder.join(self.workspace.as_deref().unwrap_or(Path::new("")));
        let workspace = (named.canonicalize())
            .with_context(|| format!("can't use {} as the workspace", named.display()))?;
        ensure!(workspace.is_dir(), "the workspace {} is not a folder", workspace.display());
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
        // A run does both itself, since it has the user's variables from before any sudo.
        if caller.command.is_none() {
            let user = cerco_linux::User::caller()?;
            setting.git_variables = cerco_git::variables(&user.environment);
            for name in &selection.ssh {
                setting.ssh_addresses.extend(cerco_ssh::Host::find(&user, name, &[])?.address());
            }
        }
        if let Some(path) = selection.reads.iter().find(|it| it.is_absolute() && !it.exists()) {
            bail!("can't hand in {}: there is no such file or folder", path.display());
        }
        // An empty policy is valid, but a save that failed leaves one too.
        let is_empty =
            |path: &&PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        for path in selection.paths.iter().filter(is_empty) {
            crate::messages::say!("{} is empty, so it adds no rules", path.display());
        }
        Ok((selection, setting))
    }

    /// [`Self::resolve`], refusing to hand over a whole home by accident.
    pub(crate) fn resolve_for_run(&self, caller: &Caller) -> Result<(Selection, Setting)> {
        let (selection, setting) = self.resolve(caller)?;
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

    pub(crate) fn load(&self, caller: &Caller) -> Result<Policy> {
        let (selection, setting) = self.resolve(caller)?;
        Ok(Policy::load(&selection, &setting)?)
    }

    /// Adds these options to `selection`, with paths taken from `folder`.
    pub(super) fn add_to(&self, selection: &mut Selection, folder: &Path, home: &Path) {
        // A shell leaves the `~` of `--read=~/data` alone.
        let place = |path: &PathBuf| match path.strip_prefix("~") {
            _ if [KEYRING, IPC].map(Path::new).contains(&&**path) => path.clone(),
            Ok(rest) => home.join(rest).components().collect(),
            Err(_) => folder.join(path).components().collect(),
        };
        selection.reads.extend(self.reads.iter().map(place));
        selection.writes.extend(self.writes.iter().map(place));
        selection.exposed.extend_from_slice(&self.exposed);
        selection.presets.extend_from_slice(&self.presets);
        selection.paths.extend(self.paths.iter().map(|path| folder.join(path)));
        selection.allow_hosts.extend_from_slice(&self.allow_hosts);
        selection.ssh.extend_from_slice(&self.ssh);
        selection.drop_rules.extend_from_slice(&self.drop_rules);
    }
}
