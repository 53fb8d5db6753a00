//! What the run has made in shared folders, its pseudo-terminals, and its repositories.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use cerco_core::context::{REPOSITORY, is_shared};
use cerco_core::last_part;
use rustix::fs::{CWD, FileType};

use crate::errno::{Result, owned};
use crate::object::{Birth, Facts, FileId, Object};

/// An inode's number can be used again, but its time of birth tells the two files apart.
type Identity = (FileId, Option<Birth>);

#[derive(Default)]
pub(crate) struct Made(RwLock<Known>);

#[derive(Default)]
struct Known {
    /// By the last part of their paths.
    files: HashMap<Vec<u8>, HashSet<Identity>>,
    /// These have no time of birth. Holding one shows when it has gone.
    terminals: HashMap<FileId, Object>,
}

/// Whether any name that is made in this folder is the run's.
pub(crate) fn takes_names(folder: &Facts, path: &[u8]) -> bool {
    // Some container runtimes leave the sticky bit off.
    let is_usual = matches!(path, b"/tmp" | b"/var/tmp" | b"/dev/shm") && folder.mode & 0o002 != 0;
    is_shared(folder.mode) || is_usual
}

impl Known {
    fn add(&mut self, name: &[u8], file: &Facts) {
        self.files.entry(name.into()).or_default().insert((file.id, file.born));
    }

    fn holds(&self, name: &[u8], file: &Facts) -> bool {
        self.files.get(name).is_some_and(|all| all.contains(&(file.id, file.born)))
    }
}

impl Made {
    fn read(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Known> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn has_repository(&self) -> bool {
        self.read().files.contains_key(&REPOSITORY[..])
    }

    /// Whether the run made `file`, which is at `path`, itself.
    pub(crate) fn is_own(&self, path: &[u8], file: &Facts) -> bool {
        let known = self.read();
        let is_open = |held: &Object| Facts::at(held, b"").is_ok_and(|now| now.links != 0);
        known.holds(last_part(path), file)
            || (file.kind == FileType::CharacterDevice
                && known.terminals.get(&file.id).is_some_and(is_open))
    }

    pub(crate) fn is_own_path(&self, path: &[u8]) -> bool {
        let is_possible = self.read().files.contains_key(last_part(path));
        is_possible && Facts::at(CWD, path).is_ok_and(|file| self.is_own(path, &file))
    }

    pub(crate) fn adopt(&self, path: &[u8]) {
        if let Ok(file) = Facts::at(CWD, path) {
            self.write().add(last_part(path), &file);
        }
    }

    /// Whether the run made `file` or a folder above it.
    pub(crate) fn covers(&self, path: &[u8], file: &Facts) -> bool {
        let mut folders = (1..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..at]);
        // A file with no links is one that only the run's descriptors still reach.
        let is_nameless = || {
            let parent = folders.clone().next_back().unwrap_or(b"/");
            file.links == 0 && Facts::at(CWD, parent).is_ok_and(|it| takes_names(&it, parent))
        };
        self.is_own(path, file) || is_nameless() || folders.any(|folder| self.is_own_path(folder))
    }

    /// Carries out `make`, and notes what is then called `name`. Nobody judges it in between.
    pub(crate) fn note<T>(
        &self,
        folder: &Object,
        name: &[u8],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut known = self.write();
        let result = make()?;
        if let Ok(file) = Facts::at(folder, name) {
            known.add(name, &file);
        }
        Ok(result)
    }

    /// Call it once `file` has lost this name.
    pub(crate) fn forget(&self, name: &[u8], file: &Facts) {
        if !self.read().holds(name, file) {
            return;
        }
        let mut known = self.write();
        if let Some(all) = known.files.get_mut(name)
            && all.remove(&(file.id, file.born))
            && all.is_empty()
        {
            known.files.remove(name);
        }
    }

    /// Notes the pseudo-terminal whose other end has just been opened.
    pub(crate) fn note_terminal(&self, other_end: impl AsFd) -> Result<()> {
        let flags = libc::O_PATH | libc::O_CLOEXEC;
        // SAFETY: the request takes a number, and returns a new descriptor.
        let terminal = unsafe {
            owned(libc::ioctl(other_end.as_fd().as_raw_fd(), libc::TIOCGPTPEER, flags).into())
        };
        let terminal = Object::new(terminal?)?;
        self.write().terminals.insert(terminal.facts.id, terminal);
        Ok(())
    }
}
