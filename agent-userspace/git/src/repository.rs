//! Finds the workspace's git repository without believing what an agent could have written.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files;

/// The repository that a workspace is in.
pub struct Repository {
    /// The common folder, or where `git init` would make it.
    pub folder: PathBuf,
}

impl Repository {
    /// Looks in `workspace` and above, but not as high as a home kept in git, or a shared folder.
    pub fn find(workspace: &Path, home: &Path) -> Self {
        let owner = fs::metadata(workspace).map(|metadata| metadata.uid()).ok();
        let is_own = |folder: &&Path| {
            let private = |it: fs::Metadata| Some(it.uid()) == owner && it.mode() & 0o002 == 0;
            *folder == workspace
                || (!home.starts_with(folder) && fs::metadata(folder).is_ok_and(private))
        };
        let mut entries =
            workspace.ancestors().take_while(is_own).map(|folder| folder.join(".git"));
        let found = entries.find(|entry| entry.is_file() || entry.join("HEAD").exists());
        let folder =
            found.and_then(|entry| if entry.is_file() { linked(&entry) } else { Some(entry) });
        Self { folder: folder.unwrap_or_else(|| workspace.join(".git")) }
    }

    /// The branch that the remote `origin` calls its default.
    pub fn default_branch(&self) -> Option<String> {
        let head = read(&self.folder.join("refs/remotes/origin/HEAD"))?;
        let branch = head.trim().strip_prefix("ref: refs/remotes/origin/")?;
        (!branch.contains("..") && !branch.contains('*')).then(|| branch.into())
    }
}

fn read(path: &Path) -> Option<String> {
    String::from_utf8(files::read(path)?).ok()
}

/// The repository that the `.git` file `entry` names, if the repository points back at it.
fn linked(entry: &Path) -> Option<PathBuf> {
    let tree = entry.parent()?;
    let resolve = |base: &Path, text: &str| base.join(text.trim()).canonicalize().ok();
    let named = resolve(tree, read(entry)?.strip_prefix("gitdir:")?)?;
    let common = if named.parent()?.ends_with("worktrees") {
        // The file `commondir` could name anything, so the folder's own place is used.
        let back = resolve(&named, &read(&named.join("gitdir"))?)?;
        (back == entry).then_some(named.parent()?.parent()?)?
    } else {
        let config = read(&named.join("config"))?;
        let submodule = config.lines().find_map(|line| line.trim().strip_prefix("worktree ="))?;
        (resolve(&named, submodule)? == tree).then_some(named.as_path())?
    };
    (common.join("HEAD").is_file() && common.join("objects").is_dir()).then(|| common.into())
}
