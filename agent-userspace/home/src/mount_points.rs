//! Removes the mount points that an agent's sandbox leaves in the workspace when it is killed.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};
use rustix::fs::FileType;

use crate::folder::Folder;

/// Those that were absent when the run started.
pub(crate) struct MountPoints {
    workspace: PathBuf,
    absent: Vec<&'static str>,
}

impl MountPoints {
    pub(crate) fn note(workspace: &Path) -> Self {
        let all = Catalog::get().all(Fact::MountPoints).iter();
        let absent = all.filter_map(|item| item.text().strip_prefix("./"));
        let absent = absent.filter(|place| workspace.join(place).symlink_metadata().is_err());
        Self { workspace: workspace.into(), absent: absent.collect() }
    }

    /// Removes those that are now empty folders, or empty files that are read-only, as bubblewrap's are.
    pub(crate) fn remove(&self) {
        let Ok(workspace) = Folder::open(&self.workspace) else { return };
        for place in &self.absent {
            let (folder, name) = place.rsplit_once('/').unwrap_or(("", place));
            let (Ok(folder), name) = (workspace.child(folder), OsStr::new(name)) else { continue };
            let Some(about) = folder.stat(name) else { continue };
            let is_blank = about.st_size == 0 && about.st_mode & 0o222 == 0;
            let _ = match FileType::from_raw_mode(about.st_mode) {
                FileType::Directory => folder.remove_folder(name),
                FileType::RegularFile if is_blank => folder.remove(name),
                _ => continue,
            };
        }
    }
}
