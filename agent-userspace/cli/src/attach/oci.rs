//! `attach` as an OCI hook. The runtime waits for a hook to exit, so the supervisor is a second
//! process, and the hook exits once that has the rules in force. If it fails, so does the container.

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;

/// Set for the second process.
const BACKGROUND: &str = "CERCO_OCI_BACKGROUND";
const READY: &str = "ready";

/// What a runtime tells a hook on stdin.
#[derive(Deserialize)]
struct State {
    id: String,
    pid: u32,
}

pub(super) fn is_background() -> bool {
    std::env::var_os(BACKGROUND).is_some()
}

pub(super) fn start_background() -> Result<ExitCode> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(std::env::args_os().skip(1))
        .env(BACKGROUND, "1")
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let messages = command.spawn()?.stderr.context("the supervisor has no stderr")?;
    for line in BufReader::new(messages).lines().map_while(Result::ok) {
        if line.ends_with(READY) {
            return Ok(ExitCode::SUCCESS);
        }
        eprintln!("{line}");
    }
    Ok(ExitCode::FAILURE)
}

pub(super) fn container_pid() -> Result<(u32, String)> {
    let _ = rustix::process::setsid();
    let state: State = serde_json::from_reader(std::io::stdin().lock())
        .context("--oci-hook reads a container's state from stdin; docs/containers.md shows how to install it")?;
    Ok((state.pid, state.id))
}

pub(super) fn report_ready() {
    if is_background() {
        crate::messages::say!("{READY}");
    }
}
