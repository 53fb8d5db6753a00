//! The folder through which a run uses SSH: the agent's socket, and settings that name no secret.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cerco_linux::User;

use crate::grant::{Grant, Login};
use crate::host::Host;
use crate::keys::{Agents, KeyFile, read_public};
use crate::wire;

/// OpenSSH has no variable for its settings, so the run finds scripts of these names first.
const CLIENTS: [&str; 3] = ["ssh", "scp", "sftp"];

/// Dropping it removes it, and ends any agent that was started for it.
pub struct Folder {
    path: PathBuf,
    grant: Grant,
    agents: Agents,
}

impl Folder {
    /// The socket that the run may connect to.
    pub const SOCKET: &str = "agent";
    /// The socket that it must not.
    pub const KEYS: &str = "keys";

    /// Makes it at `path`, which must be free.
    pub fn make(path: &Path, user: &User) -> Result<Self> {
        let made = DirBuilder::new().mode(0o700).create(path);
        made.with_context(|| format!("can't make {}", path.display()))?;
        let mut agents = Agents::new(path.join(Self::KEYS));
        let usual = user.variable("SSH_AUTH_SOCK").filter(|socket| !socket.is_empty());
        usual.map(|socket| agents.add(socket.into()));
        Ok(Self { path: path.into(), grant: Grant::default(), agents })
    }

    /// Lets the run log in to `hosts`. Gives the folder of the scripts that stand in for [`CLIENTS`].
    pub fn add_hosts(&mut self, user: &User, hosts: &[Host]) -> Result<PathBuf> {
        let (mut config, mut known_hosts) = (String::new(), String::new());
        for host in hosts {
            if let Some(jump) = host.jumps().find(|it| hosts.iter().all(|other| other.name != *it))
            {
                bail!("{} is reached through {jump}\nhint: add --ssh {jump}", host.name);
            }
            let (known, lines) = host.known_keys(user)?;
            let (name, account) = (host.name.clone(), host.account.clone());
            let mut login = Login { host: name, account, known, ..Login::default() };
            self.find_keys(user, host, &mut login)?;
            config += &host.config();
            // The run's ssh pairs a certificate with the key that an agent holds.
            for certificate in host.certificate_files().iter().filter_map(|it| read_public(it)) {
                let name = format!("{}-{}-cert.pub", self.grant.logins.len(), login.keys.len());
                let copy = self.write(&name, wire::public_key_line(&certificate))?;
                config += &format!("  CertificateFile {}\n", quoted(&copy));
                login.keys.push(certificate);
            }
            known_hosts += &lines;
            self.grant.logins.push(login);
        }
        config += &format!(
            "Host *\n  IdentityAgent {}\n  IdentityFile none\n  UserKnownHostsFile {}\n  \
             GlobalKnownHostsFile /dev/null\n  StrictHostKeyChecking yes\n  UpdateHostKeys no\n  \
             CheckHostIP no\n",
            quoted(&self.path.join(Self::SOCKET)),
            quoted(&self.write("known_hosts", known_hosts)?),
        );
        let config = self.write("config", config)?;
        fs::create_dir(self.path.join("bin"))?;
        for (name, real) in CLIENTS.iter().filter_map(|it| Some((it, User::system_program(it)?))) {
            let words = [&real, Path::new("-F"), &config].map(|word| word.to_string_lossy());
            let line = shlex::try_join(words.iter().map(|word| &**word))?;
            let script =
                self.write(&format!("bin/{name}"), format!("#!/bin/sh\nexec {line} \"$@\"\n"))?;
            fs::set_permissions(script, PermissionsExt::from_mode(0o700))?;
        }
        Ok(self.path.join("bin"))
    }

    /// A passphrase is asked for only if there is no other key to try.
    fn find_keys(&mut self, user: &User, host: &Host, login: &mut Login) -> Result<()> {
        let agent = host.agent(user).map(|socket| self.agents.add(socket));
        login.any_key_of = agent.filter(|_| host.tries_every_key());
        let files =
            Vec::from_iter(host.key_files().iter().filter_map(|it| KeyFile::read(user, it)));
        login.keys.extend(files.iter().map(|file| file.public.clone()));
        let mut has_key = login.any_key_of.is_some_and(|it| !self.agents.all[it].1.is_empty());
        for file in &files {
            has_key |= self.agents.load(user, file, false)?;
        }
        for file in &files {
            has_key = has_key || self.agents.load(user, file, true)?;
        }
        if !has_key {
            log::warn!("--ssh {}: no key is at hand; `ssh-add` gives one to your agent", host.name);
        }
        Ok(())
    }

    /// Lets the run sign for git with `named`, which is a value of `user.signingKey`. Gives a file
    /// with the public key, unless no agent holds that key.
    pub fn add_signing_key(&mut self, user: &User, named: &str) -> Result<Option<PathBuf>> {
        let key = match wire::public_key(named.trim_start_matches("key::")) {
            Some(public) => Some(KeyFile { public, private: None }),
            None => KeyFile::read(user, &user.home.join(named.trim_start_matches("~/"))),
        };
        let Some(key) = key else { return Ok(None) };
        // The user may add it to their agent later.
        self.grant.signing_key = Some(key.public.clone());
        let file = self.write("signing.pub", wire::public_key_line(&key.public))?;
        Ok(self.agents.load(user, &key, !self.grant.logins.is_empty())?.then_some(file))
    }

    /// Opens the run's socket. Gives its path too, and what is to be signed there.
    pub fn listen(&self) -> Result<(UnixListener, OsString, Grant)> {
        let agents = self.agents.all.iter().map(|(socket, _)| socket.clone()).collect();
        let path = self.path.join(Self::SOCKET);
        Ok((UnixListener::bind(&path)?, path.into(), Grant { agents, ..self.grant.clone() }))
    }

    fn write(&self, name: &str, text: String) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::write(&path, text).with_context(|| format!("can't write {}", path.display()))?;
        Ok(path)
    }
}

fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('%', "%%"))
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
