//! Formatters and linters, for every language in the tree.

use std::process::Command;

use anyhow::Result;

use crate::ebpf;
use crate::host::{self, Checked};

pub(super) fn run() -> Result<()> {
    host::cargo().args(["fmt", "--all", "--check"]).run()?;
    // `--all-targets` leaves the suite out, as `cargo test` does.
    for targets in [&["--all-targets"][..], &["--test", "suite"]] {
        let mut clippy = host::cargo();
        clippy.args(["clippy", "--workspace", "--locked"]).args(targets);
        clippy.args(["--", "-D", "warnings"]).run()?;
    }
    ebpf::lint()?;
    crate::circles::check()?;
    dependencies()?;
    python()?;
    dashboard()?;
    shell()
}

/// Licences, bans and sources, as `deny.toml` has them.
fn dependencies() -> Result<()> {
    for folder in [".", "agent-ebpf/programs"] {
        Command::new(super::tools::cargo_deny()?)
            .args(["--locked", "check", "licenses", "bans", "sources"])
            .current_dir(host::checkout().join(folder))
            .run()?;
    }
    Ok(())
}

fn python() -> Result<()> {
    for task in [&["check"][..], &["format", "--check"]] {
        let mut ruff = Command::new(super::tools::python()?);
        ruff.args(["-m", "ruff"]).args(task).args(["--no-cache", "--line-length=100"]);
        ruff.current_dir(host::checkout()).run()?;
    }
    Ok(())
}

/// The dashboard's scripts and style sheets.
fn dashboard() -> Result<()> {
    let (programs, folder) = (super::tools::node_linters()?, host::checkout().join("dashboard"));
    Command::new(programs.join("tsc")).current_dir(&folder).run()?;
    Command::new(programs.join("biome"))
        .args(["ci", "--error-on-warnings"])
        .current_dir(folder)
        .run()
}

fn shell() -> Result<()> {
    host::install(&["shellcheck"])?;
    Command::new("find")
        .args([".", "(", "-name", "target", "-o", "-name", "node_modules", ")", "-prune", "-o"])
        .args(["(", "-name", "*.sh", "-o", "-path", "./.ci/run", ")"])
        .args(["-exec", "shellcheck", "{}", "+"])
        .current_dir(host::checkout())
        .run()
}
