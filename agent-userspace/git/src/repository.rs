//! Finds the workspace's git repository without believing what an agent could have written.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files;
use crate::user::{Variables, variable};

/// The repository that a workspace is in.
#[derive(Clone)]
pub struct Repository {
    /// The common folder, or where `git init` would make it.
    pub folder: PathBuf,
    /// The folder with this work tree's own index and `HEAD`.
    pub(crate) own_folder: PathBuf,
    /// The top of the work tree: the workspace, or a folder above it.
    pub top: PathBuf,
}

impl Repository {
    /// Looks in `workspace` and above, but not as high as a home kept in git, or a shared folder.
    pub fn find(workspace: &Path, home: &Path, variables: &Variables) -> Self {
        let owner = fs::metadata(workspace).map(|metadata| metadata.uid()).ok();
        let is_own = |folder: &&Path| {
            let private = |it: fs::Metadata| Some(it.uid()) == owner && it.mode() & 0o002 == 0;
            *folder == workspace
                || (!home.starts_with(folder) && fs::metadata(folder).is_ok_and(private))
        };
        let at = |top: &Path, folder: PathBuf| Self {
            own_folder: folder.clone(),
            folder,
            top: top.into(),
        };
        // A run could have put a link on the way to a folder in the workspace.
        let named = variable(variables, "GIT_DIR")
            .filter(|it| it.is_absolute() && !it.starts_with(workspace));
        if let Some(own_folder) = named.and_then(|it| it.canonicalize().ok()) {
            let folder = common_of(&own_folder).unwrap_or(&own_folder).to_owned();
            if has_objects(&folder) {
                return Self { folder, own_folder, top: workspace.into() };
            }
        }
        let mut tops = workspace.ancestors().take_while(is_own).map(|top| (top, top.join(".git")));
        let found = tops.find(|(_, entry)| entry.is_file() || entry.join("HEAD").exists());
        let found = found.and_then(|(top, entry)| {
            if entry.is_file() { linked(top, &entry) } else { Some(at(top, entry)) }
        });
        found.unwrap_or_else(|| at(workspace, workspace.join(".git")))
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

/// The file `commondir` could name anything, so a linked work tree's own place is used.
fn common_of(own_folder: &Path) -> Option<&Path> {
    own_folder.parent().filter(|it| it.ends_with("worktrees"))?.parent()
}

fn has_objects(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

/// The repository that the `.git` file `entry` names, if the repository points back at it.
fn linked(top: &Path, entry: &Path) -> Option<Repository> {
    let own_folder = files::target(entry, "gitdir:")?;
    let folder = if let Some(common) = common_of(&own_folder) {
        (files::target(&own_folder.join("gitdir"), "")? == entry).then_some(common)?
    } else {
        let config = read(&own_folder.join("config"))?;
        let submodule = config.lines().find_map(|line| line.trim().strip_prefix("worktree ="))?;
        (own_folder.join(submodule.trim()).canonicalize().ok()? == top)
            .then_some(own_folder.as_path())?
    };
    has_objects(folder).then(|| Repository {
        folder: folder.into(),
        own_folder: own_folder.clone(),
        top: top.into(),
    })
}
