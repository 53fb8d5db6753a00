mod trace;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    #[command(flatten)]
    Trace(trace::Command),
}

fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Trace(command) => command.run(),
    }
}
