//! Supervising behind a front process, so that nothing that happens to the job holds us up.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cerco_helper::Helper;
use cerco_linux::{Exit, Front, User};
use cerco_supervisor::{Connection, Finished};

use crate::messages::{self, say};

/// Forks. The new process does `supervise`, and this one ends as that says, or with `failure`.
pub(crate) fn behind(
    helper: Helper,
    user: &User,
    failure: u8,
    supervise: impl FnOnce(Connection, &mut Front) -> Result<Exit>,
) -> Result<ExitCode> {
    let mut connection = Connection::new(helper, user)?;
    let mut front = connection.split()?;
    messages::write_in_background();
    let exit = supervise(connection, &mut front).unwrap_or_else(|error| {
        say!("{error:#}");
        Exit::Code(failure)
    });
    front.end(exit);
    // The front doesn't wait for long, so a full stderr neither holds up the exit nor loses a message.
    messages::flush(Duration::MAX);
    Ok(ExitCode::SUCCESS)
}

/// Shows how a run ended.
pub(crate) fn conclude<T>(finished: Finished<T>) -> Result<T> {
    finished.summary.inspect(|summary| say!("{summary}"));
    finished.result
}
