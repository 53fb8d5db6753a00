//! Runs the one black-box suite against every backend.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::tools;
use crate::disposable;
use crate::host::{self, Checked};
use crate::vm::{Guest, Series};

/// A pass of the suite. One that is named after a module of the suite runs that module alone, and
/// the others run all the rest.
pub(super) struct Group {
    pub(super) name: &'static str,
    backend: &'static str,
    /// Without one, it runs on this machine.
    kernel: Option<Series>,
    /// Whether it runs without being asked for.
    pub(super) usual: bool,
}

impl Group {
    /// The slowest come first.
    pub(super) const ALL: &[Self] = &[
        Self::new("heavy", "lsm", Some(Series::V6_1)),
        Self::new("lsm-6.1", "lsm", Some(Series::V6_1)),
        Self::new("lsm-6.12", "lsm", Some(Series::V6_12)),
        Self::new("portable-6.1", "portable", Some(Series::V6_1)),
        Self::new("fmod-ret-6.1", "fmod-ret", Some(Series::V6_1)),
        Self::new("fmod-ret-6.12", "fmod-ret", Some(Series::V6_12)),
        Self::new("native", "portable", None),
        Self { usual: false, ..Self::new("portable-6.12", "portable", Some(Series::V6_12)) },
    ];

    const fn new(name: &'static str, backend: &'static str, kernel: Option<Series>) -> Self {
        Self { name, backend, kernel, usual: true }
    }

    /// Whether every test passed.
    fn run(&self, built: &Built, filters: &[String], log: Option<File>) -> Result<bool> {
        let tests = self.select(built, filters)?;
        if tests.is_empty() {
            return Ok(true);
        }
        let mut command = vec![
            format!("CERCO_TEST_BACKEND={}", self.backend),
            format!("CERCO_TEST_SYSROOT={}", built.sysroot),
            format!("CERCO_TEST_CHECKOUT={}", host::checkout().display()),
            // For --report-time.
            "RUSTC_BOOTSTRAP=1".to_owned(),
            built.suite.clone(),
            "-Zunstable-options".to_owned(),
            "--report-time".to_owned(),
            // Tests look at, and change, the whole machine.
            "--test-threads=1".to_owned(),
            "--exact".to_owned(),
        ];
        command.extend(tests);
        command.extend(filters.iter().filter(|filter| *filter == "--nocapture").cloned());
        let guest = self.kernel.map(|kernel| Guest {
            cpus: 2,
            no_bpf_lsm: self.backend == "fmod-ret",
            // Hooks must cope with being preempted, except `fmod-ret`'s, which cerco then won't use.
            append: if self.backend == "fmod-ret" { "" } else { "preempt=full" }.to_owned(),
            timeout: 3600,
            ..Guest::new(kernel)
        });
        let mut programs = built.programs.clone();
        match self.name {
            "heavy" => command
                .insert(0, format!("CERCO_TEST_ENGINES={}", tools::container_engines()?.display())),
            "native" => programs.extend(tools::native_programs()?),
            _ => {}
        }
        disposable::run(guest.as_ref(), &programs, &command, log)
    }

    fn select(&self, built: &Built, filters: &[String]) -> Result<Vec<String>> {
        let listing = Command::new(&built.suite).arg("--list").args(filters).read()?;
        let tests = listing.lines().filter_map(|line| line.strip_suffix(": test"));
        let special = |name: &str| {
            ["heavy", "native"].into_iter().find(|module| name.split("::").next() == Some(module))
        };
        let ours = tests.filter(|test| special(test) == special(self.name));
        Ok(ours.map(String::from).collect())
    }
}

struct Built {
    suite: String,
    /// cerco, and the programs that tests run under it.
    programs: Vec<String>,
    sysroot: String,
}

fn build() -> Result<Built> {
    host::install(tools::SUITE_PACKAGES)?;
    let mut programs = host::build(&["--workspace", "--bins", "--test", "suite"])?;
    programs.retain(|name, _| !["bench", "xtask"].contains(&name.as_str()));
    let suite = programs.remove("suite").context("cargo built no suite")?;
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    Ok(Built { suite, programs: programs.into_values().collect(), sysroot })
}

/// Returns the names of the groups that failed.
pub(super) fn run(groups: &[&Group], filters: &[String]) -> Result<Vec<&'static str>> {
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let built = build()?;
    let mut matched = false;
    for group in groups {
        matched |= !group.select(&built, filters)?.is_empty();
    }
    if !matched {
        eprintln!("xtask: no black-box test matches");
    }
    if let [group] = groups {
        let passed = group.run(&built, filters, None)?;
        return Ok(if passed { Vec::new() } else { vec![group.name] });
    }

    let (waiting, failed) = (Mutex::new(groups.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    let work = || {
        while let Some(group) = next() {
            let passed = run_logged(group, &built, filters).unwrap_or_else(|error| {
                eprintln!("xtask: {}: {error:#}", group.name);
                false
            });
            if !passed && let Ok(mut failed) = failed.lock() {
                failed.push(group.name);
            }
        }
    };
    // A guest has two CPUs, but mostly keeps one busy.
    let workers = std::thread::available_parallelism()?.get().min(groups.len());
    std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
    Ok(failed.into_inner()?)
}

/// Prints the group's output in one piece when it ends.
fn run_logged(group: &Group, built: &Built, filters: &[String]) -> Result<bool> {
    let folder: PathBuf = host::checkout().join("target/suite");
    fs::create_dir_all(&folder)?;
    let log = folder.join(format!("{}.log", group.name));
    eprintln!("xtask: {} is writing to {}", group.name, log.display());
    let passed = group.run(built, filters, Some(File::create(&log)?));
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "\n     Running suite on {}", group.name)?;
    stdout.write_all(&fs::read(log)?)?;
    passed
}
