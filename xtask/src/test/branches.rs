//! Checks that the oldest kernel keeps every branch of the eBPF programs that a newer one keeps.
//!
//! Linux 6.1's verifier can lose track of a constant that a register holds across a call. It then
//! takes a live branch for dead, deletes it, and loads the program without a word.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::suite;
use crate::host;
use crate::vm::{Guest, Series};

pub(super) fn check() -> Result<()> {
    suite::build()?;
    let (old, new) = (kept(Series::V6_1)?, kept(Series::V6_12)?);
    let lost = old.iter().filter_map(|(program, count)| {
        let expected = new.get(program).filter(|expected| count < expected)?;
        Some(format!("{program} has {count} of {expected}"))
    });
    let lost = Vec::from_iter(lost).join(", ");
    ensure!(lost.is_empty(), "Linux 6.1 deleted branches: {lost}; test the value where it is used");
    Ok(())
}

/// By backend and program.
fn kept(kernel: Series) -> Result<BTreeMap<String, u32>> {
    let cerco = host::checkout().join("target/debug/cerco").display().to_string();
    let run = format!("{cerco} -v run --preset full-access --backend $backend -- true");
    let script = format!("for backend in lsm portable; do {run} 2>&1 | sed s/^/$backend:/; done");
    let mut log = Vec::new();
    Guest::new(kernel).run(
        &["sh".into(), "-c".into(), script],
        &mut log,
        &mut std::io::stderr(),
    )?;
    let log = String::from_utf8_lossy(&log);
    ensure!(log.matches(" ended: ").count() == 2, "the programs didn't load:\n{log}");
    let count = |line: &str| {
        let (backend, rest) = line.split_once(":cerco: verified ")?;
        let (program, rest) = rest.split_once(": ")?;
        Some((format!("{backend}'s {program}"), rest.split_once(" branches")?.0.parse().ok()?))
    };
    let counts: BTreeMap<_, _> = log.lines().filter_map(count).collect();
    ensure!(counts.len() > 50, "too few programs were counted:\n{log}");
    Ok(counts)
}
