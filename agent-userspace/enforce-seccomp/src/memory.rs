//! What one system call leaves for later ones.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use rustix::net::SocketType;

use crate::domains::Inner;
use crate::object::{Birth, FileId, Object};

#[derive(Default)]
pub(crate) struct Memory {
    /// Shared while a name is made, and held alone while one is moved or bound.
    pub(crate) names: RwLock<()>,
    pub(crate) loaders: Loaders,
    pub(crate) bound: Mutex<Bound>,
    /// The System V objects that the run has made, by kind and id.
    pub(crate) ipc: Mutex<HashSet<(i64, i32)>>,
    /// The terminal that each session of the run has taken, by its leader.
    pub(crate) terminals: Mutex<HashMap<u32, Object>>,
    interrupted: Mutex<HashSet<u32>>,
}

impl Memory {
    /// Traced threads whose blocked call a worker has ended, for a signal that they have yet to get.
    pub(crate) fn interrupted(&self) -> MutexGuard<'_, HashSet<u32>> {
        self.interrupted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Processes that are starting a dynamic loader as a program, and have yet to open what it loads.
#[derive(Default)]
pub(crate) struct Loaders {
    pub(crate) any: AtomicBool,
    by_process: Mutex<HashMap<u32, Loading>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Loading {
    pub(crate) loader: FileId,
    /// The program that was judged along with it.
    pub(crate) program: Option<FileId>,
}

impl Loaders {
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut HashMap<u32, Loading>) -> T) -> T {
        let mut by_process = self.by_process.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut by_process);
        self.any.store(!by_process.is_empty(), Ordering::SeqCst);
        result
    }
}

/// What the run has bound, each with the Landlock domain in which that was done.
#[derive(Default)]
pub(crate) struct Bound {
    /// A file is bound only once. Where it has no date, holding it keeps its number from reuse.
    pub(crate) files: HashMap<(FileId, Option<Birth>), (Option<OwnedFd>, Inner)>,
    /// The inode of the socket that last took each abstract name in each network namespace.
    pub(crate) names: HashMap<(u64, Vec<u8>, SocketType), (u64, Inner)>,
    /// A name with a line end in it could forge a line of /proc/net/unix.
    pub(crate) names_unreliable: bool,
}
