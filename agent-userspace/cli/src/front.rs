//! Supervising behind a front process, so that nothing that happens to the job holds us up.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cerco_guard::{Exit, Front};

use crate::messages::{self, say};

/// Forks. The new process does `supervise`, and this one ends as that says, or with `failure`.
pub(crate) fn behind(
    failure: u8,
    supervise: impl FnOnce(&mut Front) -> Result<Exit>,
) -> Result<ExitCode> {
    let mut front = Front::split()?;
    messages::write_in_background();
    crate::orphans::tend();
    let exit = supervise(&mut front).unwrap_or_else(|error| {
        say!("{error:#}");
        Exit::Code(failure)
    });
    front.end(exit);
    // The front doesn't wait for long, so a full stderr neither holds up the exit nor loses a message.
    messages::flush(Duration::MAX);
    Ok(ExitCode::SUCCESS)
}
