//! Starting a helper through sudo, if sudo will have it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cerco_linux::{Channel, role};

const HINT: &str = "an administrator can let you do without it: sudo cerco setup --grant USER";

/// sudo closes our descriptors, so the helper connects back. Unless we `insist`, sudo says nothing
/// and asks for nothing where it would come to nothing.
pub(crate) fn start(insist: bool) -> Result<Channel> {
    let name = format!("cerco-{}", cerco_trace::new_run_id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    let attempt = |options: &[&str], stderr: Stdio| -> Result<bool> {
        let mut sudo = Command::new("sudo");
        sudo.args(options).arg("--").arg(std::env::current_exe()?);
        sudo.args([role::HELPER, "--sudo", &name]).stdin(Stdio::null()).stdout(Stdio::null());
        let status = sudo.stderr(stderr).status();
        Ok(status
            .with_context(|| format!("this needs root, and sudo can't be started; {HINT}"))?
            .success())
    };
    let prompt = ["-p", "[cerco needs root to load its eBPF programs] password for %p: "];
    let has_started = (!insist && attempt(&["-n"], Stdio::null())?)
        || ((insist || would_take_a_password()) && attempt(&prompt, Stdio::inherit())?);
    ensure!(has_started, "this needs root, and sudo gave none; {HINT}");
    listener.set_nonblocking(true)?;
    // Anyone can connect to an abstract address.
    while let Ok((stream, _)) = listener.accept() {
        if rustix::net::sockopt::socket_peercred(&stream)?.uid.is_root() {
            return Ok(OwnedFd::from(stream).into());
        }
    }
    bail!("sudo didn't start the helper")
}

/// sudo asks anyone for a password before it refuses them a command. Only with `-v` does it tell
/// first whether they have any right, and then only in words.
fn would_take_a_password() -> bool {
    let can_ask = File::open("/dev/tty").is_ok()
        || ["SUDO_ASKPASS", "DISPLAY"].iter().all(|name| std::env::var_os(name).is_some());
    can_ask && has_rights()
}

/// Whether sudo lets this user run anything, with a password or without.
pub fn has_rights() -> bool {
    let mut sudo = Command::new("sudo");
    sudo.args(["-n", "-v"]).env("LC_ALL", "C").stdin(Stdio::null()).output().is_ok_and(|told| {
        let words = String::from_utf8_lossy(&told.stderr);
        // It also asks for the password of an account that can have none.
        told.status.success() || (words.contains(" is required") && !words.contains("locked?"))
    })
}
