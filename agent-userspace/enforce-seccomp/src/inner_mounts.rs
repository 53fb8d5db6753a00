//! What is known of the mounts in namespaces other than the host's.
//!
//! The kernel gives a file's path in its own namespace, and `mountinfo` says which part of which
//! filesystem each mount shows. The two are read at different times, so a remembered mount is only a
//! hint. [`InnerMounts::locate`] gives an answer that can be relied on.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use cerco_linux::procfs::processes;
use cerco_policy::{HostMounts, Mount};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::errno::Result;
use crate::object::Object;
use crate::pids::PidNamespace;
use crate::procfs;

const MAX_HINTS: usize = 1 << 16;
const MAX_DETACHED: usize = 256;

/// A filesystem that the run made.
#[derive(Clone, Copy)]
pub(crate) enum Fresh {
    /// One that started empty.
    Private,
    Processes(PidNamespace),
}

/// A mount as it was last seen, with its mount point given from the top of its namespace.
pub(crate) struct Hint {
    pub(crate) mount: Mount,
    changes: u64,
}

#[derive(Default)]
struct Known {
    /// The thread whose `mountinfo` is tried first.
    viewer: u32,
    hints: HashMap<u64, Arc<Hint>>,
    /// The host's names for the tops of trees that no `mountinfo` lists, newest first.
    detached: VecDeque<PathBuf>,
    /// By device. That number is reused, so the filesystem's id is kept too.
    fresh: HashMap<(u32, u32), (u64, Fresh)>,
}

#[derive(Default)]
pub(crate) struct InnerMounts {
    /// How often the run has changed its mounts. Held alone while it does.
    changes: RwLock<u64>,
    known: Mutex<Known>,
}

impl InnerMounts {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `work`, which may move a mount point, and which must name no file.
    pub(crate) fn change<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut changes = self.changes.write().unwrap_or_else(PoisonError::into_inner);
        *changes += 1;
        work()
    }

    /// Notes the mounts that thread `tid` sees, before it loses sight of some.
    pub(crate) fn learn(&self, tid: u32) {
        self.read_table(tid, *self.changes.read().unwrap_or_else(PoisonError::into_inner));
    }

    pub(crate) fn note_detached(&self, top: PathBuf) {
        let detached = &mut self.known().detached;
        detached.retain(|known| *known != top);
        detached.push_front(top);
        detached.truncate(MAX_DETACHED);
    }

    pub(crate) fn detached(&self) -> Vec<PathBuf> {
        self.known().detached.iter().cloned().collect()
    }

    pub(crate) fn note_fresh(&self, top: &Object, fresh: Fresh) -> Result<()> {
        let id = rustix::fs::fstatvfs(top)?.f_fsid;
        self.known().fresh.insert(top.facts.filesystem(), (id, fresh));
        Ok(())
    }

    pub(crate) fn fresh(&self, object: &Object) -> Option<Fresh> {
        let (id, fresh) = *self.known().fresh.get(&object.facts.filesystem())?;
        (rustix::fs::fstatvfs(object).ok()?.f_fsid == id).then_some(fresh)
    }

    pub(crate) fn hint(&self, object: &Object) -> Option<Arc<Hint>> {
        self.known().hints.get(&object.facts.mount).cloned()
    }

    /// Whether the run has changed no mount since the hint was taken.
    pub(crate) fn is_recent(&self, hint: &Hint) -> bool {
        hint.changes == *self.changes.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The object's mount, and its path beneath the top of that.
    pub(crate) fn locate(&self, object: &Object) -> Option<(Mount, PathBuf)> {
        let changes = self.changes.read().unwrap_or_else(PoisonError::into_inner);
        let through = |viewer| {
            let (root, table) = self.read_table(viewer, *changes)?;
            let mount = table.all().find(|mount| u64::from(mount.id) == object.facts.mount)?;
            // The viewer's root can change at any time, so the mount's top is found and asked.
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let limits = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
            let top = rustix::fs::openat2(root, &mount.mount_point, flags, Mode::empty(), limits);
            let top = top.and_then(Object::new).ok()?;
            let is_its_top = top.facts.mount == object.facts.mount && top.facts.is_mount_top;
            Some((mount.clone(), object.path_from(&top).filter(|_| is_its_top)?))
        };
        let last = self.known().viewer;
        through(last).or_else(|| viewers().find_map(through))
    }

    /// The viewer's root and its mounts.
    fn read_table(&self, viewer: u32, changes: u64) -> Option<(Object, HostMounts)> {
        let root = root_of(viewer)?;
        let table = HostMounts::parse(&procfs::read(format!("/proc/{viewer}/mountinfo")).ok()?);
        let above = root.path().ok()?;
        let mut known = self.known();
        known.viewer = viewer;
        if known.hints.len() >= MAX_HINTS {
            known.hints.clear();
        }
        for mount in table.all() {
            let mount_point = join(&above, mount.mount_point.strip_prefix("/").ok()?);
            let hint = Hint { mount: Mount { mount_point, ..mount.clone() }, changes };
            known.hints.insert(mount.id.into(), Arc::new(hint));
        }
        Some((root, table))
    }
}

fn root_of(tid: u32) -> Option<Object> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::open(format!("/proc/{tid}/root"), flags, Mode::empty()).and_then(Object::new).ok()
}

/// A process for each root in another mount namespace, newest first.
fn viewers() -> impl Iterator<Item = u32> {
    let all: Vec<_> = processes().into_iter().flatten().collect();
    let mut seen = HashSet::new();
    all.into_iter().rev().filter(move |&pid| {
        procfs::shares_namespace(pid, "mnt") == Ok(false)
            && root_of(pid).is_some_and(|root| seen.insert((root.facts.mount, root.facts.id)))
    })
}

/// [`Path::join`] that adds no final slash.
pub(crate) fn join(folder: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { folder.into() } else { folder.join(rest) }
}
