//! Finds an agent for each key. One that is only in a file goes into an `ssh-agent` of the run's own.

use std::io::{IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use cerco_linux::User;

use crate::wire;

/// A forwarded agent whose connection has gone never answers.
const PATIENCE: Duration = Duration::from_secs(3);

/// It ends the agent when its input ends, so the keys never outlast the supervisor.
const KEEPER: &str = "echo; read -r _; kill -KILL $SSH_AGENT_PID";

/// A key as the user's settings name it.
pub(crate) struct KeyFile {
    pub(crate) public: Vec<u8>,
    pub(crate) private: Option<PathBuf>,
}

pub(crate) fn read_public(file: &Path) -> Option<Vec<u8>> {
    wire::public_key(&std::fs::read_to_string(Some(file).filter(|it| it.is_file())?).ok()?)
}

impl KeyFile {
    /// `named` is either half.
    pub(crate) fn read(user: &User, named: &Path) -> Option<Self> {
        let is_public = named.extension().is_some_and(|it| it == "pub");
        let private = if is_public { named.with_extension("") } else { named.into() };
        let derived = || {
            let mut ssh_keygen = user.command("ssh-keygen");
            ssh_keygen.args(["-y", "-P", "", "-f"]).arg(Some(&private).filter(|it| it.is_file())?);
            wire::public_key(&String::from_utf8_lossy(&ssh_keygen.output().ok()?.stdout))
        };
        let public = read_public(&private.with_added_extension("pub")).or_else(derived)?;
        Some(Self { public, private: private.is_file().then_some(private) })
    }
}

/// The agents that hold the user's keys.
pub(crate) struct Agents {
    /// Each socket, and the keys behind it.
    pub(crate) all: Vec<(PathBuf, Vec<Vec<u8>>)>,
    own_socket: PathBuf,
    own: Option<Child>,
}

impl Agents {
    pub(crate) fn new(own_socket: PathBuf) -> Self {
        Self { all: Vec::new(), own_socket, own: None }
    }

    /// Gives its number.
    pub(crate) fn add(&mut self, socket: PathBuf) -> usize {
        let list = |socket: &Path| {
            let stream = UnixStream::connect(socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            wire::ask(stream, &[wire::LIST])
        };
        self.all.iter().position(|(known, _)| *known == socket).unwrap_or_else(|| {
            let answer = list(&socket).unwrap_or_default();
            self.all.push((socket, wire::listed(&answer).iter().map(|it| it[0].into()).collect()));
            self.all.len() - 1
        })
    }

    /// Whether an agent holds the key now. With `may_ask`, a person is asked for its passphrase.
    pub(crate) fn load(&mut self, user: &User, key: &KeyFile, may_ask: bool) -> Result<bool> {
        if self.all.iter().any(|(_, keys)| keys.contains(&key.public)) {
            return Ok(true);
        }
        let Some(private) = &key.private else { return Ok(false) };
        let own = self.start_own(user)?;
        let mut ssh_add = user.command("ssh-add");
        ssh_add.arg("-q").arg(private).env("SSH_AUTH_SOCK", &self.own_socket);
        if may_ask && std::io::stdin().is_terminal() {
            ssh_add.stdin(Stdio::inherit()).stderr(Stdio::inherit());
        } else {
            ssh_add.envs([("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
        }
        let is_held = ssh_add.output().context("can't start ssh-add")?.status.success();
        self.all[own].1.extend(is_held.then(|| key.public.clone()));
        Ok(is_held)
    }

    fn start_own(&mut self, user: &User) -> Result<usize> {
        if self.own.is_none() {
            let mut agent = user.command("ssh-agent");
            agent.arg("-a").arg(&self.own_socket).args(["sh", "-c", KEEPER]).process_group(0);
            let agent = agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
            let agent = self.own.insert(agent.spawn().context("can't start ssh-agent")?);
            let ready = agent.stdout.take().and_then(|mut it| it.read_exact(&mut [0]).ok());
            ready.context("ssh-agent ended as it started")?;
        }
        Ok(self.add(self.own_socket.clone()))
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.own {
            // A fork of this process may have the pipe open too.
            let _ = keeper.stdin.take().map(|mut input| input.write_all(b"\n"));
            let _ = keeper.wait();
        }
    }
}
