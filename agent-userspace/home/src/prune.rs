//! Lists the private homes, and removes them.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cerco_catalog::HOMES;
use jiff::Timestamp;
use serde::Serialize;

use crate::workspaces::{RECORDS, WORKSPACE};

/// A workspace's private home.
#[derive(Serialize)]
pub struct Kept {
    /// The workspace that it is for.
    pub workspace: PathBuf,
    /// Where it is.
    pub path: PathBuf,
    /// When a run last started there.
    pub used: Timestamp,
    /// What it takes on the disk.
    pub bytes: u64,
    #[serde(skip)]
    records: PathBuf,
}

impl Kept {
    /// Those below the user's `home`, the most recently used first.
    pub fn all(home: &Path) -> Vec<Self> {
        let entries = fs::read_dir(home.join(RECORDS)).into_iter().flatten().flatten();
        let mut all = Vec::from_iter(entries.filter_map(|entry| {
            let (path, record) =
                (home.join(HOMES).join(entry.file_name()), entry.path().join(WORKSPACE));
            let used = record.metadata().ok()?.modified().ok()?.try_into().ok()?;
            let (mut bytes, mut seen) = (0, HashSet::new());
            walk(&path, |_, it| bytes += if seen.insert(it.ino()) { it.blocks() * 512 } else { 0 });
            let workspace = fs::read_to_string(record).ok()?.into();
            Some(Self { workspace, path, used, bytes, records: entry.path() })
        }));
        all.sort_by_key(|kept| std::cmp::Reverse(kept.used));
        all
    }

    /// Refuses while a run uses it, or if the workspace would be left with a broken link.
    pub fn remove(&self) -> Result<()> {
        let record = File::open(self.records.join(WORKSPACE))?;
        ensure!(record.try_lock().is_ok(), "a run is using it");
        let (real, mut link) = (self.path.canonicalize().unwrap_or(self.path.clone()), None);
        walk(&self.workspace, |path, found| {
            let leads_here =
                |target: PathBuf| target.starts_with(&self.path) || target.starts_with(&real);
            if found.is_symlink()
                && [fs::read_link(path), path.canonicalize()].into_iter().flatten().any(leads_here)
            {
                link.get_or_insert(path.to_owned());
            }
        });
        if let Some(link) = link {
            bail!("the workspace has links into it, such as {link:?}");
        }
        // Go makes its packages' folders read-only.
        walk(&self.path, |path, found| {
            if found.is_dir() && found.mode() & 0o700 != 0o700 {
                let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
            }
        });
        let mut folders = [&self.path, &self.records].into_iter().filter(|it| it.exists());
        folders.try_for_each(|it| {
            fs::remove_dir_all(it).with_context(|| format!("can't remove {}", it.display()))
        })
    }
}

/// Follows no link.
fn walk(top: &Path, mut visit: impl FnMut(&Path, &Metadata)) {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        visit(&path, &found);
        if found.is_dir() {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()));
        }
    }
}
