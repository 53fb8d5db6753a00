mod policy;
mod trace;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    #[command(flatten)]
    Policy(policy::Command),
    #[command(flatten)]
    Trace(trace::Command),
}

fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Policy(command) => command.run(),
        Command::Trace(command) => command.run(),
    }
}
