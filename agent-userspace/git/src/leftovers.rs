//! Checks what a run left in repositories, where rules had to let it write unread.
//!
//! Git writes `.git` files and `commondir` in place, and a program that copies a repository writes
//! its config and hooks that way. What could make git run something is renamed, so nothing is lost.

use std::fs::{self, FileType};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::config::parse;
use crate::files::{list, name, read, target};
use crate::harmless::{is_config, is_harmless};
use crate::survey::{HOOKS, Survey};

/// What there was before a run.
pub struct Leftovers {
    roots: Vec<PathBuf>,
    before: Survey,
    /// In seconds, and a little early, since the clock of files is coarse.
    since: i64,
}

/// A file that git must not find, and where it now is.
#[derive(Debug)]
pub struct SetAside {
    pub path: PathBuf,
    pub moved_to: io::Result<PathBuf>,
}

impl Leftovers {
    /// For a run that is about to change `roots`, which are real paths.
    pub fn watch(roots: Vec<PathBuf>, before: Survey) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { roots, before, since: now.as_secs() as i64 - 2 }
    }

    /// Every `.git` in the roots. It reads the whole tree.
    pub fn entries(&self) -> Vec<PathBuf> {
        let (mut entries, mut pending) = (Vec::new(), self.roots.clone());
        while let Some(folder) = pending.pop() {
            for (path, kind) in self.list(&folder) {
                entries.extend((name(&path) == ".git").then(|| path.clone()));
                pending.extend(kind.is_dir().then_some(path));
            }
        }
        entries.sort();
        entries.dedup();
        entries
    }

    /// Call it once the run has no process. `made` are the [`Self::entries`] that it made.
    pub fn set_aside(&self, made: &[PathBuf]) -> Vec<SetAside> {
        let mut unsafe_paths = Vec::new();
        let old = self.before.entries.iter().filter(|(entry, _)| !made.contains(entry));
        let old = old.map(|(entry, content)| (entry, false, read(entry) != *content));
        for (entry, is_own, has_changed) in old.chain(made.iter().map(|it| (it, true, true))) {
            let folder = target(entry, "gitdir:");
            match fs::symlink_metadata(entry) {
                Ok(about) if about.is_dir() => self.check_folder(entry, is_own, &mut unsafe_paths),
                Ok(_) if has_changed && !folder.as_ref().is_some_and(|it| self.is_guarded(it)) => {
                    unsafe_paths.push(entry.clone());
                }
                // The workspace may be a linked work tree, whose repository lies outside it.
                Ok(_) => {
                    let common = folder.and_then(|it| target(&it.join("commondir"), ""));
                    common.iter().for_each(|it| self.check_folder(it, false, &mut unsafe_paths));
                }
                Err(_) => {}
            }
        }
        unsafe_paths.sort();
        unsafe_paths.dedup();
        let set_aside = |path: PathBuf| SetAside { moved_to: self.rename(&path), path };
        unsafe_paths.into_iter().map(set_aside).collect()
    }

    /// Whether rules kept the config and hooks of the repository in `folder`.
    fn is_guarded(&self, folder: &Path) -> bool {
        let is_kept = |part: &Path| {
            matches!(name(part), "modules" | "worktrees")
                && part.parent().is_some_and(|it| {
                    name(it) == ".git" || self.roots.iter().any(|root| root == it && has_head(it))
                })
        };
        self.roots.iter().any(|root| folder.starts_with(root))
            && folder.ancestors().skip(1).any(is_kept)
    }

    fn check_folder(&self, top: &Path, is_own: bool, unsafe_paths: &mut Vec<PathBuf>) {
        let mut pending = vec![top.to_owned()];
        while let Some(folder) = pending.pop() {
            for (path, kind) in self.list(&folder) {
                let is_unsafe = match name(&path) {
                    "commondir" => self.is_new(&path) && !points_home(&path),
                    config
                        if is_config(config.as_bytes())
                            && !kind.is_dir()
                            && (folder == top
                                || has_head(&folder)
                                || folder.join("worktrees").exists()) =>
                    {
                        is_own && (kind.is_symlink() || !holds_only_harmless(&path))
                    }
                    hook if name(&folder) == "hooks" && HOOKS.contains(&hook) => is_own,
                    _ if name(&folder) == "hooks" && !kind.is_dir() => false,
                    // These lead to no config and no hook, and are most of a repository.
                    "objects" | "refs" | "logs" | "lfs" if folder == top => continue,
                    _ => kind.is_symlink() && folder != top && self.is_new(&path),
                };
                if is_unsafe {
                    unsafe_paths.push(path);
                } else if kind.is_dir() {
                    pending.push(path);
                }
            }
        }
    }

    fn is_new(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|about| about.ctime() >= self.since)
    }

    fn list(&self, folder: &Path) -> Vec<(PathBuf, FileType)> {
        self.with_access(folder, || list(folder)).unwrap_or_default()
    }

    fn rename(&self, path: &Path) -> io::Result<PathBuf> {
        let candidates = (1..).map(|count| match count {
            1 => path.with_added_extension("untrusted"),
            _ => path.with_added_extension(format!("untrusted-{count}")),
        });
        let mut free = candidates.filter(|candidate| candidate.symlink_metadata().is_err());
        let new = free.next().ok_or(io::ErrorKind::AlreadyExists)?;
        self.with_access(&path.with_file_name(""), || fs::rename(path, &new)).map(|()| new)
    }

    /// The run may have taken the owner's rights from a folder, to hide what is in it.
    fn with_access<T>(&self, folder: &Path, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match act() {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied && self.is_new(folder) =>
            {
                let rights = fs::metadata(folder)?.permissions();
                fs::set_permissions(folder, PermissionsExt::from_mode(rights.mode() | 0o700))?;
                let result = act();
                fs::set_permissions(folder, rights).and(result)
            }
            result => result,
        }
    }
}

fn has_head(folder: &Path) -> bool {
    folder.join("HEAD").symlink_metadata().is_ok()
}

/// Whether a `commondir` is in `worktrees/NAME` of the repository that it names.
fn points_home(file: &Path) -> bool {
    let worktrees = file.ancestors().nth(2).filter(|folder| name(folder) == "worktrees");
    worktrees.and_then(Path::parent).is_some_and(|home| Some(home) == target(file, "").as_deref())
}

fn holds_only_harmless(config: &Path) -> bool {
    let (entries, is_whole) = read(config).map(|text| parse(&text)).unwrap_or_default();
    is_whole && entries.iter().all(|entry| is_harmless(entry, config))
}
