//! The `cerco` command.

mod attach;
mod control;
mod demo;
mod doctor;
mod elevate;
mod front;
mod hook;
mod manual;
mod messages;
mod orphans;
mod policy;
mod run;
mod serve;
mod setup;
mod supervisor;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use cerco_guard::User;
use clap::{CommandFactory, Parser};

use messages::say;

/// cerco's own failure in `run`, set apart from the command's exit codes.
const RUN_FAILED: u8 = 125;
const FAILED: u8 = 2;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    /// Say more about what cerco and its eBPF programs are doing
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a command under a policy, and record what it does
    Run(run::Args),
    /// Guard a cgroup or a container that cerco didn't start
    Attach(attach::Args),
    #[command(flatten)]
    Policy(policy::Command),
    #[command(flatten)]
    Trace(trace::Command),
    #[command(flatten)]
    Control(control::Command),
    /// Open the dashboard: runs, events and policies in a browser
    Serve(serve::Args),
    /// Install the helper, so that runs need no password
    Setup(setup::Args),
    /// Say what this host can do, and how to fix what it can't
    Doctor(doctor::Args),
    /// Watch a scripted agent work, misbehave and be stopped, in a scratch folder
    Demo(demo::Args),
    /// Tell an agent what it was just denied
    #[command(subcommand)]
    Hook(hook::Command),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

impl Command {
    fn run(self, user: User) -> Result<ExitCode> {
        match self {
            Self::Run(args) => args.run(&user),
            Self::Attach(args) => args.run(&user),
            Self::Policy(command) => command.run(),
            Self::Trace(command) => command.run(),
            Self::Control(command) => command.run(),
            Self::Serve(args) => args.run(),
            Self::Setup(args) => args.run(&user),
            Self::Doctor(args) => args.run(),
            Self::Demo(args) => args.run(&user),
            Self::Hook(command) => command.run(),
            Self::Manual(args) => args.run(Cli::command()),
        }
    }
}

fn main() -> ExitCode {
    let (user, words) = elevate::arrive();
    let is_run = words
        .iter()
        .skip(1)
        .find(|word| !word.as_encoded_bytes().starts_with(b"-"))
        .is_some_and(|word| word == "run");
    let failure = ExitCode::from(if is_run { RUN_FAILED } else { FAILED });
    let cli = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { failure } else { ExitCode::SUCCESS };
        }
    };
    messages::show_diagnostics(cli.verbose);
    // A hook runs inside a fence, where looking for other runs would be a denial. A supervisor
    // looks after it has forked, since that can start threads.
    if !matches!(cli.command, Command::Hook(_) | Command::Run(_) | Command::Attach(_)) {
        orphans::tend();
    }
    user.and_then(|user| cli.command.run(user)).unwrap_or_else(|error| {
        say!("{error:#}");
        failure
    })
}
