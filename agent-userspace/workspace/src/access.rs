//! Reaching the user's files by absolute path, through no link.
//!
//! A run can take the owner's own rights from a file or folder. They are given back for as long as
//! they are needed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use crate::item::Place;

/// The root folder, with the mounts that this process had when it was opened.
#[derive(Clone)]
pub(crate) struct Top(Arc<OwnedFd>);

impl Top {
    pub(crate) fn open() -> io::Result<Self> {
        Ok(Self(rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    pub(crate) fn at(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let path = path.strip_prefix("/").ok().filter(|it| !it.as_os_str().is_empty());
        let (flags, path) =
            (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, path.unwrap_or(".".as_ref()));
        rustix::fs::openat2(&*self.0, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }
}

/// Whether an error means that there is no such file without following a link.
pub(crate) fn is_absent(errno: Errno) -> bool {
    [Errno::NOENT, Errno::NOTDIR, Errno::LOOP].contains(&errno)
}

/// A path that stands for an open file, even one opened with `O_PATH`.
pub(crate) fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The names in an open folder, in order.
pub(crate) fn names_in(folder: &OwnedFd) -> Result<Vec<Vec<u8>>> {
    let (mut names, mut buffer) = (Vec::new(), Vec::with_capacity(1 << 15));
    let mut entries = rustix::fs::RawDir::new(folder, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next() {
        let name = entry?.file_name().to_bytes().to_vec();
        names.extend((!matches!(&name[..], b"." | b"..")).then_some(name));
    }
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn child(folder: &Path, name: &[u8]) -> PathBuf {
    folder.join(OsStr::from_bytes(name))
}

/// Gives the modes back when it is dropped.
pub(crate) struct Access {
    pub(crate) top: Top,
    /// The modes that files had, and the ones that they were given.
    opened: Mutex<BTreeMap<PathBuf, (u32, u32)>>,
    /// Lists the same, for after a kill.
    journal: Option<PathBuf>,
}

impl Access {
    pub(crate) fn new(top: Top) -> Self {
        Self { top, opened: Mutex::default(), journal: None }
    }

    /// First finishes for the last one that used `journal`.
    pub(crate) fn with_journal(top: Top, journal: PathBuf) -> Self {
        let (text, mut opened) = (fs::read(&journal).unwrap_or_default(), BTreeMap::new());
        let mut rest = &text[..];
        while let Ok(((path, modes), after)) = postcard::take_from_bytes::<(Place, _)>(rest) {
            opened.entry(path.0).or_insert(modes);
            rest = after;
        }
        let access = Self { top, opened: opened.into(), journal: Some(journal) };
        access.close();
        access
    }

    fn opened(&self) -> MutexGuard<'_, BTreeMap<PathBuf, (u32, u32)>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `act`, and again with the owner's rights over `path` if they were missing.
    pub(crate) fn insisting<T>(&self, path: &Path, act: impl Fn() -> Result<T>) -> Result<T> {
        act().or_else(|errno| {
            if errno == Errno::ACCESS { (self.unlock(path), act()).1 } else { Err(errno) }
        })
    }

    pub(crate) fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        self.insisting(path, || self.top.at(path, flags))
    }

    /// Opens a regular file to read. It never waits, whatever has taken the file's place.
    pub(crate) fn read(&self, path: &Path) -> Result<(File, Stat)> {
        let file = self.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let stat = rustix::fs::fstat(&file)?;
        let is_file = FileType::from_raw_mode(stat.st_mode).is_file();
        if is_file { Ok((file.into(), stat)) } else { Err(Errno::NOENT) }
    }

    /// The mode that `path` has when nobody insists.
    pub(crate) fn usual_mode(&self, path: &Path) -> Option<u32> {
        self.opened().get(path).map(|(old, _)| *old)
    }

    /// Leaves `path` with whatever mode it is given from now on.
    pub(crate) fn forget(&self, path: &Path) {
        self.opened().remove(path);
    }

    fn unlock(&self, path: &Path) -> Option<()> {
        let mut opened = self.opened();
        for place in Vec::from_iter(path.ancestors()).into_iter().rev() {
            let file = self.top.at(place, OFlags::PATH).ok()?;
            let stat = rustix::fs::fstat(&file).ok()?;
            let (mode, is_folder) =
                (stat.st_mode & 0o7777, FileType::from_raw_mode(stat.st_mode).is_dir());
            let rights = if is_folder { 0o700 } else { 0o400 };
            let needed = if place == path { rights } else { 0o100 };
            if mode & needed != needed && stat.st_uid == rustix::process::geteuid().as_raw() {
                let modes = (mode, mode | rights);
                if let Some(journal) = &self.journal {
                    let line = postcard::to_stdvec(&(Place::from(place), modes)).ok()?;
                    File::options()
                        .append(true)
                        .create(true)
                        .open(journal)
                        .ok()?
                        .write_all(&line)
                        .ok()?;
                }
                rustix::fs::chmod(path_of(&file), Mode::from_raw_mode(modes.1)).ok()?;
                opened.entry(place.into()).or_insert(modes);
            }
        }
        Some(())
    }

    fn close(&self) {
        for (path, (old, given)) in std::mem::take(&mut *self.opened()).into_iter().rev() {
            let Ok(file) = self.top.at(&path, OFlags::PATH) else { continue };
            if rustix::fs::fstat(&file).is_ok_and(|stat| stat.st_mode & 0o7777 == given) {
                let _ = rustix::fs::chmod(path_of(&file), Mode::from_raw_mode(old));
            }
        }
        self.journal.iter().for_each(|journal| drop(fs::remove_file(journal)));
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        self.close();
    }
}

/// Removes a folder of cerco's own in which a run has worked.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        removed => return removed,
    }
    let (access, mut pending) = (Access::new(Top::open()?), vec![path.canonicalize()?]);
    while let Some(folder) = pending.pop() {
        access.unlock(&folder);
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        pending.extend(folders.map(|entry| entry.path()));
    }
    fs::remove_dir_all(path)
}
