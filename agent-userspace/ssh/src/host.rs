//! What the user's own ssh would do to reach a host. OpenSSH reads its settings, not we.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use cerco_linux::User;

use crate::host_key::KnownKeys;

/// The settings that the run's ssh gets too.
const PASSED_ON: [&str; 13] = [
    "hostname",
    "port",
    "user",
    "hostkeyalias",
    "addressfamily",
    "proxyjump",
    "proxycommand",
    "ciphers",
    "kexalgorithms",
    "macs",
    "pubkeyacceptedalgorithms",
    "serveraliveinterval",
    "connecttimeout",
];

/// One `--ssh`.
pub struct Host {
    /// As the user calls it, which may be an alias.
    pub(crate) name: String,
    /// The only one that may be logged in to.
    pub(crate) account: Option<String>,
    /// What `ssh -G` printed.
    settings: String,
    home: PathBuf,
}

/// The account, the name and the port in `[USER@]HOST[:PORT]`, or in a remote's URL.
pub(crate) fn split(written: &str) -> Option<(Option<&str>, &str, Option<u16>)> {
    let authority = written.trim().trim_start_matches("ssh://").split('/').next()?;
    let (account, rest) =
        authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
    let (name, tail) = match rest.strip_prefix('[') {
        Some(rest) => {
            rest.split_once(']').map(|(name, tail)| (name, tail.trim_start_matches(':')))?
        }
        None if rest.matches(':').count() > 1 => (rest, ""),
        None => rest.split_once(':').unwrap_or((rest, "")),
    };
    let is_port = !tail.is_empty() && tail.bytes().all(|byte| byte.is_ascii_digit());
    let port = if is_port { Some(tail.parse().ok().filter(|port| *port != 0)?) } else { None };
    let is_plain = |word: &str| {
        word.starts_with(|it: char| it != '-')
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte))
    };
    let is_other_scheme = written.contains("://") && !written.trim().starts_with("ssh://");
    (is_plain(name) && account.is_none_or(is_plain) && !is_other_scheme)
        .then_some((account, name, port))
}

impl Host {
    /// Asks the user's ssh, which is given `options` too.
    pub fn find(user: &User, written: &str, options: &[String]) -> Result<Self> {
        let Some((account, name, port)) = split(written) else {
            bail!(
                "--ssh {written:?} names no single host\n\
                 hint: write example.com, git@example.com:2222, or an alias from ~/.ssh/config"
            );
        };
        let mut ssh = user.command("ssh");
        ssh.args(account.iter().flat_map(|account| ["-l", account]));
        ssh.args(port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        let output = ssh.args(options).args(["-G", "-T", name]).output();
        let output = output.context("--ssh needs OpenSSH's client, which can't be started")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "ssh can't read its settings: {}", complaint.trim());
        Ok(Self {
            name: name.into(),
            account: account.map(String::from),
            settings: String::from_utf8_lossy(&output.stdout).into(),
            // OpenSSH doesn't look at HOME.
            home: User::with_ids((user.uid, user.gid)).home,
        })
    }

    /// Whether [`Self::find`] would take `written`.
    pub fn is_one(written: &str) -> bool {
        split(written).is_some()
    }

    /// `HOST:PORT`, unless it is reached through another host.
    pub fn address(&self) -> Option<String> {
        let (host, port) = (self.setting("hostname")?, self.setting("port")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        self.jumps().next().is_none().then(|| format!("{host}:{port}"))
    }

    /// The names of the hosts on the way.
    pub(crate) fn jumps(&self) -> impl Iterator<Item = &str> {
        let all = self.setting("proxyjump").into_iter().flat_map(|list| list.split(','));
        all.filter_map(split).map(|(_, name, _)| name)
    }

    fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        let lines = self.settings.lines().filter_map(|line| line.split_once(' '));
        lines.filter(move |(name, _)| *name == key).map(|(_, value)| value)
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.all(key).next().filter(|value| *value != "none")
    }

    fn place(&self, written: &str) -> PathBuf {
        let tokens = [("%h", "hostname"), ("%p", "port"), ("%r", "user"), ("%n", "host")];
        let fill =
            |text: String, (token, key)| text.replace(token, self.setting(key).unwrap_or(""));
        let text = tokens.into_iter().fold(written.to_owned(), fill);
        self.home.join(text.trim_start_matches("~/").trim_start_matches("%d/"))
    }

    pub(crate) fn key_files(&self) -> Vec<PathBuf> {
        self.all("identityfile").map(|file| self.place(file)).collect()
    }

    pub(crate) fn certificate_files(&self) -> Vec<PathBuf> {
        let beside = self.all("identityfile").map(|file| self.place(&format!("{file}-cert.pub")));
        self.all("certificatefile").map(|file| self.place(file)).chain(beside).collect()
    }

    pub(crate) fn tries_every_key(&self) -> bool {
        self.setting("identitiesonly") != Some("yes")
    }

    /// The socket of the user's agent for this host.
    pub(crate) fn agent(&self, user: &User) -> Option<PathBuf> {
        let variable = |name| user.variable(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        match self.all("identityagent").next().unwrap_or("SSH_AUTH_SOCK") {
            "none" => None,
            "SSH_AUTH_SOCK" => variable("SSH_AUTH_SOCK"),
            named => named.strip_prefix('$').map_or_else(|| Some(self.place(named)), variable),
        }
    }

    /// Its keys, and their lines in `known_hosts`.
    pub(crate) fn known_keys(&self, user: &User) -> Result<(KnownKeys, String)> {
        let (alias, host) = (self.setting("hostkeyalias"), self.setting("hostname").unwrap_or(""));
        let principal = alias.unwrap_or(host).to_owned();
        let (sought, flag) = match self.setting("port") {
            Some(port) if port != "22" && alias.is_none() => {
                (format!("[{host}]:{port}"), format!("-p {port} "))
            }
            _ => (principal.clone(), String::new()),
        };
        let lists = ["userknownhostsfile", "globalknownhostsfile"].map(|key| self.setting(key));
        let files = lists.into_iter().flatten().flat_map(str::split_whitespace);
        let files = Vec::from_iter(files.map(|it| self.place(it)).filter(|it| it.is_file()));
        let (mut known, mut lines) =
            (KnownKeys { principal: principal.clone(), ..KnownKeys::default() }, String::new());
        // For another port, ssh falls back on the entry that has none.
        for name in [&sought, &principal] {
            for file in &files {
                let found = user.command("ssh-keygen").args(["-F", name, "-f"]).arg(file).output();
                let found = found.context("can't start ssh-keygen")?.stdout;
                let found = String::from_utf8_lossy(&found);
                lines.extend(found.lines().filter(|it| known.add(it)).flat_map(|it| [it, "\n"]));
            }
            if !(known.keys.is_empty() && known.authorities.is_empty()) {
                return Ok((known, lines));
            }
        }
        bail!(
            "--ssh {0}: known_hosts has no Ed25519, RSA, P-256 or P-384 key for {sought}, so a login \
             can't be kept to that host\nhint: connect once yourself, and check its key: ssh {flag}{0}",
            self.name
        )
    }

    /// Its part of the run's `ssh_config`.
    pub(crate) fn config(&self) -> String {
        let line = |key: &&str| Some(format!("  {key} {}\n", self.setting(key)?));
        format!("Host {}\n{}", self.name, String::from_iter(PASSED_ON.iter().filter_map(line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_can_be_written_as_a_remote_is() {
        for (written, parts) in [
            (" forge.test ", (None, "forge.test", None)),
            ("git@forge.test:2222", (Some("git"), "forge.test", Some(2222))),
            ("git@forge.test:team/app.git", (Some("git"), "forge.test", None)),
            ("ssh://git@forge.test:2222/app", (Some("git"), "forge.test", Some(2222))),
            ("[::1]:22", (None, "::1", Some(22))),
            ("fd00::1", (None, "fd00::1", None)),
        ] {
            assert_eq!(split(written), Some(parts), "{written}");
        }
        for written in ["", "-oProxyCommand=x", "*.test", "a b", "a:0", "a:70000", "https://a.test"]
        {
            assert_eq!(split(written), None, "{written}");
        }
    }
}
