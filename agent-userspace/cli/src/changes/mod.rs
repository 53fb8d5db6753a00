//! The commands about what a run changed in files.

mod checkpoint;
mod diff;
mod find;
mod restore;
mod saving;

use std::process::ExitCode;

use anyhow::Result;
use cerco_linux::User;

pub(crate) use self::saving::SavingArgs;
use crate::trace::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show what a run changed, as a patch
    Diff(diff::Args),
    /// Take a run's changes back, and keep everybody else's
    Undo(restore::Undo),
    /// Make a dry run's changes in the workspace, or commit them on a branch
    Apply(restore::Apply),
    /// Drop a dry run, or some of its changes
    Discard(restore::Discard),
    /// Take a checkpoint of a run in progress, or list a run's checkpoints
    Checkpoint(checkpoint::Args),
}

impl Command {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        let out = &mut Output::new();
        let is_done = match self {
            Self::Diff(args) => args.run(user, out).map(|()| true),
            Self::Undo(args) => args.run(user, out),
            Self::Apply(args) => args.run(user, out),
            Self::Discard(args) => args.run(user).map(|()| true),
            Self::Checkpoint(args) => args.run(user, out),
        }?;
        std::io::Write::flush(out)?;
        Ok(ExitCode::from(u8::from(!is_done)))
    }
}
