//! How these commands print and exit.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// The exit status for an error. 1 is an answer: no.
pub(super) const TROUBLE: u8 = 2;

/// The exit status for an answer.
pub(super) fn status(yes: bool) -> ExitCode {
    if yes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints a line. A reader that has seen enough is no error.
pub(super) fn print(line: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
