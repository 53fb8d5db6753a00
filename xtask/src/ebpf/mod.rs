//! Builds `agent-ebpf/cerco.bpf.o`, with the same bytes on every machine and in every folder.

mod strip;

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::host::{self, Checked};
use crate::{cache, sources};

const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "cerco.bpf.o";
const LINKER_VERSION: &str = "0.13.0";
const RUST_VERSION: &str = "1.95.0";
/// The LLVM inside that Rust.
const LLVM_VERSION: &str = "22";
/// Set when cargo calls xtask in place of rustc.
const WRAPPING: &str = "CERCO_XTASK_WRAPS_RUSTC";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Write nothing, and fail unless the committed object is what the sources build
    #[arg(long)]
    check: bool,
    /// Run rustfmt and clippy on the programs instead of building them
    #[arg(long, conflicts_with = "check")]
    lint: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    match options {
        Options { lint: true, .. } => lint(),
        Options { check: true, .. } => check(),
        _ => write(),
    }
}

fn write() -> Result<()> {
    for (name, content) in build(&[])? {
        let path = agent_ebpf().join(name);
        // An untouched file spares a rebuild of everything that embeds it.
        if fs::read(&path).ok().as_ref() != Some(&content) {
            fs::write(&path, &content)?;
            eprintln!("xtask: wrote agent-ebpf/{name} ({} bytes)", content.len());
        }
    }
    Ok(())
}

pub(crate) fn check() -> Result<()> {
    for (name, content) in build(&["--locked"])? {
        ensure!(
            fs::read(agent_ebpf().join(name)).ok() == Some(content),
            "agent-ebpf/{name} is not what the sources build: run `cargo xtask build-ebpf`"
        );
    }
    Ok(())
}

pub(crate) fn lint() -> Result<()> {
    host::cargo().current_dir(agent_ebpf().join("programs")).args(["fmt", "--check"]).run()?;
    cargo("clippy")?.args(["--", "-D", "warnings"]).run()
}

fn build(flags: &[&str]) -> Result<[(&'static str, Vec<u8>); 2]> {
    cargo("build")?.args(flags).run()?;
    let object = fs::read(target_folder().join(TARGET).join("release/cerco-programs"))?;
    let object = strip::without_dwarf(&object).context("the linker wrote no ELF object")?;
    Ok([(OBJECT, object), (sources::LISTING, sources::listing(&agent_ebpf())?.into_bytes())])
}

fn agent_ebpf() -> PathBuf {
    host::checkout().join("agent-ebpf")
}

fn target_folder() -> PathBuf {
    host::checkout().join("target/ebpf")
}

fn cargo(subcommand: &str) -> Result<Command> {
    let version = Command::new("rustc").arg("--version").read()?;
    ensure!(version.contains(RUST_VERSION), "the object needs Rust {RUST_VERSION}, not {version}");
    let sysroot = PathBuf::from(Command::new("rustc").args(["--print", "sysroot"]).read()?);
    // rustc sees its working folder with links resolved, and the remapping must match that.
    let library = library_source(&sysroot)?.canonicalize()?;
    let linker = linker(&sysroot)?;
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let cargo_home = cargo_home.context("set HOME or CARGO_HOME")?;

    let mut flags =
        ["-Cdebuginfo=2", "-Clink-arg=--btf", "-Ctarget-cpu=v3"].map(String::from).to_vec();
    // Otherwise even a small `memset` is a loop over bytes.
    flags.push("-Clink-arg=--disable-expand-memcpy-in-order".into());
    // The last match wins. Our own files stay within the linker's reach, from the programs'
    // folder, so that the verifier's log can quote them.
    for (folder, name) in [
        (cargo_home.canonicalize()?, "/cargo"),
        (cargo_home, "/cargo"),
        (library.clone(), "/library"),
        (agent_ebpf(), ".."),
        (target_folder(), "/target"),
    ] {
        flags.push(format!("--remap-path-prefix={}={name}", folder.display()));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([linker.join("bin")].into_iter().chain(env::split_paths(&path)))?;

    let mut cargo = host::cargo();
    for (name, _) in env::vars_os() {
        let settings =
            ["CARGO_PROFILE_", "CARGO_UNSTABLE_", "CARGO_RESOLVER_", "CARGO_INCREMENTAL"];
        if settings.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
        .current_dir(agent_ebpf().join("programs"))
        .args([subcommand, "--release", "-Zbuild-std=core", "--target", TARGET, "--target-dir"])
        .arg(target_folder())
        .env("PATH", path)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // aya's bindings would follow the build machine. The programs use none that differ.
        .env("AYA_BPF_TARGET_ARCH", "x86_64")
        // Our own path may lead nowhere by now, since building the workspace replaces that file.
        .env("RUSTC_WRAPPER", format!("/proc/{}/exe", std::process::id()))
        .env(WRAPPING, "1");
    Ok(cargo)
}

pub(crate) fn called_as_rustc() -> bool {
    env::var_os(WRAPPING).is_some()
}

/// Runs rustc with symbol names that don't depend on where the checkout is.
///
/// Cargo salts them with the absolute path of any dependency outside the workspace.
pub(crate) fn become_rustc() -> anyhow::Error {
    let mut arguments: Vec<OsString> = env::args_os().skip(1).collect();
    if arguments.iter().any(|argument| argument == TARGET) {
        let version = env::var("CARGO_PKG_VERSION").unwrap_or_default();
        let is_salt =
            |argument: &&mut OsString| argument.to_string_lossy().starts_with("metadata=");
        for salt in arguments.iter_mut().filter(is_salt) {
            *salt = format!("metadata={version}").into();
        }
    }
    Command::new("env").args(arguments).exec().into()
}

/// The source of `core`, for which Rust ships no BPF build.
fn library_source(sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let from_rustup = sysroot.join(LIBRARY);
    if from_rustup.exists() {
        return Ok(from_rustup);
    }
    let entry = cache::entry(&format!("rust-src-{RUST_VERSION}"), |entry| {
        let mut rustup = Command::new("rustup");
        if rustup.args(["component", "add", "rust-src"]).stderr(Stdio::null()).run().is_ok() {
            return Ok(symlink(sysroot, entry.join("prefix"))?);
        }
        host::from_conda(&format!("rust-src={RUST_VERSION}"), &entry.join("prefix"))
            .context("neither rustup nor micromamba could add rust-src")
    })?;
    Ok(entry.join("prefix").join(LIBRARY))
}

/// bpf-linker, on the LLVM that rustc itself uses.
fn linker(sysroot: &Path) -> Result<PathBuf> {
    cache::entry(&format!("bpf-linker-{LINKER_VERSION}"), |entry| {
        let prefix = format!("libLLVM.so.{LLVM_VERSION}");
        let llvm = fs::read_dir(sysroot.join("lib"))?
            .flatten()
            .find(|file| file.file_name().to_string_lossy().starts_with(&prefix))
            .with_context(|| format!("{} has no {prefix}", sysroot.display()))?;
        let libraries = entry.join("lib");
        fs::create_dir(&libraries)?;
        symlink(llvm.path(), libraries.join(llvm.file_name()))?;
        symlink(llvm.path(), libraries.join("libLLVM.so"))?;
        host::cargo()
            .args(["install", "--quiet", "--locked", "--debug", "--no-default-features"])
            .arg(format!("--features=llvm-{LLVM_VERSION}"))
            .arg(format!("bpf-linker@{LINKER_VERSION}"))
            .arg("--root")
            .arg(entry)
            .env("LLVM_PREFIX", entry)
            .run()
    })
}
