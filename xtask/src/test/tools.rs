//! What tests need besides Rust.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::cache;
use crate::host::{self, Checked};

/// Debian packages that the black-box suite runs.
const SUITE_PACKAGES: &[&str] = &[
    "btrfs-progs",
    "bubblewrap",
    "ca-certificates",
    "curl",
    "e2fsprogs",
    "gcc",
    "git",
    "iproute2",
    "libc6-dev",
    "nodejs",
    "python3",
    "sudo",
    "util-linux",
];

const PYTHON_PACKAGES: &[&str] = &["jsonschema", "ocsf-json-schema", "opentelemetry-proto", "ruff", "uv"];

/// Installs what the black-box suite runs. Returns the programs that aren't on the usual `PATH`.
pub(super) fn for_suite() -> Result<Vec<String>> {
    host::install(SUITE_PACKAGES)?;
    // Node's own packages include npm, and conflict with Debian's.
    if !Path::new("/usr/bin/npm").exists() {
        host::install(&["npm"])?;
    }
    Ok(vec![python()?.with_file_name("uv").display().to_string()])
}

/// A Python that has [`PYTHON_PACKAGES`].
pub(super) fn python() -> Result<PathBuf> {
    host::install(&["python3-venv"])?;
    let venv = cache::entry(&format!("python-{}", PYTHON_PACKAGES.join("+")), |venv| {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(venv).run()?;
        Command::new(venv.join("bin/pip")).args(["install", "--quiet"]).args(PYTHON_PACKAGES).run()
    })?;
    Ok(venv.join("bin/python"))
}
