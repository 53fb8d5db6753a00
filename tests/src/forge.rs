//! An SSH server with a repository to push to, and a user who has made-up keys for it.

use std::fs;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Finish, Running, Scene, User, eventually};

/// It serves [`Forge::HOST`] until it is dropped. The account there is `tester`.
///
/// The scene's user has `~/.ssh/id_ed25519`, which logs in and signs their commits, a hashed
/// `known_hosts`, and an agent that [`Forge::reach`] gives to a command.
pub struct Forge {
    /// Of a bare repository, which is empty at first.
    pub url: String,
    /// The socket of the user's agent.
    pub agent: String,
    folder: PathBuf,
    listeners: Vec<TcpStream>,
    hosts_before: String,
    _agent: Running,
}

impl Forge {
    pub const HOST: &str = "git.example.test";

    /// It writes `~/.gitconfig`, so add to that afterwards.
    pub fn start(scene: &Scene) -> Self {
        let (folder, agent) = (scene.root.join("forge"), scene.path("~/agent.sock"));
        fs::create_dir(&folder).unwrap();
        chown(&folder, Some(User::Normal.id()), Some(User::Normal.id())).unwrap();
        let mut forge = Self {
            url: format!("tester@{}:{}/app.git", Self::HOST, folder.display()),
            _agent: scene.unguarded(&["ssh-agent", "-D", "-a", &agent]).start(),
            hosts_before: fs::read_to_string("/etc/hosts").unwrap(),
            listeners: Vec::new(),
            agent,
            folder,
        };
        forge.there("git").args(["init", "-q", "--bare", "-b", "main", "app.git"]).succeed();
        eventually("the agent listens", || Path::new(&forge.agent).exists());
        scene.write(
            "~/.gitconfig",
            "[user]\nname = Tester\nemail = tester@example.test\nsigningKey = ~/.ssh/id_ed25519.pub
[init]\ndefaultBranch = main\n[commit]\ngpgSign = true\n[gpg]\nformat = ssh
[gpg \"ssh\"]\nallowedSignersFile = ~/.ssh/allowed_signers\n",
        );
        forge.add_key(scene, "id_ed25519", "");
        let script = "ssh-add -q ~/.ssh/id_ed25519
            echo tester@example.test $(cat ~/.ssh/id_ed25519.pub) >~/.ssh/allowed_signers";
        forge.reach(scene.unguarded(&["sh", "-ec", script])).succeed();
        forge.add_host(scene, Self::HOST, 22, "ed25519");
        forge
    }

    /// Gives `command` the user's agent.
    pub fn reach(&self, mut command: Command) -> Command {
        command.env("SSH_AUTH_SOCK", &self.agent);
        command
    }

    /// What `git ARGUMENTS` prints in the bare repository.
    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        self.there("git").args(["-C", "app.git"]).args(arguments).succeed()
    }

    /// Makes `~/.ssh/NAME`, a key that the server accepts and no agent holds.
    pub fn add_key(&self, scene: &Scene, name: &str, passphrase: &str) {
        scene.files(["~/.ssh/"]);
        let file = scene.path(&format!("~/.ssh/{name}"));
        let make = ["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", &file];
        scene.unguarded(&make).succeed();
        let accepted = self.folder.join("authorized_keys");
        let before = fs::read_to_string(&accepted).unwrap_or_default();
        fs::write(accepted, before + &scene.read(&format!("{file}.pub"))).unwrap();
    }

    /// Serves the same under `name` too, at an address of its own and with a new key of this `kind`,
    /// which the user knows.
    pub fn add_host(&mut self, scene: &Scene, name: &str, port: u16, kind: &str) {
        let address = format!("127.0.8.{}", self.listeners.len() + 1);
        let hosts = fs::read_to_string("/etc/hosts").unwrap();
        fs::write("/etc/hosts", format!("{hosts}{address} {name}\n")).unwrap();
        let mut make = self.there("ssh-keygen");
        make.args(["-q", "-N", "", "-f", name, "-t"]).args(kind.split(' ')).succeed();
        let key = fs::read_to_string(self.folder.join(format!("{name}.pub"))).unwrap();
        let known = if port == 22 { name.into() } else { format!("[{name}]:{port}") };
        let script = r#"printf %s "$0" >>~/.ssh/known_hosts; ssh-keygen -Hf ~/.ssh/known_hosts"#;
        scene.unguarded(&["sh", "-ec", script, &format!("{known} {key}")]).succeed();

        let mut sshd = self.there("/usr/local/bin/sshd");
        sshd.args(["-i", "-e", "-f", "/dev/null", "-o", "StrictModes=no", "-h"]);
        sshd.arg(self.folder.join(name)).stderr(Stdio::null());
        sshd.arg(format!("-oAuthorizedKeysFile={}/authorized_keys", self.folder.display()));
        sshd.args(["-oPasswordAuthentication=no", "-oKbdInteractiveAuthentication=no"]);
        // The default exchange takes seconds to emulate.
        sshd.arg("-oKexAlgorithms=curve25519-sha256");
        let listener = TcpListener::bind((address, port)).unwrap();
        self.listeners.push(OwnedFd::from(listener.try_clone().unwrap()).into());
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok).map(OwnedFd::from) {
                let mut server =
                    sshd.stdin(stream.try_clone().unwrap()).stdout(stream).spawn().unwrap();
                sshd.stdin(Stdio::null()).stdout(Stdio::null());
                std::thread::spawn(move || server.wait());
            }
        });
    }

    fn there(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").stdin(Stdio::null());
        command.current_dir(&self.folder).uid(User::Normal.id()).gid(User::Normal.id());
        command
    }
}

impl Drop for Forge {
    fn drop(&mut self) {
        self.listeners.iter().for_each(|listener| drop(listener.shutdown(Shutdown::Both)));
        fs::write("/etc/hosts", &self.hosts_before).unwrap();
    }
}
