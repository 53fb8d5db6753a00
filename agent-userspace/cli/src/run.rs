//! `cerco run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cerco_guard::cgroup::Cgroup;
use cerco_guard::{Child, Exit, Front, Limits, Target, User};
use cerco_net::{EnvSpec, SecretSpec, Secrets};
use cerco_trace::{Outcome, printable};
use rustix::process::Signal;

use crate::messages::{self, say};
use crate::supervisor::{Brief, GuardArgs, Supervisor};

/// How long a command has, once asked to end, before it is killed.
const GRACE: Duration = Duration::from_secs(3);
/// How long the command waits for cerco's first lines to be shown.
const FIRST_LINES: Duration = Duration::from_secs(1);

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
        crate::front::behind(crate::RUN_FAILED, |front| self.supervise(user, secrets, front))
    }

    fn supervise(self, user: &User, secrets: Secrets, front: &mut Front) -> Result<Exit> {
        let command = self.command;
        let name = command
            .first()
            .and_then(|word| Path::new(word).file_name())
            .map(|name| name.to_string_lossy().into_owned());
        let brief = Brief::new(self.guard, user, name, secrets.clone())?;
        let limits = Limits { memory: self.memory, cpus: self.cpus, pids: self.pids };

        let mut environment =
            cerco_net::child_environment(&user.environment, &self.env, self.clear_env, &secrets);
        let (mut guard, child) = brief.strongest_backend(|backend| {
            let mut guard = brief.guard(backend, Target::New(limits))?;
            guard.start_network(&brief, None)?;
            guard.fence.arm()?;
            guard.describe_to(&mut environment);
            let (fence, variables) = (&guard.fence, &environment.variables);
            let child = Child::prove_for(Some(front), fence, backend, user, &command, variables)?;
            Ok((guard, child))
        })?;
        guard.limits = limits;
        let fence = Arc::clone(&guard.fence);
        front.relay_to(child.pid()).inspect_err(|_| child.abandon())?;
        let mut supervisor =
            Supervisor::start(brief, guard, command.clone()).inspect_err(|_| child.abandon())?;
        if let Some(notice) = environment.notice() {
            say!("{notice}");
        }
        messages::flush(FIRST_LINES);

        child.release();
        let waited = wait(&mut supervisor, front, &child, fence.cgroup(), self.timeout);
        // A supervisor that can't go on takes the run with it, rather than leave it on the terminal.
        // And a process that traces the command could keep its exit from the front.
        supervisor.end_processes()?;
        let ended = waited.and_then(|cause| Ok((cause, front.command_exit()?)));
        let (outcome, exit) = match (&ended, child.start_error()) {
            (Err(_), _) => (Outcome::Interrupted, Exit::Code(crate::RUN_FAILED)),
            (_, Some(error)) => {
                say!("can't run {}: {error}", printable(command[0].as_encoded_bytes()));
                let missing =
                    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
                (Outcome::FailedToStart, Exit::Code(if missing { NOT_FOUND } else { NOT_RUNNABLE }))
            }
            (Ok((Some(Outcome::TimedOut), _)), _) => (Outcome::TimedOut, Exit::Code(TIMED_OUT)),
            (Ok((cause, exit)), _) => (cause.unwrap_or(outcome_of(*exit)), *exit),
        };
        let finished = supervisor.finish(outcome);
        ended.and(finished).map(|()| exit)
    }
}

fn outcome_of(exit: Exit) -> Outcome {
    match exit {
        Exit::Code(code) => Outcome::Exited(code.into()),
        Exit::Signal(signal) => Outcome::Signalled(signal),
    }
}

/// Serves the run until the command ends. Gives the cause, if it was cerco that ended it.
fn wait(
    supervisor: &mut Supervisor<'_>,
    front: &mut Front,
    child: &Child,
    cgroup: &Cgroup,
    timeout: Option<Duration>,
) -> Result<Option<Outcome>> {
    let (cause, mut is_noted) = (&OnceLock::new(), false);
    let mut note_timeout = |supervisor: &Supervisor<'_>| {
        if matches!(cause.get(), Some(Outcome::TimedOut)) && !std::mem::replace(&mut is_noted, true)
        {
            supervisor.note_limit("timeout");
        }
    };
    std::thread::scope(|scope| -> Result<()> {
        let (stop, stops) = mpsc::channel();
        // On a thread of its own, so that no order, question or busy trace can make it late.
        scope.spawn(move || end_when_due(child, cgroup, timeout, &stops, cause));
        while !child.has_ended() {
            if supervisor.serve(child, None)? {
                let _ = stop.send(());
            }
            note_timeout(supervisor);
            front.keep_in_step(child.pid());
        }
        Ok(())
    })?;
    note_timeout(supervisor);
    Ok(cause.get().copied())
}

/// Ends the run after `timeout`, or when something comes on `stops`. Returns once that is closed.
fn end_when_due(
    child: &Child,
    cgroup: &Cgroup,
    timeout: Option<Duration>,
    stops: &Receiver<()>,
    cause: &OnceLock<Outcome>,
) {
    let due = match stops.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
        Ok(()) => Outcome::Stopped,
        Err(RecvTimeoutError::Timeout) => Outcome::TimedOut,
        Err(RecvTimeoutError::Disconnected) => return,
    };
    if !child.has_ended() {
        cause.get_or_init(|| due);
    }
    // A command that is paused or stopped gets its chance to tidy up too.
    let _ = cgroup.freeze(false);
    child.signal(Signal::TERM);
    child.signal(Signal::CONT);
    let deadline = Instant::now() + GRACE;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        if stops.recv_timeout(left) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
    // If the second fails, the first still brings the supervisor to try again and say why.
    child.signal(Signal::KILL);
    let _ = cgroup.kill();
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
