//! Every check that a change must pass.

mod lint;
mod suite;
mod tools;

use std::time::Instant;

use anyhow::{Result, bail};

use crate::ebpf;
use crate::host::{self, Checked};
use suite::Group;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only these parts [default: all but portable-6.12]
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(parts()))]
    only: Vec<String>,
    /// For the test binaries, such as parts of test names
    #[arg(last = true)]
    filters: Vec<String>,
}

fn parts() -> impl Iterator<Item = &'static str> {
    ["lint", "object", "unit"].into_iter().chain(Group::ALL.iter().map(|group| group.name))
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let started = Instant::now();
    let named = |part: &str| options.only.iter().any(|only| only == part);
    let everything = options.only.is_empty();
    let checks: [(&str, &dyn Fn() -> Result<()>); 3] =
        [("lint", &lint::run), ("object", &ebpf::check), ("unit", &|| unit(&options.filters))];

    // A failure doesn't stop what follows, so that one run shows everything.
    let mut failed = Vec::new();
    for (name, check) in checks.into_iter().filter(|(name, _)| everything || named(name)) {
        eprintln!("xtask: {name}");
        if let Err(error) = check() {
            eprintln!("xtask: {error:#}");
            failed.push(name);
        }
    }
    let groups = Group::ALL.iter().filter(|group| named(group.name) || everything && group.usual);
    failed.extend(suite::run(&groups.collect::<Vec<_>>(), &options.filters)?);

    let seconds = started.elapsed().as_secs();
    if !failed.is_empty() {
        bail!("failed after {seconds} s: {}", failed.join(", "));
    }
    eprintln!("xtask: everything passed in {seconds} s");
    Ok(())
}

fn unit(filters: &[String]) -> Result<()> {
    host::cargo()
        .args(["test", "--workspace", "--no-fail-fast", "--"])
        .args(filters)
        .env("CERCO_TEST_PYTHON", tools::python()?)
        .run()
}
