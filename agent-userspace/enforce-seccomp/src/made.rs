//! What the run has made in shared folders, its pseudo-terminals, and its repositories.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use cerco_core::context::{REPOSITORY, is_shared};
use cerco_core::last_part;
use rustix::fs::{CWD, FileType};

use crate::errno::{Result, owned};
use crate::object::{Birth, Facts, FileId, Object};

/// An inode's number can be used again, but its time of birth tells the two files apart.
type Identity = (FileId, Option<Birth>);

const MOST_REMOVED: usize = 2048;

#[derive(Default)]
pub(crate) struct Made(RwLock<Known>);

#[derive(Default)]
struct Known {
    /// By the last part of their paths.
    files: HashMap<Vec<u8>, HashSet<Identity>>,
    /// The last to lose their names. Descriptors may still reach them.
    removed: VecDeque<Identity>,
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
    pub(crate) fn covers(&self, path: &[u8], file: &Facts, is_deleted: bool) -> bool {
        let mut folders = (1..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..at]);
        self.is_own(path, file)
            || (is_deleted && self.read().removed.contains(&(file.id, file.born)))
            || folders.any(|folder| self.is_own_path(folder))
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
        self.note_unnamed(file);
        let mut known = self.write();
        if let Some(all) = known.files.get_mut(name)
            && all.remove(&(file.id, file.born))
            && all.is_empty()
        {
            known.files.remove(name);
        }
    }

    pub(crate) fn note_unnamed(&self, file: &Facts) {
        let removed = &mut self.write().removed;
        removed.truncate(MOST_REMOVED - 1);
        removed.push_front((file.id, file.born));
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
