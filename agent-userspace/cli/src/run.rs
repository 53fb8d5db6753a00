//! `cerco run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cerco_guard::signals::{self, Received, Signals};
use cerco_guard::{Child, Limits, Target, User};
use cerco_net::{EnvSpec, SecretSpec, Secrets};
use cerco_trace::{Outcome, printable};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::messages::say;
use crate::supervisor::{Brief, GuardArgs, Supervisor};

/// How long a command has, once asked to end, before it is killed.
const GRACE: Duration = Duration::from_secs(3);

const TIMED_OUT: u8 = 124;
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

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
        crate::elevate::become_root()?;
        let (signals, command) = (Signals::catch()?, self.command);
        let name = command
            .first()
            .and_then(|word| Path::new(word).file_name())
            .map(|name| name.to_string_lossy().into_owned());
        let brief = Brief::new(self.guard, user, name, secrets.clone())?;
        let limits = Limits { memory: self.memory, cpus: self.cpus, pids: self.pids };

        let mut environment =
            cerco_net::child_environment(&user.environment, &self.env, self.clear_env, &secrets);
        let (mut guard, mut child) = brief.strongest_backend(|backend| {
            let mut guard = brief.guard(backend, Target::New(limits))?;
            guard.start_network(&brief, None)?;
            guard.fence.arm()?;
            guard.describe_to(&mut environment);
            let child =
                Child::prove(&guard.fence, backend, user, &command, &environment.variables)?;
            Ok((guard, child))
        })?;
        guard.limits = limits;
        let mut supervisor =
            Supervisor::start(brief, guard, command.clone()).inspect_err(|_| child.abandon())?;
        if let Some(notice) = environment.notice() {
            say!("{notice}");
        }

        if let Err(error) = child.release() {
            child.abandon();
            let missing = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
            say!("can't run {}: {error}", printable(command[0].as_encoded_bytes()));
            supervisor.finish(Outcome::FailedToStart)?;
            return Ok(ExitCode::from(if missing { NOT_FOUND } else { NOT_RUNNABLE }));
        }
        let_go_of_pipes();
        let ended = wait(&mut supervisor, &signals, &child, self.timeout);
        // A supervisor that can't go on takes the run with it, rather than leave it on the terminal.
        let finished =
            supervisor.finish(ended.as_ref().map_or(Outcome::Interrupted, |ended| ended.0));
        let (outcome, status) = ended.and_then(|ended| finished.map(|()| ended))?;
        Ok(match (outcome, status) {
            (Outcome::TimedOut, _) => ExitCode::from(TIMED_OUT),
            (_, Outcome::Signalled(signal)) => {
                signals::suffer(signal);
                ExitCode::from(128 + signal as u8)
            }
            (_, Outcome::Exited(code)) => ExitCode::from(code as u8),
            _ => ExitCode::from(crate::RUN_FAILED),
        })
    }
}

/// Otherwise the other end of a pipe wouldn't see the command close it.
fn let_go_of_pipes() {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null));
    }
}

/// Stands in for the command until it ends. Gives the run's outcome, and how the command ended.
fn wait(
    supervisor: &mut Supervisor<'_>,
    signals: &Signals,
    child: &Child,
    timeout: Option<Duration>,
) -> Result<(Outcome, Outcome)> {
    let pid = Pid::from_raw(child.pid() as i32).unwrap_or(Pid::INIT);
    let mut deadline = timeout.map(|timeout| Instant::now() + timeout);
    let mut ending = None;
    loop {
        let stop_wanted = supervisor.serve(signals, deadline)?;
        let is_due = deadline.is_some_and(|deadline| deadline <= Instant::now());
        if ending.is_none() && (stop_wanted || is_due) {
            if is_due {
                supervisor.note_limit("timeout");
            }
            ending = Some(if is_due { Outcome::TimedOut } else { Outcome::Stopped });
            deadline = Some(Instant::now() + GRACE);
            supervisor.cgroup().freeze(false)?;
            kill_process(pid, Signal::TERM)?;
        } else if is_due {
            deadline = None;
            supervisor.cgroup().kill()?;
        }
        while let Some(Received { signal, from_kernel }) = signals.receive() {
            // A terminal that hangs up tells only the leader of its session.
            let ours_alone = !from_kernel || (signal == Signal::HUP && is_session_leader());
            if signal != Signal::CHILD && ours_alone {
                kill_process(pid, signal)?;
            }
        }
        let Some((_, status)) = waitpid(Some(pid), WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        else {
            continue;
        };
        if let Some(signal) = status.stopping_signal() {
            signals::suffer(signal);
            kill_process(pid, Signal::CONT)?;
        } else {
            let status = status
                .terminating_signal()
                .map_or(Outcome::Exited(status.exit_status().unwrap_or(0)), Outcome::Signalled);
            return Ok((ending.unwrap_or(status), status));
        }
    }
}

fn is_session_leader() -> bool {
    rustix::process::getsid(None) == Ok(rustix::process::getpid())
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let with_units = || {
        let span = text.parse::<jiff::Span>().ok()?;
        Duration::try_from_secs_f64(
            span.total((jiff::Unit::Second, jiff::SpanRelativeTo::days_are_24_hours())).ok()?,
        )
        .ok()
    };
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    let duration =
        seconds().or_else(with_units).filter(|duration| !duration.is_zero() && *duration <= YEAR);
    duration.ok_or_else(|| "write a time of up to a year, such as 90s, 20m or 1h30m".into())
}

pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|name| *name == unit);
    let bytes = power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * 1024_f64.powi(power as i32));
    bytes
        .filter(|&bytes| bytes >= 1048576.0)
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "write a size of at least 1M, such as 512M or 1.5G".into())
}

fn parse_cpus(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|cpus| (0.01..=4096.0).contains(cpus))
        .ok_or_else(|| "write a number of CPUs, such as 0.5 or 2".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_times_as_people_write_them() {
        for (text, seconds) in [
            ("90", 90.0),
            ("0.5", 0.5),
            ("90s", 90.0),
            ("20m", 1200.0),
            ("1h30m", 5400.0),
            ("2d", 172_800.0),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        assert!(["", "0", "-5s", "soon", "1e30"].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn reads_sizes_as_people_write_them() {
        for (text, bytes) in [
            ("512M", 512 << 20),
            ("1.5G", 3 << 29),
            ("2 GiB", 2 << 30),
            ("64mb", 64 << 20),
            ("1048576", 1 << 20),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert!(["", "512", "-1G", "1Q", "G", "1,5G"].iter().all(|text| parse_size(text).is_err()));
    }
}
