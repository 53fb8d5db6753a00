//! The options that choose a policy, and the commands that examine one without running anything.

mod cases;
mod check;
mod diff;
mod inspect;
mod options;
mod output;
mod question;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
pub(crate) use options::{Caller, PolicyArgs};

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// Say whether the policy allows an operation, and by which rule (exit 0 if so, 1 if not)
    Check(check::Check),
    /// Validate, show, test or compare policies
    #[command(subcommand)]
    Policy(PolicyCommand),
}

#[derive(clap::Subcommand, Debug)]
pub(crate) enum PolicyCommand {
    /// Check that a policy loads
    Validate(inspect::Inspect),
    /// Print every rule in force, with absolute paths
    Show(inspect::Inspect),
    /// Run test cases against a policy (exit 1 if any fails)
    Test(cases::Test),
    /// Prove how policy B differs from policy A (exit 0 only if B allows nothing new)
    Diff(diff::Diff),
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let outcome = match self {
            Self::Check(check) => check.run(),
            Self::Policy(PolicyCommand::Validate(inspect)) => inspect.validate(),
            Self::Policy(PolicyCommand::Show(inspect)) => inspect.show(),
            Self::Policy(PolicyCommand::Test(test)) => test.run(),
            Self::Policy(PolicyCommand::Diff(diff)) => diff.run(),
        };
        outcome.or_else(|error| {
            writeln!(io::stderr(), "cerco: {error:#}")?;
            Ok(ExitCode::from(output::TROUBLE))
        })
    }
}
