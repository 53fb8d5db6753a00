//! Checks what a run left in repositories, where rules had to let it write unread.
//!
//! Git writes `.git` files and `commondir` in place, and a program that copies a repository writes
//! its config and hooks that way. What could make git run something is renamed, so nothing is lost.

use std::collections::BTreeSet;
use std::fs::{self, FileType};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2, renameat};

use crate::config::parse;
use crate::files::{is_repository, list, name, read, target};
use crate::harmless::{is_config, is_harmless, is_harmless_hook, rebase_would_run};
use crate::remotes::{Remotes, host_of};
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

    /// Takes in a folder that the run may change from now on.
    pub fn add_root(&mut self, root: PathBuf) {
        self.roots.push(root);
    }

    /// Every `.git` in the roots, and every bare repository. It reads the whole tree.
    pub fn entries(&self) -> [Vec<PathBuf>; 2] {
        let (mut entries, mut bare) = (BTreeSet::new(), BTreeSet::new());
        let is_outermost =
            |root: &&PathBuf| self.roots.iter().all(|it| it == *root || !root.starts_with(it));
        let mut pending = Vec::from_iter(self.roots.iter().filter(is_outermost).cloned());
        while let Some(folder) = pending.pop() {
            let inside = self.list(&folder);
            // Rules keep the configs and hooks beneath a `.git`.
            if is_repository(&inside) && folder.iter().all(|part| part != ".git") {
                bare.insert(folder);
            }
            for (path, kind) in inside {
                entries.extend((name(&path) == ".git").then(|| path.clone()));
                pending.extend(kind.is_dir().then_some(path));
            }
        }
        [entries, bare].map(Vec::from_iter)
    }

    /// Each config that now leads a push or a pull to another place than before, and that place.
    pub fn redirected(&self) -> Vec<(PathBuf, String)> {
        let changes = self.before.remotes.iter().flat_map(|(folder, before)| {
            let config = folder.join("config");
            let now = Remotes::of(&read(&config).unwrap_or_default());
            // A URL can hold a token.
            let plain = |url: &str| url.rsplit('@').next().unwrap_or(url).to_owned();
            Vec::from_iter(
                now.redirected(before).into_iter().map(|url| (config.clone(), plain(url))),
            )
        });
        changes.collect()
    }

    /// The repositories on this machine that the remotes of those in `folders` lead to. A push runs
    /// their hooks.
    fn local_remotes(&self, folders: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for folder in folders {
            let top =
                if name(&folder) == ".git" { folder.with_file_name("") } else { folder.clone() };
            let remotes = Remotes::of(&read(&folder.join("config")).unwrap_or_default());
            let urls = remotes.urls.iter().map(|(_, url)| url).chain(&remotes.used);
            for url in urls.filter(|url| host_of(url).is_none()) {
                let named = top.join(url.trim_start_matches("file://"));
                let tried = [named.join(".git"), named.with_added_extension("git"), named];
                found.extend(
                    tried.iter().filter_map(|it| it.canonicalize().ok()).filter(|it| has_head(it)),
                );
            }
        }
        found
    }

    fn unsafe_so_far(&self, folder: &Path) -> Vec<PathBuf> {
        let mut unsafe_paths = Vec::new();
        let is_real = folder.canonicalize().is_ok_and(|real| real == folder);
        if is_real && self.roots.iter().any(|root| folder.starts_with(root)) {
            self.check_folder(folder, true, &mut unsafe_paths);
        }
        // The run's own git may be in the middle of using or writing it.
        let is_in_use = |path: &PathBuf| {
            name(path) == "commondir"
                || path.iter().any(|part| part == "rebase-merge")
                || read(path).is_some_and(|it| it.is_empty())
        };
        unsafe_paths.retain(|path| !is_in_use(path));
        unsafe_paths
    }

    /// Those of these `.git` folders in which [`Self::set_aside_early`] would find something.
    pub fn with_unsafe_files(&self, folders: &[PathBuf]) -> Vec<PathBuf> {
        folders.iter().filter(|folder| !self.unsafe_so_far(folder).is_empty()).cloned().collect()
    }

    /// Looks, while the run goes on, at some `.git` folders that it has made.
    pub fn set_aside_early(&self, made: &[PathBuf]) -> Vec<SetAside> {
        self.rename_all(made.iter().flat_map(|folder| self.unsafe_so_far(folder)).collect())
    }

    /// Call it once the run has no process. Of the [`Self::entries`], `made` are those that it made.
    /// `is_own` tells what it made in a shared folder.
    pub fn set_aside(
        &self,
        made: &[PathBuf],
        bare: &[PathBuf],
        is_own: impl Fn(&Path) -> bool,
    ) -> Vec<SetAside> {
        let mut unsafe_paths = Vec::new();
        let folders = self.before.remotes.keys().chain(made).cloned();
        let remotes = self.local_remotes(folders).into_iter().filter(|folder| is_own(folder));
        let is_recent = |folder: &&PathBuf| {
            let parts = ["", "HEAD", "config", "hooks"].map(|part| folder.join(part));
            let hooks = HOOKS.map(|hook| folder.join("hooks").join(hook));
            !self.before.remotes.contains_key(*folder)
                && parts.iter().chain(&hooks).any(|it| self.is_new(it))
        };
        for folder in bare.iter().filter(is_recent).cloned().chain(remotes) {
            self.check_folder(&folder, true, &mut unsafe_paths);
        }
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
        self.rename_all(unsafe_paths)
    }

    fn rename_all(&self, mut unsafe_paths: Vec<PathBuf>) -> Vec<SetAside> {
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
                    state if name(&folder) == "rebase-merge" => {
                        self.is_new(&path)
                            && read(&path).is_none_or(|it| rebase_would_run(state, &it))
                    }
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
                    hook if name(&folder) == "hooks" && HOOKS.contains(&hook) => {
                        is_own && (kind.is_symlink() || !self.is_users_hook(&path))
                    }
                    _ if name(&folder) == "hooks" && !kind.is_dir() => false,
                    // These lead to no config and no hook, and are most of a repository.
                    "objects" | "refs" | "logs" | "lfs" if folder == top => continue,
                    "hooks" if is_own && kind.is_symlink() => true,
                    "rebase-merge" if kind.is_symlink() => self.is_new(&path),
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

    /// Whether git would have put the same in any new repository of the user's.
    fn is_users_hook(&self, path: &Path) -> bool {
        let mut templates =
            self.before.templates.iter().map(|it| it.join("hooks").join(name(path)));
        read(path).is_some_and(|text| {
            is_harmless_hook(name(path), &text)
                || templates.any(|it| !self.is_new(&it) && read(&it).as_ref() == Some(&text))
        })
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
        let rename = || {
            // A run that is still going could swap a link in on the way.
            let (flags, limits) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
            let folder = openat2(CWD, path.with_file_name(""), flags, Mode::empty(), limits)?;
            let [from, to] = [path, &new].map(|it| it.file_name().unwrap_or_default());
            Ok(renameat(&folder, from, &folder, to)?)
        };
        self.with_access(&path.with_file_name(""), rename).map(|()| new)
    }

    /// The run may have taken the owner's rights from a folder, to hide what is in it.
    fn with_access<T>(&self, folder: &Path, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match act() {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied && self.is_new(folder) =>
            {
                let (flags, limits) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
                let held = openat2(CWD, folder, flags | OFlags::DIRECTORY, Mode::empty(), limits)?;
                let folder = format!("/proc/self/fd/{}", held.as_raw_fd());
                let rights = fs::metadata(&folder)?.permissions();
                fs::set_permissions(&folder, PermissionsExt::from_mode(rights.mode() | 0o700))?;
                let result = act();
                fs::set_permissions(&folder, rights).and(result)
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
