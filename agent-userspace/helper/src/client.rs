//! Finding or starting a helper, and asking it.

use std::io::PipeReader;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cerco_enforce::{Datagram, ExecStage, Privileged};
use cerco_enforce_bpf::Runtime;
use cerco_linux::{Channel, Descriptors, User, build_id, is_root, role};
use cerco_trace::Location;
use serde::de::DeserializeOwned;

use crate::protocol::{Choices, Hello, Request, Welcome};

/// Where systemd listens for the helper, after `cerco setup`.
const SOCKET: &str = "/run/cerco/helper.sock";
/// The copy of cerco that `cerco setup` installs. Without systemd it is set-user-id.
pub const EXECUTABLE: &str = "/usr/local/libexec/cerco-helper";

/// A helper that serves this process.
pub struct Helper {
    channel: Channel,
    pub welcome: Welcome,
    /// Its messages, and its recorder's. This ends when they have.
    pub log: PipeReader,
    pub location: Location,
    pub runtime: Runtime,
}

impl Helper {
    /// The installed helper if it will do, and otherwise one of our own.
    pub fn connect(user: &User, location: &Location) -> Result<Self> {
        Self::installed(location).map_or_else(|| Self::start(user, location, &[]), Ok)
    }

    /// The one that `cerco setup` installed, unless we are root. It keeps everything in the default
    /// places, so it is no use for others.
    pub fn installed(location: &Location) -> Option<Self> {
        let default = Location::default_for(location.reader);
        let is_usual = (&location.file, &location.state) == (&default.file, &default.state);
        if is_root() || !is_usual || Runtime::find() != Runtime::default() {
            return None;
        }
        let socket = UnixStream::connect(SOCKET).ok().map(|stream| OwnedFd::from(stream).into());
        let greeted = Self::greet(socket.or_else(start_set_user_id)?, default, None);
        greeted
            .inspect_err(|error| log::warn!("trying sudo, as the helper refused: {error:#}"))
            .ok()
    }

    /// Starts one, through sudo unless we are root. When it ends it removes the cgroups in `made`.
    pub fn start(user: &User, location: &Location, made: &[PathBuf]) -> Result<Self> {
        let absolute =
            |path| std::path::absolute(path).with_context(|| format!("can't use {path:?}"));
        let location = Location {
            file: absolute(&location.file)?,
            state: absolute(&location.state)?,
            reader: user.uid,
        };
        let choices = Choices {
            user: (user.uid, user.gid),
            trace: location.file.clone().into(),
            state: location.state.clone().into(),
            runtime: Runtime::find().folder().into(),
            made: made.iter().map(Into::into).collect(),
        };
        let channel = match is_root() {
            true => {
                role::start(role::HELPER, &[], Stdio::null()).context("can't start the helper")?.1
            }
            false => start_through_sudo()?,
        };
        Self::greet(channel, location, Some(choices))
    }

    fn greet(channel: Channel, location: Location, choices: Option<Choices>) -> Result<Self> {
        channel.ask::<()>(&build_id::of_this_program())?;
        let hello = Hello { verbose: log::log_enabled!(log::Level::Debug), choices };
        let (welcome, log) = channel.call(&hello, &[])?;
        let [log] = log.take()?;
        Ok(Self { channel, welcome, log: log.into(), location, runtime: Runtime::find() })
    }

    /// The folder of the run that it serves.
    pub fn folder(&self) -> PathBuf {
        self.runtime.run_folder(&self.welcome.id)
    }

    /// Makes a request that has descriptors, or whose answer does.
    pub fn call<T: DeserializeOwned>(
        &self,
        request: Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(T, Descriptors)> {
        self.channel.call(&request, descriptors)
    }

    /// Makes any other request.
    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.channel.ask(&request)
    }

    /// Has it clean up and end.
    pub fn close(&self) {
        self.channel.close();
    }
}

fn start_set_user_id() -> Option<Channel> {
    use std::os::unix::fs::MetadataExt;
    Path::new(EXECUTABLE).metadata().ok().filter(|file| file.mode() & libc::S_ISUID != 0)?;
    let (ours, theirs) = Channel::pair().ok()?;
    let mut command = Command::new(EXECUTABLE);
    command.arg(role::HELPER).env_clear().process_group(0);
    command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(|_| ours)
}

/// sudo closes our descriptors, so the helper connects back.
fn start_through_sudo() -> Result<Channel> {
    let name = format!("cerco-{}", cerco_trace::new_run_id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    let mut sudo = Command::new("sudo");
    sudo.args(["-p", "[cerco needs root to load its eBPF programs] password for %p: ", "--"]);
    sudo.arg(std::env::current_exe()?).args([role::HELPER, "--sudo", &name]);
    let status = sudo.stdin(Stdio::null()).stdout(Stdio::null()).status();
    let hint = "an administrator can let you do without it: sudo cerco setup --grant USER";
    let status =
        status.with_context(|| format!("this needs root, and sudo can't be started; {hint}"))?;
    ensure!(status.success(), "this needs root, and sudo gave none; {hint}");
    listener.set_nonblocking(true)?;
    // Anyone can connect to an abstract address.
    while let Ok((stream, _)) = listener.accept() {
        if rustix::net::sockopt::socket_peercred(&stream)?.uid.is_root() {
            return Ok(OwnedFd::from(stream).into());
        }
    }
    bail!("sudo didn't start the helper")
}

impl Privileged for Helper {
    fn set_table(&self, table: &[u32]) -> Result<()> {
        self.ask(Request::SetTable(table.to_vec()))
    }

    fn admit(&self, pid: u32) -> Result<()> {
        self.ask(Request::Admit(pid))
    }

    fn end_proof(&self, pid: u32) -> Result<u64> {
        self.ask(Request::EndProof(pid))
    }

    fn made(&self) -> Result<Vec<cerco_enforce::MadeName>> {
        self.ask(Request::Made)
    }

    fn adopt(&self, names: Vec<cerco_enforce::MadeName>) -> Result<()> {
        self.ask(Request::Adopt(names))
    }

    fn expect_exec(&self, tid: u32, stages: Vec<ExecStage>) -> Result<()> {
        self.ask(Request::ExpectExec(tid, stages))
    }

    fn confirm_exec(&self, pid: u32) -> Result<bool> {
        self.ask(Request::ConfirmExec(pid))
    }

    fn send(&self, datagram: &Datagram, descriptors: &[BorrowedFd<'_>]) -> Result<i32> {
        self.call(Request::Send(datagram.clone()), descriptors).map(|(error, _)| error)
    }
}
