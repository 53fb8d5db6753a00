//! A temporary folder for one run, so that its names never meet those of programs outside.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cerco_catalog::{Catalog, Fact, TEMPORARY_STEM};
use cerco_core::Action;
use cerco_net::Variables;
use rustix::fs::{Access, FileType};

use crate::folder::Folder;
use crate::glob::matches;
use crate::layout::{Rights, Start};

/// Leaves half of a Unix socket's 107 bytes for the names that programs choose.
const MAX_LENGTH: usize = 56;
const MAX_DEPTH: usize = 16;

/// Where the run `id` has its temporary folder: in the user's, if that will do.
pub fn temporary_folder(caller: &Variables, id: &str) -> PathBuf {
    let name = format!("{TEMPORARY_STEM}{id}");
    let chosen = caller.iter().filter(|(it, _)| it == "TMPDIR").map(|(_, value)| Path::new(value));
    let will_do = |folder: &&Path| {
        folder.is_absolute()
            && folder.is_dir()
            && folder.join(&name).as_os_str().len() <= MAX_LENGTH
            && rustix::fs::access(*folder, Access::WRITE_OK | Access::EXEC_OK).is_ok()
    };
    let mut folders = chosen.chain(["/tmp", "/var/tmp", "/dev/shm"].map(Path::new));
    folders.find(will_do).unwrap_or(Path::new("/tmp")).join(name)
}

/// Dropping it removes it, unless it holds a file that somebody may want.
pub(crate) struct Temporary(pub(crate) PathBuf);

impl Temporary {
    /// None if the policy has no rule for it, or opens all of the user's own.
    pub(crate) fn make(
        path: &Path,
        rights: &Rights<'_>,
        start: &Start<'_>,
    ) -> Result<Option<Self>> {
        let users = Path::new(start.variable("TMPDIR").unwrap_or("/tmp".as_ref()));
        let is_open = rights.permits_in(Action::Write, users) && users.is_dir();
        if start.passes("TMPDIR") || is_open || !rights.permits_in(Action::Write, path) {
            return Ok(None);
        }
        let made = DirBuilder::new().mode(0o700).create(path);
        made.with_context(|| format!("can't make the run's temporary folder {}", path.display()))?;
        Ok(Some(Self(path.into())))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let Some((above, name)) = self.0.parent().zip(self.0.file_name()) else { return };
        if let Ok(above) = Folder::open(above) {
            above.child(name).iter().for_each(|folder| tidy(folder, false, 0));
            let _ = above.remove_folder(name);
        }
    }
}

/// Removes empty folders, sockets and tools' leftovers, or else `everything`.
fn tidy(folder: &Folder, everything: bool, depth: usize) {
    for (name, kind) in Vec::from_iter(folder.entries()) {
        let mut leftovers = Catalog::get().all(Fact::Leftovers).iter();
        let goes = everything || (depth == 0 && leftovers.any(|it| matches(it.text(), &name)));
        if kind.is_dir() && depth < MAX_DEPTH {
            folder.child(&name).iter().for_each(|inner| tidy(inner, goes, depth + 1));
            let _ = folder.remove_folder(&name);
        } else if goes || matches!(kind, FileType::Socket | FileType::Fifo) {
            let _ = folder.remove(&name);
        }
    }
}
