//! The machines that tests and benchmarks may spoil, as `tests/enter.sh` prepares them.

use std::fs::File;
use std::io;

use anyhow::Result;

use crate::host;
use crate::vm::Guest;

/// Whether `command`, which may start with variables, succeeds in `guest`, or without one in private
/// namespaces. `programs` are installed first. Output goes to `log`, or else to ours.
pub(crate) fn run(
    guest: Option<&Guest>,
    programs: &[String],
    command: &[String],
    log: Option<File>,
) -> Result<bool> {
    let enter = host::checkout().join("tests/enter.sh").display().to_string();
    let place = if guest.is_some() { "guest" } else { "native" };
    let command = [&[enter, place.into(), programs.join(":"), "env".into()], command].concat();
    Ok(match (guest, log) {
        (Some(guest), Some(log)) => guest.run(&command, &mut &log, &mut &log)? == 0,
        (Some(guest), None) => guest.run(&command, &mut io::stdout(), &mut io::stderr())? == 0,
        (None, log) => {
            let mut native = host::as_root("env");
            native.arg(format!("PATH={}:/usr/sbin:/sbin", std::env::var("PATH")?)).args(command);
            if let Some(log) = log {
                native.stdout(log.try_clone()?).stderr(log);
            }
            native.status()?.success()
        }
    })
}
