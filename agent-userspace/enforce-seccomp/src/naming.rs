//! Gives an object the path that rules know it by.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use cerco_core::MAX_PATH;
use cerco_core::event::{FileContext, Resource};
use cerco_core::machine::{HOLDING_SETTINGS, SHOWING_KERNEL};
use cerco_policy::{HostMounts, Mount};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, MemfdFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::path::DecInt;

use crate::errno::Result;
use crate::inner_mounts::{Fresh, InnerMounts, join};
use crate::made::Made;
use crate::object::{Facts, Object};
use crate::pids::Pids;
use crate::procfs;

const DELETED: &[u8] = b" (deleted)";
const HUGE_PAGES: rustix::fs::FsWord = 0x9584_58f6;

/// The kind of place that an object is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Ordinary,
    Cgroups,
    /// The kernel's settings, which can be read.
    Settings,
    /// The kernel's workings, which can't.
    Kernel,
    /// In /proc, outside any process's folder.
    Proc,
    /// In a process's folder in /proc. This is our pid for it, or 0 if it has gone.
    Process(u32),
    /// A memfd.
    Memory,
    /// A pipe, a socket or the like.
    Anonymous,
    Unnameable,
}

#[derive(Clone)]
pub(crate) struct Name {
    pub(crate) path: Vec<u8>,
    pub(crate) area: Area,
    /// A casefolded folder isn't looked for until that would change a verdict.
    pub(crate) context: FileContext,
    /// Whether a file that the run puts there will be noted as its own.
    pub(crate) is_tracked: bool,
}

impl Name {
    /// `area` is that of the filesystem.
    fn new(path: Vec<u8>, area: Area) -> Self {
        let area = match area {
            _ if path.len() > MAX_PATH => Area::Unnameable,
            // Another procfs may count its pids in another namespace.
            Area::Proc if !Path::new(OsStr::from_bytes(&path)).starts_with("/proc") => {
                Area::Unnameable
            }
            Area::Proc => split_process(&path).map_or(area, |(pid, _)| Area::Process(pid)),
            _ => area,
        };
        Self { path, area, context: FileContext::default(), is_tracked: false }
    }

    pub(crate) fn resource(&self) -> Resource {
        Resource::File { path: self.path.clone(), context: self.context }
    }

    pub(crate) fn child(&self, name: &[u8]) -> Self {
        let folder = self.path.strip_suffix(b"/").unwrap_or(&self.path);
        let path = [folder, b"/", name].concat();
        let area = if path.len() > MAX_PATH { Area::Unnameable } else { self.area };
        Self { path, area, ..*self }
    }

    /// For [`Area::Process`], what follows the pid.
    pub(crate) fn within_process(&self) -> &[u8] {
        split_process(&self.path).map_or(b"", |(_, rest)| rest)
    }
}

/// Splits `/proc/PID/rest` into the pid and `/rest`.
fn split_process(path: &[u8]) -> Option<(u32, &[u8])> {
    let inside = path.strip_prefix(b"/proc/")?;
    let end = inside.iter().position(|&byte| byte == b'/').unwrap_or(inside.len());
    Some((procfs::parse(&inside[..end])?, &inside[end..]))
}

fn into_path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn undeleted(path: &Path) -> &[u8] {
    let path = path.as_os_str().as_bytes();
    path.strip_suffix(DELETED).unwrap_or(path)
}

/// The path in its filesystem of what is at `rest` beneath the top of `mount`.
fn within(mount: &Mount, rest: &Path) -> PathBuf {
    let top = mount.root.as_os_str().as_bytes();
    join(Path::new(OsStr::from_bytes(top.strip_suffix(b"//deleted").unwrap_or(top))), rest)
}

/// The name of what is at `path` in a filesystem whose top is called `top`.
fn prefixed(top: &str, path: &Path) -> Vec<u8> {
    let path = undeleted(path);
    [top.as_bytes(), if path == b"/" { b"" } else { path }].concat()
}

fn area_of(filesystem: &str) -> Area {
    match filesystem {
        "proc" => Area::Proc,
        "cgroup" | "cgroup2" => Area::Cgroups,
        kind if HOLDING_SETTINGS.contains(&kind) => Area::Settings,
        kind if SHOWING_KERNEL.contains(&kind) => Area::Kernel,
        _ => Area::Ordinary,
    }
}

pub(crate) struct Namer {
    /// Our /proc/self/fd.
    descriptors: OwnedFd,
    /// Held only to see when they change.
    mountinfo: OwnedFd,
    mounts: Mutex<Option<Arc<Mounts>>>,
    pub(crate) made: Made,
    /// The mount that memfds are on.
    memory: u64,
    pub(crate) inner: InnerMounts,
    pub(crate) pids: Pids,
}

impl Namer {
    pub(crate) fn new() -> Result<Self> {
        let open = |path, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
        let namer = Self {
            descriptors: open("/proc/self/fd", OFlags::PATH)?,
            mountinfo: open("/proc/self/mountinfo", OFlags::RDONLY)?,
            mounts: Mutex::default(),
            made: Made::default(),
            memory: Facts::at(rustix::fs::memfd_create("", MemfdFlags::CLOEXEC)?, b"")?.mount,
            inner: InnerMounts::default(),
            pids: Pids::default(),
        };
        namer.mounts()?;
        Ok(namer)
    }

    /// Opens the object for use.
    pub(crate) fn reopen(&self, object: &Object, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        rustix::fs::openat(&self.descriptors, DecInt::from_fd(object), flags, Mode::empty())
    }

    pub(crate) fn is_in_procfs(&self, object: &Object) -> Result<bool> {
        match self.mounts()?.areas.get(&object.facts.mount) {
            Some(&area) => Ok(area == Area::Proc),
            None => Ok(rustix::fs::fstatfs(object)?.f_type == rustix::fs::PROC_SUPER_MAGIC),
        }
    }

    /// What the object's filesystem is, if the run made it.
    pub(crate) fn fresh(&self, object: &Object) -> Result<Option<Fresh>> {
        let is_hosts = self.mounts()?.devices.contains(&object.facts.filesystem());
        Ok(if is_hosts { None } else { self.inner.fresh(object) })
    }

    pub(crate) fn name(&self, object: &Object) -> Result<Name> {
        let number = DecInt::new(object.fd.as_raw_fd());
        let mut path = match rustix::fs::readlinkat(&self.descriptors, number, Vec::new()) {
            Ok(path) => path.into_bytes(),
            Err(Errno::NAMETOOLONG) => return Ok(Name::new(vec![], Area::Unnameable)),
            Err(errno) => return Err(errno),
        };
        if !path.starts_with(b"/") {
            return Ok(Name::new(path, Area::Anonymous));
        }
        let mounts = self.mounts()?;
        let Some(&area) = mounts.areas.get(&object.facts.mount) else {
            return self.name_inside(object, &mounts, into_path(path));
        };
        let is_literal = || Facts::at(CWD, &path).is_ok_and(|found| found.id == object.facts.id);
        let deleted = path.ends_with(DELETED) && !is_literal();
        if deleted {
            path.truncate(path.len() - DELETED.len());
        }
        if !mounts.principal.contains(&object.facts.mount) {
            let named = mounts.host.canonical(Path::new(OsStr::from_bytes(&path)));
            path = named.into_os_string().into_vec();
        }
        Ok(self.on_host(
            object,
            (path, deleted),
            area,
            mounts.ignoring_case.contains(&object.facts.mount),
        ))
    }

    fn on_host(
        &self,
        object: &Object,
        (path, deleted): (Vec<u8>, bool),
        area: Area,
        ignores_case: bool,
    ) -> Name {
        let same_run = area == Area::Ordinary && self.made.covers(&path, &object.facts, deleted);
        let context = FileContext { same_run, ignores_case, ..FileContext::default() };
        Name { context, ..Name::new(path, area) }
    }

    /// Names an object on a mount that the host lacks. `shown` is its path in that mount's namespace.
    fn name_inside(&self, object: &Object, mounts: &Mounts, shown: PathBuf) -> Result<Name> {
        let is_huge = || rustix::fs::fstatfs(object).is_ok_and(|it| it.f_type == HUGE_PAGES);
        if let Some(label) = undeleted(&shown).strip_prefix(b"/memfd:")
            && (object.facts.mount == self.memory
                || is_huge() && self.inner.locate(object).is_none())
        {
            return Ok(Name::new([b"memfd:", label].concat(), Area::Memory));
        }
        let fresh = self.fresh(object)?;
        if let Some(Fresh::Private) = fresh {
            return Ok(self.name_private(object, &shown));
        }
        // Any path on the host that leads to this very file is a name of its own.
        let confirmed = |path: PathBuf| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let found =
                rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
            let found = found.and_then(Object::new).ok()?;
            let is_it =
                found.facts.id == object.facts.id && mounts.areas.contains_key(&found.facts.mount);
            is_it.then(|| self.name(&found).ok())?
        };
        let beneath =
            |mount: &Mount, rest: &Path| mounts.path_of(mount.device, &within(mount, rest));
        if let Some(hint) = self.inner.hint(object)
            && let Ok(rest) = shown.strip_prefix(&hint.mount.mount_point)
            && let Some(name) = beneath(&hint.mount, rest).and_then(confirmed)
        {
            return Ok(name);
        }
        if let Some((mount, rest)) = self.inner.locate(object) {
            let area = area_of(&mount.fs_type);
            if let Some(path) = beneath(&mount, &rest) {
                let unconfirmed = || {
                    self.on_host(
                        object,
                        (undeleted(&path).into(), path.as_os_str().as_bytes().ends_with(DELETED)),
                        area,
                        mount.may_ignore_case(),
                    )
                };
                return Ok(confirmed(path.clone()).unwrap_or_else(unconfirmed));
            }
            // Each namespace has its own copy of these.
            let top = match (&*mount.fs_type, fresh) {
                ("proc", Some(_)) => "/proc",
                ("sysfs", _) => "/sys",
                ("mqueue", _) => "/dev/mqueue",
                _ => return Ok(Name::new(undeleted(&shown).into(), Area::Unnameable)),
            };
            let mut name = Name::new(prefixed(top, &within(&mount, &rest)), area);
            if let (Area::Process(number), Some(Fresh::Processes(namespace))) = (name.area, fresh) {
                name.area = Area::Process(self.pids.find(namespace, number).unwrap_or(0));
            }
            return Ok(name);
        }
        // The mount has been detached, or a change of root hides it.
        let last_seen =
            self.inner.hint(object).and_then(|hint| beneath(&hint.mount, Path::new("")));
        let tops: Vec<_> = last_seen.into_iter().chain(self.inner.detached()).collect();
        let mut ends = shown.ancestors().filter_map(|start| shown.strip_prefix(start).ok());
        let name = ends.find_map(|end| tops.iter().find_map(|top| confirmed(join(top, end))));
        Ok(name.unwrap_or(Name::new(undeleted(&shown).into(), Area::Unnameable)))
    }

    /// The run picks every such name itself, so a hint will do.
    fn name_private(&self, object: &Object, shown: &Path) -> Name {
        let hinted = |must_be_recent: bool| {
            let hint = self.inner.hint(object)?;
            let rest = into_path(undeleted(shown).into());
            let rest = rest.strip_prefix(&hint.mount.mount_point).ok()?;
            let is_usable = hint.mount.device == object.facts.filesystem()
                && (!must_be_recent || self.inner.is_recent(&hint));
            is_usable.then(|| within(&hint.mount, rest))
        };
        let path = hinted(true)
            .or_else(|| self.inner.locate(object).map(|(mount, rest)| within(&mount, &rest)))
            .or_else(|| hinted(false));
        let name =
            Name::new(prefixed("private:", path.as_deref().unwrap_or(shown)), Area::Ordinary);
        Name { context: FileContext { same_run: true, ..name.context }, ..name }
    }

    /// The host's mounts, read again if they have changed.
    fn mounts(&self) -> Result<Arc<Mounts>> {
        let mut known = self.mounts.lock().unwrap_or_else(PoisonError::into_inner);
        let mut watched = [PollFd::new(&self.mountinfo, PollFlags::PRI)];
        if poll(&mut watched, Some(&Timespec::default())) != Ok(0) {
            *known = None;
        }
        if let Some(mounts) = &*known {
            return Ok(Arc::clone(mounts));
        }
        let mounts = Mounts::parse(&procfs::read("/proc/self/mountinfo")?);
        Ok(Arc::clone(known.insert(Arc::new(mounts))))
    }
}

struct Mounts {
    host: HostMounts,
    /// By mount id.
    areas: HashMap<u64, Area>,
    /// The mounts whose paths are already the host's names for their files.
    principal: HashSet<u64>,
    ignoring_case: HashSet<u64>,
    devices: HashSet<(u32, u32)>,
}

impl Mounts {
    fn parse(mountinfo: &[u8]) -> Self {
        let host = HostMounts::parse(mountinfo);
        let areas = host.all().map(|mount| (mount.id.into(), area_of(&mount.fs_type))).collect();
        let mut devices = HashSet::new();
        let first_of_each = host.anchors().iter().filter(|mount| devices.insert(mount.device));
        let principal = first_of_each.map(|mount| mount.id.into()).collect();
        let ignoring_case = host.all().filter(|mount| mount.may_ignore_case());
        let ignoring_case = ignoring_case.map(|mount| mount.id.into()).collect();
        Self { host, areas, principal, ignoring_case, devices }
    }

    /// The host's path for what is at `path` in the filesystem on `device`.
    fn path_of(&self, device: (u32, u32), path: &Path) -> Option<PathBuf> {
        let mut anchors = self.host.anchors().iter().filter(|anchor| anchor.device == device);
        anchors.find_map(|anchor| {
            Some(join(&anchor.mount_point, path.strip_prefix(&anchor.root).ok()?))
        })
    }
}
