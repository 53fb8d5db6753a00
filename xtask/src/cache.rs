//! Fetched tools and kernels, shared by all checkouts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

fn folder() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder = base.context("set HOME or XDG_CACHE_HOME")?.join("cerco-xtask");
    fs::create_dir_all(&folder).with_context(|| format!("can't create {}", folder.display()))?;
    Ok(folder)
}

/// Keeps other xtasks away from `name` until the file is dropped.
pub(crate) fn lock(name: &str) -> Result<File> {
    let file = File::create(folder()?.join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

/// The folder `name`, which `fill` makes the first time. An interrupted attempt is started over.
pub(crate) fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let entry = folder()?.join(name);
    let complete = entry.join(".complete");
    let _lock = lock(name)?;
    if !complete.exists() {
        eprintln!("xtask: fetching {name} into {}", entry.display());
        recreate(&entry)?;
        fill(&entry).with_context(|| format!("can't fetch {name}"))?;
        File::create(complete)?;
    }
    Ok(entry)
}

/// Makes `folder` an empty folder.
pub(crate) fn recreate(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("can't clear {}", folder.display()))?;
    }
    fs::create_dir_all(folder).with_context(|| format!("can't create {}", folder.display()))
}
