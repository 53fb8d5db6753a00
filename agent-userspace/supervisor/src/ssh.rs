//! Gives a run `--ssh`, and the signing of commits, as the user has them set up.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_linux::User;
use cerco_net::Environment;
use cerco_policy::Policy;
use cerco_ssh::{Folder, Host};
use cerco_trace::printable;

use crate::request::Request;
use crate::ssh_agent::Agent;

const SETTINGS: &str =
    r"^(gpg\.format|gpg\.ssh\.program|user\.signingkey|(commit|tag)\.gpgsign|core\.sshcommand)$";

/// What the user's set-up asks for. The policy has yet to have its say.
pub(crate) struct Plan {
    hosts: Vec<Host>,
    /// Those of git's [`SETTINGS`] that hold in the workspace.
    git: HashMap<String, String>,
    /// Whether git's own command for ssh says something that `hosts` don't cover.
    keeps_ssh_command: bool,
    folder: Option<PathBuf>,
    repository: PathBuf,
}

/// A run's SSH agent. Drop it once the run has no process left.
pub(crate) struct Ssh {
    pub(crate) agent: Agent,
    _folder: Folder,
}

impl Plan {
    /// Adds the hosts and the agent's folder to `request`, whose temporary folder must be known.
    pub(crate) fn make(user: &User, request: &mut Request) -> Result<Self> {
        let Request { selection, setting, .. } = request;
        let repository =
            cerco_git::Repository::find(&setting.workspace, &setting.home, &setting.git_variables)
                .folder;
        // Most runs need no answer from git, which would slow their start.
        let is_worth_asking = !selection.ssh.is_empty()
            || cerco_git::speaks_of_signing(&repository, &setting.home, &setting.git_variables);
        let git = if is_worth_asking { ask_git(user, &setting.workspace) } else { HashMap::new() };
        let command = user.variable("GIT_SSH_COMMAND").map(|it| it.to_string_lossy().into_owned());
        let options = match command.as_ref().or(git.get("core.sshcommand")) {
            Some(command) => plain_options(command),
            None => user.variable("GIT_SSH").is_none().then(Vec::new),
        };
        let find = |name: &String| Host::find(user, name, options.as_deref().unwrap_or_default());
        let hosts = selection.ssh.iter().map(find).collect::<Result<Vec<_>>>()?;
        let mut plan =
            Self { hosts, git, keeps_ssh_command: options.is_none(), folder: None, repository };
        let is_needed = !plan.hosts.is_empty() || plan.signing_key().is_some();
        let beside = setting.temporary.as_ref().map(|it| it.with_added_extension("ssh"));
        plan.folder = beside.filter(|_| is_needed);
        setting.ssh_addresses = plan.hosts.iter().filter_map(Host::address).collect();
        setting.ssh_socket = plan.folder.as_ref().map(|folder| folder.join(Folder::SOCKET));
        setting.protected.extend(plan.folder.as_ref().map(|folder| folder.join(Folder::KEYS)));
        Ok(plan)
    }

    fn signs_with_ssh(&self) -> bool {
        self.git.get("gpg.format").is_some_and(|format| format == "ssh")
    }

    fn signing_key(&self) -> Option<&str> {
        self.git.get("user.signingkey").filter(|_| self.signs_with_ssh()).map(String::as_str)
    }

    /// Starts the agent, if the run is to have one. Call it before the run has a process.
    pub(crate) fn carry_out(
        self,
        user: &User,
        policy: &Policy,
        environment: &mut Environment,
    ) -> Result<Option<Ssh>> {
        let permits = |action, path: &Path| {
            let real = path.canonicalize().unwrap_or_else(|_| path.into());
            policy.decide(action, &Resource::file(real.into_os_string().into_vec()), b"", 0).allowed
        };
        let may_commit = permits(Action::Create, &self.repository.join("index.lock"));
        if may_commit && !self.signs_with_ssh() && !permits(Action::Read, &user.home.join(".gnupg"))
        {
            self.do_without_gpg(environment);
        }
        // `--env SSH_AUTH_SOCK` asks for the user's own agent.
        let has_agent = variable(environment, "SSH_AUTH_SOCK").is_some();
        let key = self.signing_key().filter(|_| may_commit);
        let is_wanted = !self.hosts.is_empty() || (key.is_some() && !has_agent);
        let path = self.folder.as_ref().filter(|_| is_wanted && policy.rule("ssh-agent").is_some());
        let Some(path) = path else { return Ok(None) };

        let mut folder = Folder::make(path, user)?;
        if !self.hosts.is_empty() {
            let scripts = folder.add_hosts(user, &self.hosts)?;
            // A login shell sets PATH anew, so git is told too.
            if !self.keeps_ssh_command {
                let script = scripts.join("ssh");
                let command = shlex::try_quote(&script.to_string_lossy())?.into_owned();
                environment.set("GIT_SSH_COMMAND", command.into());
            }
            let others = variable(environment, "PATH").unwrap_or("/usr/bin:/bin".into());
            environment
                .set("PATH", [scripts.into(), others].join(":".as_ref() as &std::ffi::OsStr));
        }
        match key
            .map(|key| folder.add_signing_key(user, key).map(|file| (key, file)))
            .transpose()?
        {
            Some((key, Some(public))) => {
                let named = user.home.join(key.trim_start_matches("~/"));
                if named.exists() && !permits(Action::Read, &named) {
                    set_for_git(environment, "user.signingkey", &public.to_string_lossy());
                }
                // A password manager's own signer would go past the run's agent.
                if self.git.contains_key("gpg.ssh.program") {
                    set_for_git(environment, "gpg.ssh.program", "ssh-keygen");
                }
            }
            Some((key, None)) => log::warn!(
                "commits can't be signed, since no agent holds {}; `ssh-add` gives it to yours",
                printable(key.as_bytes())
            ),
            None => {}
        }
        let (listener, socket, grant) = folder.listen()?;
        environment.set("SSH_AUTH_SOCK", socket);
        environment.withheld.retain(|name| name != "SSH_AUTH_SOCK");
        Ok(Some(Ssh { agent: Agent::start(listener, grant)?, _folder: folder }))
    }

    /// GnuPG's agent sees only a hash, so it can't be kept to commits. Every commit would fail.
    fn do_without_gpg(&self, environment: &mut Environment) {
        let is_off = |value: &str| ["false", "no", "off", "0"].contains(&&*value.to_lowercase());
        let is_on = |name: &&str| self.git.get(*name).is_some_and(|value| !is_off(value));
        let switches = Vec::from_iter(["commit.gpgsign", "tag.gpgsign"].into_iter().filter(is_on));
        switches.iter().for_each(|name| set_for_git(environment, name, "false"));
        if !switches.is_empty() {
            log::warn!(
                "commits and tags in this run are unsigned, since your GPG key stays outside; \
                 sign the commits afterwards with `git rebase --force-rebase --gpg-sign BASE`"
            );
        }
    }
}

fn variable(environment: &Environment, name: &str) -> Option<OsString> {
    environment.variables.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
}

/// As `git -c` does. Some agents drop `GIT_CONFIG_KEY_0` for its name, and git then won't start.
fn set_for_git(environment: &mut Environment, name: &str, value: &str) {
    const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";
    let mut all = variable(environment, VARIABLE).unwrap_or_default();
    let space = if all.is_empty() { "" } else { " " };
    all.push(format!("{space}'{name}={}'", value.replace('\'', r"'\''")));
    environment.set(VARIABLE, all);
}

/// Only git knows which conditional includes apply. Listing settings runs none of them.
fn ask_git(user: &User, workspace: &Path) -> HashMap<String, String> {
    // A run may have left a pipe where git reads a file.
    let mut git = user.command("timeout");
    git.args(["5", "git", "config", "--null", "--get-regexp", SETTINGS]).current_dir(workspace);
    let listing = git.output().map(|output| output.stdout).unwrap_or_default();
    let entry = |entry: &str| {
        let (name, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        (name.into(), value.into())
    };
    String::from_utf8_lossy(&listing).split_terminator('\0').map(entry).collect()
}

/// The options of a command such as `ssh -i KEY`, if it does nothing but choose a key or an address.
fn plain_options(command: &str) -> Option<Vec<String>> {
    let words = shlex::split(&command.replace("$HOME/", "~/"))?;
    let (program, options) = words.split_first()?;
    let is_plain = |pair: &[String]| match pair {
        [flag, file] if flag == "-F" => file == "/dev/null" || file == "none",
        [flag, _] => ["-i", "-l", "-o", "-p"].contains(&flag.as_str()),
        _ => false,
    };
    (Path::new(program).ends_with("ssh") && options.chunks(2).all(is_plain)).then(|| options.into())
}
