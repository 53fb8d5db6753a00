//! `cerco run`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use cerco_helper::Helper;
use cerco_linux::{Limits, User};
use cerco_net::{EnvSpec, SecretSpec, Secrets};
use cerco_supervisor::{Command, Run};

use crate::guard_args::GuardArgs;
use crate::messages::{self, say};
use crate::quantities::{parse_cpus, parse_duration, parse_size};

/// How long the command waits for cerco's first lines to be shown.
const FIRST_LINES: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    guard: GuardArgs,
    /// Give the command a placeholder for VAR, and put the real value into its requests to HOST
    #[arg(long, value_name = "VAR=HOST[,HOST]")]
    secret: Vec<SecretSpec>,
    /// Pass a variable that would be withheld, or set one
    #[arg(long, value_name = "VAR[=VALUE]")]
    env: Vec<EnvSpec>,
    /// Pass only a minimal environment, and what --env names
    #[arg(long)]
    clear_env: bool,
    /// End the run after this long, as in 90s, 20m or 2h
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Limit the run's memory, as in 512M or 4G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Limit the run to this many CPUs' worth of time
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    cpus: Option<f64>,
    /// Limit the run's processes and threads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=4_000_000))]
    pids: Option<u64>,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        let secrets = Secrets::take(&self.secret, &user.environment)?;
        ensure!(
            std::env::args_os().all(|word| secrets.conceal(&word) == word),
            "a secret's value is on the command line, where every process can read it; let the command expand \
             the variable itself, as in: sh -c 'curl -H \"x-api-key: $KEY\" …'"
        );
        let name = self.command.first().and_then(|word| Path::new(word).file_name());
        let name = name.map(|name| name.to_string_lossy().into_owned());
        let limits = Limits { memory: self.memory, cpus: self.cpus, pids: self.pids };
        let command = Command {
            words: self.command,
            pass: self.env,
            clear_environment: self.clear_env,
            limits,
            timeout: self.timeout,
        };

        let helper = Helper::connect(user, &self.guard.db.traces_of(user), self.guard.backend())?;
        crate::front::behind(helper, user, cerco_supervisor::FAILED, |connection, front| {
            let request = self.guard.request(user, name, secrets)?;
            let run = Run::prepare(connection, front, request, command)?;
            say!("{}", run.announcement());
            run.notice().inspect(|notice| say!("{notice}"));
            messages::flush(FIRST_LINES);
            crate::front::conclude(run.supervise(front))
        })
    }
}
