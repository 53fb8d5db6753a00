//! What tests need besides Rust.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::cache;
use crate::host::{self, Checked};

/// Debian packages that the black-box suite runs.
pub(super) const SUITE_PACKAGES: &[&str] = &[
    "btrfs-progs",
    "bubblewrap",
    "curl",
    "e2fsprogs",
    "gcc",
    "git",
    "iproute2",
    "libc6-dev",
    "python3",
    "sudo",
    "util-linux",
];

const PYTHON_PACKAGES: &[&str] = &["jsonschema", "ocsf-json-schema"];

/// A Python that has [`PYTHON_PACKAGES`].
pub(super) fn python() -> Result<PathBuf> {
    host::install(&["python3-venv"])?;
    let venv = cache::entry(&format!("python-{}", PYTHON_PACKAGES.join("+")), |venv| {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(venv).run()?;
        Command::new(venv.join("bin/pip")).args(["install", "--quiet"]).args(PYTHON_PACKAGES).run()
    })?;
    Ok(venv.join("bin/python"))
}
