//! Becoming root through sudo, without losing what sudo would strip from the caller.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use cerco_linux::{User, is_root};

/// Comes first in the arguments of an elevated cerco, with the pid that holds the caller's state.
const HOLDER: &str = "--holder=";

/// Returns only as root. Otherwise this process becomes sudo, which runs the same command again.
pub(crate) fn become_root() -> Result<()> {
    if is_root() {
        return Ok(());
    }
    let mut sudo = Command::new("sudo");
    sudo.args(["-p", "[cerco needs root for this] password for %p: ", "--"]);
    sudo.arg(std::env::current_exe()?).arg(format!("{HOLDER}{}", cerco_linux::leave_holder()?));
    Err(sudo.args(std::env::args_os().skip(1)).exec())
        .context("this needs root, and sudo can't be started; install sudo, or run it as root")
}

/// The user who typed the command, and its words. Call it before anything else.
pub(crate) fn arrive() -> (Result<User>, Vec<OsString>) {
    let mut words: Vec<_> = std::env::args_os().collect();
    match words.get(1).and_then(|word| word.to_str()?.strip_prefix(HOLDER)?.parse().ok()) {
        Some(holder) => {
            words.remove(1);
            (User::take_from_holder(holder), words)
        }
        None => (User::caller(), words),
    }
}
