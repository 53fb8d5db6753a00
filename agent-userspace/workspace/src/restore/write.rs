//! Carrying actions out. Each file is replaced in one step, and no link is followed.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::plan::split;
use super::{Action, Actions};
use crate::access::{Access, is_absent, path_of};
use crate::item::{Content, Item, Place, SECOND, is_folder};
use crate::objects::Objects;

/// What a file is called until it is whole.
pub(crate) fn draft_name(id: &str) -> String {
    format!(".cerco-{id}.tmp")
}

pub(crate) struct Writer<'a> {
    pub(crate) access: &'a Access,
    pub(crate) objects: &'a Objects,
    pub(crate) draft: &'a str,
    /// Whether a file that comes back gets its old time. One that replaces another never does, so
    /// that build tools notice.
    pub(crate) keeps_times: bool,
}

impl Writer<'_> {
    pub(crate) fn carry_out(&self, actions: &Actions) -> Result<()> {
        let about = |verb: &'static str, path: &Path| format!("can't {verb} {}", Place::from(path));
        for (path, action) in actions.iter().rev() {
            let Action { from, to, .. } = &**action;
            if let Some(from) =
                from.as_ref().filter(|it| to.is_none() || it.is_folder() != is_folder(to))
            {
                self.remove(path, from).with_context(|| about("remove", path))?;
            }
        }
        for (path, action) in actions {
            let Action { from, to, .. } = &**action;
            let replaced = from.as_ref().filter(|from| from.is_folder() == is_folder(to));
            to.iter()
                .try_for_each(|to| self.put(path, replaced, to))
                .with_context(|| about("write", path))?;
        }
        // Last, since a mode can keep us from filling the folder.
        for (path, action) in actions.iter().rev() {
            if let Some(folder) = action.to.as_ref().filter(|to| to.is_folder()) {
                self.set_mode(path, folder).with_context(|| about("set the mode of", path))?;
            }
        }
        Ok(())
    }

    /// Removes what a restore with the same draft name left in the folder of `path`.
    pub(crate) fn remove_draft(&self, path: &Path) {
        let _ = self.in_parent(path, |folder, _| {
            rustix::fs::unlinkat(folder, self.draft, AtFlags::empty())
        });
    }

    fn in_parent<T>(
        &self,
        path: &Path,
        act: impl Fn(&OwnedFd, &[u8]) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let (parent, name) = split(path);
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        self.access.insisting(parent, || act(&self.access.top.at(parent, flags)?, name))
    }

    /// Fails if somebody has changed the file since it was looked at.
    fn check(&self, path: &Path, expected: Option<&Item>) -> Result<()> {
        let stat = self
            .in_parent(path, |it, name| rustix::fs::statat(it, name, AtFlags::SYMLINK_NOFOLLOW));
        let found = match stat {
            Err(errno) if is_absent(errno) => None,
            stat => Some(Item::new(Content::Unsaved, &stat?, 0)),
        };
        // Its ctime also moves when another of its names goes.
        let stamp = |item: &Item| (item.inode, item.modified, item.size);
        let is_same = expected.is_some_and(Item::is_folder)
            || found.as_ref().map(stamp) == expected.map(stamp);
        ensure!(is_same, "it changed just now");
        Ok(())
    }

    fn remove(&self, path: &Path, item: &Item) -> Result<()> {
        self.check(path, Some(item))?;
        let flags = if item.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.in_parent(path, |folder, name| rustix::fs::unlinkat(folder, name, flags))?;
        self.access.forget(path);
        Ok(())
    }

    fn put(&self, path: &Path, replaced: Option<&Item>, item: &Item) -> Result<()> {
        match replaced {
            Some(_) if item.is_folder() => return Ok(()),
            Some(old) if old.content == item.content => return self.set_mode(path, item),
            None if item.is_folder() => {
                return Ok(self.in_parent(path, |folder, name| {
                    rustix::fs::mkdirat(folder, name, Mode::RWXU)
                })?);
            }
            _ => {}
        }
        let drafted =
            self.draft(path, item, replaced.is_none()).and_then(|()| self.check(path, replaced));
        let rename =
            |folder: &OwnedFd, name: &[u8]| rustix::fs::renameat(folder, self.draft, folder, name);
        let placed = drafted.and_then(|()| Ok(self.in_parent(path, rename)?));
        placed.inspect(|()| self.access.forget(path)).inspect_err(|_| self.remove_draft(path))
    }

    fn draft(&self, path: &Path, item: &Item, is_new: bool) -> Result<()> {
        let draft = path.with_file_name(self.draft);
        let Some(digest) = item.digest() else {
            self.in_parent(path, |folder, _| match &item.content {
                Content::Link(target) => rustix::fs::symlinkat(&target[..], folder, self.draft),
                _ => rustix::fs::mknodat(folder, self.draft, FileType::Fifo, Mode::RUSR, 0),
            })?;
            return self.set_mode(&draft, item);
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = self.in_parent(path, |folder, _| {
            rustix::fs::openat(folder, self.draft, flags, Mode::RUSR)
        })?;
        let file = File::from(file);
        self.objects.copy_to(digest, &file)?;
        if is_new && self.keeps_times {
            let time = Timespec {
                tv_sec: item.modified.div_euclid(SECOND),
                tv_nsec: item.modified.rem_euclid(SECOND),
            };
            let _ = rustix::fs::futimens(
                &file,
                &Timestamps { last_access: time, last_modification: time },
            );
        }
        Ok(give(&file.into(), item)?)
    }

    fn set_mode(&self, path: &Path, item: &Item) -> Result<()> {
        give(&self.access.open(path, OFlags::PATH)?, item)?;
        self.access.forget(path);
        Ok(())
    }
}

/// Gives a file the mode of `item`, and its owner as far as we may.
fn give(file: &OwnedFd, item: &Item) -> Result<(), Errno> {
    let (stat, mut mode) = (rustix::fs::fstat(file)?, item.mode);
    if (stat.st_uid, stat.st_gid) != item.owner {
        let (user, group) = (Uid::from_raw(item.owner.0), Gid::from_raw(item.owner.1));
        let chown = |user| rustix::fs::chownat(file, "", user, Some(group), AtFlags::EMPTY_PATH);
        if chown(Some(user)).is_err() {
            let _ = chown(None);
            // Otherwise it would run as us.
            mode &= if item.is_folder() { !0 } else { 0o1777 };
        }
    }
    if FileType::from_raw_mode(stat.st_mode).is_symlink() {
        return Ok(());
    }
    match rustix::fs::chmod(path_of(file), Mode::from_raw_mode(mode)) {
        // Some filesystems have one mode for all.
        Err(Errno::PERM | Errno::OPNOTSUPP)
            if stat.st_uid == rustix::process::geteuid().as_raw() =>
        {
            Ok(())
        }
        changed => changed,
    }
}
