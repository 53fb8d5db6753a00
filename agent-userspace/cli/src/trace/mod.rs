//! The commands that read a trace.

mod db;
mod events;
mod explain;
mod export;
mod learn;
mod output;
mod process;
mod prune;
mod replay;
mod report;
mod runs;
mod show;
mod sql;
mod story;
mod summary;
mod verify;
mod width;

use std::process::ExitCode;

use cerco_trace::printable;

pub(crate) use self::db::DbArgs;
pub(crate) use self::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List runs, newest first
    Runs(runs::Args),
    /// Summarise a run, or explain one of its events
    Show(show::Args),
    /// List a run's events
    Events(events::Args),
    /// Query the views runs, processes, events, gaps and policies
    Sql(sql::Args),
    /// Write a least-privilege policy from what runs did
    Learn(learn::Args),
    /// List what another policy would have decided differently
    Replay(replay::Args),
    /// Check that the trace has not been altered
    Verify(verify::Args),
    /// Remove old runs, leaving a signed record of that
    Prune(prune::Args),
    /// Write a report of runs, with evidence for audit controls
    Report(report::Args),
    /// Hand a run to a SIEM or an OpenTelemetry collector
    Export(export::Args),
}

impl Command {
    /// Exits 0, 1 if a check that was asked for fails, or 2 on an error.
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let out = &mut Output::new();
        let passed = match self {
            Self::Runs(args) => args.run(out).map(|()| true),
            Self::Events(args) => args.run(out).map(|()| true),
            Self::Sql(args) => args.run(out).map(|()| true),
            Self::Show(args) => args.run(out),
            Self::Learn(args) => args.run(out).map(|()| true),
            Self::Replay(args) => args.run(out),
            Self::Report(args) => args.run(out),
            Self::Export(args) => args.run(out),
            Self::Verify(args) => args.run(out),
            Self::Prune(args) => args.run(out).map(|()| true),
        };
        let flushed = std::io::Write::flush(out);
        match passed.and_then(|passed| Ok(flushed.map(|()| passed)?)) {
            Ok(passed) => Ok(ExitCode::from(u8::from(!passed))),
            Err(error) => {
                let message = format!("cerco: {error:#}");
                message.lines().for_each(|line| eprintln!("{}", printable(line.as_bytes())));
                Ok(ExitCode::from(2))
            }
        }
    }
}
