//! Builds, tests and packages cerco. See docs/contributing.md.

mod apt;
mod arm64;
mod bench;
mod cache;
mod circles;
mod differential;
mod disposable;
mod dist;
mod ebpf;
mod git_suite;
mod host;
#[path = "../../agent-ebpf/sources.rs"]
mod sources;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure cerco beside no guard, AppArmor, auditd and strace
    Bench(bench::Options),
    /// Build the eBPF object that cerco embeds
    BuildEbpf(ebpf::Options),
    /// List files of one crate that import each other in a circle
    Circles,
    /// Compare the compiled tables with Cedar's own authorizer, at length
    Differential(differential::Options),
    /// Build a tarball and a Debian package in target/dist
    Dist(dist::Options),
    /// Run git's own tests bare and guarded, and compare them
    GitSuite(git_suite::Options),
    /// Run the lints, the unit tests and the black-box suite
    Test(test::Options),
    /// Run a command in a QEMU guest that sees this machine's files
    Vm(vm::Options),
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> anyhow::Result<ExitCode> {
    if ebpf::called_as_rustc() {
        return Err(ebpf::become_rustc());
    }
    match Task::parse() {
        Task::Bench(options) => bench::run(&options)?,
        Task::BuildEbpf(options) => ebpf::run(&options)?,
        Task::Circles => circles::check()?,
        Task::Differential(options) => differential::run(&options)?,
        Task::Dist(options) => dist::run(&options)?,
        Task::GitSuite(options) => git_suite::run(&options)?,
        Task::Test(options) => test::run(&options)?,
        Task::Vm(options) => return vm::run(&options),
    }
    Ok(ExitCode::SUCCESS)
}
