//! The machine that xtask runs on: its programs and its packages.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::cache;

/// The top folder of the checkout.
pub(crate) fn checkout() -> PathBuf {
    // Cargo sets this when it runs us, which stays right if the build folder is moved or shared.
    let xtask = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).parent().map(Path::to_owned).unwrap_or_default()
}

pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(checkout());
    // Build scripts watch these, and would run again whenever xtask and the user take turns.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|p| name.to_string_lossy().starts_with(p)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs `cargo build`, and gives the path of each executable by its name.
pub(crate) fn build(arguments: &[&str]) -> Result<BTreeMap<String, String>> {
    build_with(cargo(), arguments)
}

pub(crate) fn build_with(
    mut build: Command,
    arguments: &[&str],
) -> Result<BTreeMap<String, String>> {
    build.args(["build", "--message-format=json-render-diagnostics"]).args(arguments);
    let executable = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        let (name, path) = (message["target"]["name"].as_str()?, message["executable"].as_str()?);
        Some((name.to_owned(), path.to_owned()))
    };
    Ok(build.read()?.lines().filter_map(executable).collect())
}

/// `program` as root, through sudo if need be.
pub(crate) fn as_root(program: &str) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

/// Commands whose failure is an error.
pub(crate) trait Checked {
    fn run(&mut self) -> Result<()>;
    /// What it prints, without the final newline.
    fn read(&mut self) -> Result<String>;
}

impl Checked for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("can't start {}", name(self)))?;
        ensure!(status.success(), "{} failed: {status}", name(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("can't start {}", name(self)))?;
        ensure!(output.status.success(), "{} failed: {}", name(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }
}

fn name(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
}

/// Installs whichever of these Debian packages are missing.
pub(crate) fn install(packages: &[&str]) -> Result<()> {
    if missing(packages)?.is_empty() {
        return Ok(());
    }
    let _lock = cache::lock("apt")?;
    let missing = missing(packages)?;
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing {}", missing.join(" "));
    update_package_lists()?;
    as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=600"])
        .args(["install", "-qq", "--yes", "--no-install-recommends"])
        .args(missing)
        .stdout(Stdio::null())
        .run()
}

/// Installs a package from conda-forge in `prefix`, without its dependencies.
pub(crate) fn from_conda(package: &str, prefix: &Path) -> Result<()> {
    Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge", package])
        .arg("--prefix")
        .arg(prefix)
        .run()
}

/// The files of these Debian packages, without installing them.
pub(crate) fn unpacked(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::entry(name, |folder| {
        download(packages, folder).or_else(|_| {
            update_package_lists()?;
            download(packages, folder)
        })?;
        let unpack = "for package in *.deb; do dpkg-deb --extract $package .; rm $package; done";
        Command::new("sh").args(["-ec", unpack]).current_dir(folder).run()
    })
}

/// Puts these Debian packages' files in `folder`, without installing them.
pub(crate) fn download(packages: &[&str], folder: &Path) -> Result<()> {
    let mut apt = Command::new("apt-get");
    apt.args(["download", "-qq", "-o", "APT::Sandbox::User=root"]).args(packages);
    apt.current_dir(folder).run()
}

pub(crate) fn update_package_lists() -> Result<()> {
    // One unreachable third-party source makes this fail, and needn't stop what follows.
    as_root("apt-get").args(["update", "-qq"]).status().context("can't start apt-get")?;
    Ok(())
}

fn missing<'a>(packages: &[&'a str]) -> Result<Vec<&'a str>> {
    let listing = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .args(packages)
        .output()
        .context("xtask gets its tools and kernels from Debian 12; run it there")?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    let installed: Vec<_> = listing.lines().filter_map(|l| l.strip_prefix("installed ")).collect();
    Ok(packages.iter().copied().filter(|package| !installed.contains(package)).collect())
}
