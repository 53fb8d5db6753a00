//! Fills a folder of the private home from the user's, with links or copies.
//!
//! The links are symbolic, so the policy judges the user's own file, which a run can only read. A
//! hard link would let it write there. Folders are always real, so that a run can add to them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{FileType, Mode, OFlags};

use crate::folder::Folder;
use crate::glob::matches;

/// Tools open these for writing, and make them when they are missing.
const LOCKS: &str = "*.lock|*.lck|.tmp*|.system";
/// A copy names its package within this many bytes.
const HEAD: u64 = 128;
const MAX_DEPTH: usize = 32;
/// Tells a copy from a file that a run made. It means nothing else on a file.
const COPY_MARK: Mode = Mode::SVTX;

/// One pass over the user's files that fit a pattern.
pub(crate) struct Pass<'a> {
    pub(crate) copies: bool,
    /// How many folders and files it may still deal with. Without a bound, it also looks through
    /// the folders that the user no longer has.
    pub(crate) steps: Option<usize>,
    pub(crate) stop: &'a AtomicBool,
    /// Whether to leave out one of the user's files.
    pub(crate) skips: &'a dyn Fn(&Path) -> bool,
    /// The user's folder of the packages that copies name, and the private one.
    pub(crate) packages: Option<&'a (PathBuf, Folder)>,
}

/// A folder of the user's, if it is there, and the private one for it.
pub(crate) struct Pair<'a> {
    pub(crate) path: &'a Path,
    pub(crate) users: Option<Folder>,
    pub(crate) own: Folder,
}

impl Pass<'_> {
    /// Fails with [`io::ErrorKind::Interrupted`] if it had to stop.
    pub(crate) fn fill(&mut self, pair: &Pair<'_>, parts: &[&str]) -> io::Result<()> {
        self.fill_at(pair, parts, 0)
    }

    fn step(&mut self) -> io::Result<()> {
        if self.steps == Some(0) || self.stop.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        self.steps = self.steps.map(|steps| steps - 1);
        Ok(())
    }

    fn fill_at(&mut self, pair: &Pair<'_>, parts: &[&str], depth: usize) -> io::Result<()> {
        // What folders must fit to be entered, with the parts for within, and what else is taken.
        let (entered, taken) = match parts {
            ["**", last] => (Some(("*", parts)), Some(*last)),
            [last] => (None, Some(*last)),
            [first, rest @ ..] => (Some((*first, rest)), None),
            [] => return Ok(()),
        };
        let entered = entered.filter(|_| depth < MAX_DEPTH);
        let enters = |name: &OsStr, kind: FileType| {
            // The user may keep a folder of skills elsewhere, behind a link.
            let is_folder = kind.is_dir() || (taken.is_none() && pair.path.join(name).is_dir());
            entered.filter(|(part, _)| matches(part, name) && is_folder).map(|(_, rest)| rest)
        };
        let limit = self.steps.map_or(usize::MAX, |steps| 64 * (steps + 1));
        let mut present: HashMap<OsString, _> = pair.own.entries().take(limit).collect();
        for (name, kind) in pair.users.iter().flat_map(Folder::entries) {
            let (path, own_kind) = (pair.path.join(&name), present.remove(&name));
            if matches(LOCKS, &name) {
                continue;
            }
            if let Some(rest) = enters(&name, kind) {
                self.step()?;
                // A run may have put a file there, which is its own loss.
                let Ok(own) = pair.own.make(&name) else { continue };
                let users = Folder::open(&path).ok();
                self.fill_at(&Pair { path: &path, users, own }, rest, depth + 1)?;
            } else if taken.is_some_and(|part| matches(part, &name)) && !(self.skips)(&path) {
                match &pair.users {
                    Some(users) if self.copies && kind.is_file() => {
                        self.step()?;
                        copy(users, &pair.own, &name, self.packages)?;
                    }
                    _ if own_kind.is_some() || (self.copies && kind.is_dir()) => {}
                    _ => self.step().and_then(|()| pair.own.link(&name, &path))?,
                }
            }
        }
        for (name, kind) in present {
            let path = pair.path.join(&name);
            if let Some(rest) = enters(&name, kind).filter(|_| self.steps.is_none()) {
                self.step()?;
                let Ok(own) = pair.own.child(&name) else { continue };
                self.fill_at(&Pair { path: &path, users: None, own }, rest, depth + 1)?;
            } else if taken.is_some_and(|part| matches(part, &name))
                && self.came_from(&pair.own, &name, kind, &path)
            {
                let _ = pair.own.remove(&name);
            }
        }
        Ok(())
    }

    fn came_from(&self, own: &Folder, name: &OsStr, kind: FileType, path: &Path) -> bool {
        let is_copy =
            |stat: rustix::fs::Stat| Mode::from_raw_mode(stat.st_mode).contains(COPY_MARK);
        match kind {
            FileType::Symlink => own.target(name).is_some_and(|target| target == path),
            FileType::RegularFile => self.copies && own.stat(name).is_some_and(is_copy),
            _ => false,
        }
    }
}

/// The newer file wins.
fn copy(
    users: &Folder,
    own: &Folder,
    name: &OsStr,
    packages: Option<&(PathBuf, Folder)>,
) -> io::Result<()> {
    let time = |folder: &Folder| folder.stat(name).map(|it| (it.st_mtime, it.st_mtime_nsec));
    if time(own) >= time(users) {
        return Ok(());
    }
    let Ok(mut source) = users.file(name, OFlags::RDONLY) else { return Ok(()) };
    own.replace(name, |file| {
        let mut head = Vec::new();
        if let Some((users, own)) = packages {
            (&source).take(HEAD).read_to_end(&mut head)?;
            link_named_package(&mut head, users, own)?;
        }
        file.write_all(&head)?;
        io::copy(&mut source, file)?;
        file.set_permissions(Permissions::from_mode(0o600 | COPY_MARK.bits()))?;
        file.set_modified(source.metadata()?.modified()?)
    })
}

/// uv takes a link for a file, unless a `/` follows its name. So that takes the place of the name's
/// last letter, which changes no length in `head`.
fn link_named_package(head: &mut [u8], users: &Path, own: &Folder) -> io::Result<()> {
    let words = head.split_mut(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte));
    for word in words.filter(|word| word.len() >= 12) {
        let target = users.join(OsStr::from_bytes(word));
        if let Some((last, name)) = word.split_last_mut().filter(|_| target.is_dir()) {
            *last = b'/';
            return own.link(OsStr::from_bytes(name), &target);
        }
    }
    Ok(())
}
