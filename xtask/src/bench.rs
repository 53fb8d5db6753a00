//! Runs `tests/src/bin/bench` in a guest that counts instructions, and on this machine.

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::vm::{Guest, Series};
use crate::{disposable, host};

const IN_GUEST: [&str; 9] =
    ["open", "scatter", "exec", "connect", "build", "unpack", "rules", "outside", "forks"];
const NATIVE: [&str; 9] =
    ["start", "compile", "recorder", "open", "build", "memory", "network", "models", "snapshots"];
const GUARDS: [&str; 5] = ["apparmor", "strace", "lsm", "fmod-ret", "auditd"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Take only these measures in the guest
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(IN_GUEST))]
    guest: Vec<String>,
    /// Take only these measures on this machine
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(NATIVE))]
    native: Vec<String>,
    /// What to compare with no guard, in the guest
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(GUARDS))]
    #[arg(default_values = GUARDS)]
    guards: Vec<String>,
    /// Also show which functions cerco's instructions go to, in the guest
    #[arg(long)]
    breakdown: bool,
    #[arg(long, default_value = "6.12")]
    kernel: Series,
    /// The cargo profile. The guest's in-line figures hardly depend on it
    #[arg(long, default_value = "release")]
    profile: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    host::install(&[
        "curl",
        "e2fsprogs",
        "gcc",
        "iproute2",
        "libc6-dev",
        "linux-perf",
        "strace",
        "time",
    ])?;
    let packages = ["--package", "cerco", "--package", "cerco-tests"];
    let built = host::build(&[&packages[..], &["--bins", "--profile", &options.profile]].concat())?;
    let mut programs: Vec<_> = built.into_values().collect();
    let everything = options.guest.is_empty() && options.native.is_empty();
    let command = |place: &str, measures: &[String]| {
        let guards = format!("CERCO_BENCH_GUARDS={}", options.guards.join(","));
        let backend = if place == "native" { "rootless" } else { "lsm" };
        let mut variables = vec![guards, format!("CERCO_TEST_BACKEND={backend}")];
        variables.extend(options.breakdown.then(|| "CERCO_BENCH_BREAKDOWN=1".to_owned()));
        [&variables[..], &["/usr/local/bin/bench".into(), place.into()], measures].concat()
    };

    if everything || !options.native.is_empty() {
        let passed = disposable::run(None, &programs, &command("native", &options.native), None)?;
        ensure!(passed, "a measurement on this machine failed");
    }
    if everything || !options.guest.is_empty() {
        programs.extend(rivals()?);
        let guest = Guest { icount: true, timeout: 7200, ..Guest::new(options.kernel) };
        let passed =
            disposable::run(Some(&guest), &programs, &command("guest", &options.guest), None)?;
        ensure!(passed, "a measurement in the guest failed");
    }
    Ok(())
}

/// AppArmor's and auditd's programs. Installing those packages would start them on this machine.
fn rivals() -> Result<[String; 4]> {
    host::install(&["libauparse0", "libgssapi-krb5-2", "libwrap0"])?;
    let folder = host::unpacked("apparmor+auditd", &["apparmor", "auditd"])?;
    let programs = ["sbin/apparmor_parser", "usr/bin/aa-exec", "sbin/auditd", "sbin/auditctl"];
    Ok(programs.map(|program| folder.join(program).display().to_string()))
}
