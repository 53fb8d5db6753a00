//! A tarball and a Debian package, tried in a guest that can't see the checkout.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache;
use crate::host::{self, Checked};
use crate::vm::{Guest, Series};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Without sudo's variables, setup grants nobody. Where it refuses, cerco still works through sudo.
const POSTINST: &str = r#"#!/bin/sh
[ "$1" = configure ] || exit 0
if env -u SUDO_UID -u SUDO_GID /usr/bin/cerco setup --yes; then
    [ -n "$2" ] || echo 'To run agents without a password, type: sudo cerco setup'
else
    echo 'cerco: the helper is not set up, so runs will ask for sudo' >&2
fi
"#;

/// An upgrade keeps the grants and the boot option.
const PRERM: &str = r#"#!/bin/sh
[ "$1" = remove ] || exit 0
exec /usr/bin/cerco setup --remove --yes
"#;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The cargo profile
    #[arg(long, default_value = "release")]
    profile: String,
    /// Don't try the packages in a guest, which needs x86-64
    #[arg(long)]
    untried: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    host::install(&["binutils", "curl", "dpkg-dev"])?;
    let built = host::build(&["--locked", "--package", "cerco", "--profile", &options.profile])?;
    let dist = host::checkout().join("target/dist");
    cache::recreate(&dist)?;
    let tree = dist.join("tree");
    lay_out(built.get("cerco").context("cargo built no cerco")?, &tree.join("usr"))?;
    let packages = [tarball(&tree, &dist)?, debian_package(&tree, &dist)?];
    fs::remove_dir_all(tree)?;

    let names = packages.iter().filter_map(|package| package.file_name());
    let sums = Command::new("sha256sum").args(names).current_dir(&dist).read()?;
    fs::write(dist.join("SHA256SUMS"), sums + "\n")?;
    for package in packages {
        if !options.untried {
            try_out(&package)?;
        }
        println!("{}", package.display());
    }
    Ok(())
}

fn lay_out(binary: &str, prefix: &Path) -> Result<()> {
    let documents = prefix.join("share/doc/cerco");
    fs::create_dir_all(&documents)?;
    Command::new("install").args(["-D", "--strip", binary]).arg(prefix.join("bin/cerco")).run()?;
    Command::new(binary).arg("manual").arg(prefix.join("share")).run()?;
    Command::new("gzip")
        .args(["-9", "--no-name", "--recursive"])
        .arg(prefix.join("share/man"))
        .run()?;
    Command::new("cp")
        .args([
            "--recursive",
            "README.md",
            "ARCHITECTURE.md",
            "LICENSE-APACHE",
            "LICENSE-MIT",
            "docs",
            "policies",
        ])
        .arg(&documents)
        .current_dir(host::checkout())
        .run()?;
    let copyright = "Copyright (c) The cerco authors\n\nUnder either LICENSE-MIT or LICENSE-APACHE, as you choose.\n";
    fs::write(documents.join("copyright"), copyright)?;
    Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(prefix).run()
}

fn tarball(tree: &Path, dist: &Path) -> Result<PathBuf> {
    let name = format!("cerco-{VERSION}-{}-linux", std::env::consts::ARCH);
    let tarball = dist.join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .arg(format!("--transform=s/^usr/{name}/"))
        .arg("--file")
        .arg(&tarball)
        .arg("usr")
        .current_dir(tree)
        .run()?;
    Ok(tarball)
}

fn debian_package(tree: &Path, dist: &Path) -> Result<PathBuf> {
    Command::new("install").args(["-d", "--mode=755", "DEBIAN"]).current_dir(tree).run()?;
    // dpkg-shlibdeps insists on a source package, however empty.
    fs::create_dir(tree.join("debian"))?;
    fs::write(tree.join("debian/control"), "")?;
    let libraries =
        Command::new("dpkg-shlibdeps").args(["-O", "usr/bin/cerco"]).current_dir(tree).read()?;
    let libraries = libraries.trim_start_matches("shlibs:Depends=");
    fs::remove_dir_all(tree.join("debian"))?;

    let architecture = Command::new("dpkg").arg("--print-architecture").read()?;
    let size = Command::new("du").args(["-sk", "."]).current_dir(tree).read()?;
    let size = size.trim_end_matches(['\t', '.']);
    let control = format!(
        "Package: cerco\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: The cerco authors\nInstalled-Size: {size}\nDepends: {libraries}, passwd\n\
         Recommends: sudo\nSection: admin\nPriority: optional\n\
         Description: guard and flight recorder for AI agents\n \
         Runs a command in its own cgroup, enforces Cedar policies on its file, exec\n \
         and network operations with eBPF, and records them in SQLite.\n"
    );
    fs::write(tree.join("DEBIAN/control"), control)?;
    for (name, script) in [("DEBIAN/postinst", POSTINST), ("DEBIAN/prerm", PRERM)] {
        fs::write(tree.join(name), script)?;
        fs::set_permissions(tree.join(name), fs::Permissions::from_mode(0o755))?;
    }
    let package = dist.join(format!("cerco_{VERSION}_{architecture}.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "--build"])
        .arg(tree)
        .arg(&package)
        .read()?;
    Ok(package)
}

fn try_out(package: &Path) -> Result<()> {
    let arguments = [package, &host::checkout()].map(|path| path.display().to_string());
    let script = ["sh", "-c", include_str!("try-package.sh"), "sh"].map(String::from);
    let command = [&script[..], &arguments].concat();
    let code = Guest::new(Series::V6_12).run(&command, &mut io::stderr(), &mut io::stderr())?;
    ensure!(code == 0, "{} doesn't work once installed", package.display());
    Ok(())
}
