//! The commands that read a trace.

mod events;
mod output;
mod prune;
mod runs;
mod sql;
mod time;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use cerco_trace::{Location, Trace};

use self::output::Output;

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct DbArgs {
    /// The trace [default: /var/lib/cerco/UID/trace.db]
    #[arg(long, env = "CERCO_DB", value_name = "FILE", global = true, hide_env_values = true)]
    pub(crate) db: Option<PathBuf>,
}

impl DbArgs {
    pub(crate) fn location(&self) -> Location {
        Location::find(self.db.clone())
    }

    pub(crate) fn open(&self) -> anyhow::Result<Trace> {
        Ok(Trace::open(&self.location().file)?)
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List runs, newest first
    Runs(runs::Args),
    /// List a run's events
    Events(events::Args),
    /// Query the views runs, processes, events, gaps and policies
    Sql(sql::Args),
    /// Check that the trace has not been altered
    Verify(verify::Args),
    /// Remove old runs, leaving a signed record of that
    Prune(prune::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let out = &mut Output::new();
        let passed = match self {
            Self::Runs(args) => args.run(out).map(|()| true),
            Self::Events(args) => args.run(out).map(|()| true),
            Self::Sql(args) => args.run(out).map(|()| true),
            Self::Verify(args) => args.run(out),
            Self::Prune(args) => args.run(out).map(|()| true),
        };
        let flushed = std::io::Write::flush(out);
        match passed.and_then(|passed| Ok(flushed.map(|()| passed)?)) {
            Ok(passed) => Ok(ExitCode::from(u8::from(!passed))),
            Err(error) => {
                eprintln!("cerco: {error:#}");
                Ok(ExitCode::from(2))
            }
        }
    }
}
