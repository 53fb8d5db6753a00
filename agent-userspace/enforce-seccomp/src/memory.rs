//! What one system call leaves for later ones.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, RwLock};

use rustix::net::SocketType;

use crate::object::{Birth, FileId};

#[derive(Default)]
pub(crate) struct Memory {
    /// Shared while a name is made, and held alone while one is moved or bound.
    pub(crate) names: RwLock<()>,
    /// Shared while we hold a copy of a caller's writable file, which would make its exec fail.
    pub(crate) writers: RwLock<()>,
    pub(crate) loaders: Loaders,
    pub(crate) bound: Mutex<Bound>,
    /// The System V objects that the run has made, by kind and id.
    pub(crate) ipc: Mutex<HashSet<(i64, i32)>>,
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

/// What the run has bound.
#[derive(Default)]
pub(crate) struct Bound {
    /// A file is bound only once. Where it has no date, holding it keeps its number from reuse.
    pub(crate) files: HashMap<(FileId, Option<Birth>), Option<OwnedFd>>,
    /// The inode of the socket that last took each abstract name.
    pub(crate) names: HashMap<(Vec<u8>, SocketType), u64>,
    /// A name with a line end in it could forge a line of /proc/net/unix.
    pub(crate) names_unreliable: bool,
}
