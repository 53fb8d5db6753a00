//! Gives an object the path that rules know it by.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use cerco_core::MAX_PATH;
use cerco_core::event::{FileContext, Resource};
use cerco_core::machine::{HOLDING_SETTINGS, SHOWING_KERNEL};
use cerco_policy::HostMounts;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::DecInt;

use crate::errno::Result;
use crate::made::Made;
use crate::object::{Facts, Object};
use crate::procfs;

const DELETED: &[u8] = b" (deleted)";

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
    /// In this process's folder in /proc.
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
    fn new(path: Vec<u8>, area: Area) -> Self {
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

pub(crate) struct Namer {
    /// Our /proc/self/fd.
    descriptors: OwnedFd,
    /// Held only to see when they change.
    mountinfo: OwnedFd,
    mounts: Mutex<Option<Arc<Mounts>>>,
    pub(crate) made: Made,
}

impl Namer {
    pub(crate) fn new() -> Result<Self> {
        let open = |path, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
        let namer = Self {
            descriptors: open("/proc/self/fd", OFlags::PATH)?,
            mountinfo: open("/proc/self/mountinfo", OFlags::RDONLY)?,
            mounts: Mutex::default(),
            made: Made::default(),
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
        Ok(self.mounts()?.areas.get(&object.facts.mount).is_none_or(|&area| area == Area::Proc))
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
        let is_literal = || Facts::at(CWD, &path).is_ok_and(|found| found.id == object.facts.id);
        let deleted = path.ends_with(DELETED) && !is_literal();
        if deleted {
            path.truncate(path.len() - DELETED.len());
        }
        let mounts = self.mounts()?;
        let Some(&area) = mounts.areas.get(&object.facts.mount) else {
            // The path of a file on a mount that the host lacks says nothing about the host.
            return Ok(if deleted && path.starts_with(b"/memfd:") {
                Name::new(path.split_off(1), Area::Memory)
            } else {
                Name::new(path, Area::Unnameable)
            });
        };
        if !mounts.principal.contains(&object.facts.mount) {
            let named = mounts.host.canonical(Path::new(OsStr::from_bytes(&path)));
            path = named.into_os_string().into_vec();
        }
        let area = match area {
            _ if path.len() > MAX_PATH => Area::Unnameable,
            // Another procfs may count its pids in another namespace.
            Area::Proc if !Path::new(OsStr::from_bytes(&path)).starts_with("/proc") => {
                Area::Unnameable
            }
            Area::Proc => split_process(&path).map_or(area, |(pid, _)| Area::Process(pid)),
            _ => area,
        };
        let context = FileContext {
            same_run: area == Area::Ordinary && self.made.covers(&path, &object.facts, deleted),
            ignores_case: mounts.ignoring_case.contains(&object.facts.mount),
            harmless_config: false,
        };
        Ok(Name { context, ..Name::new(path, area) })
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
}

impl Mounts {
    fn parse(mountinfo: &[u8]) -> Self {
        let host = HostMounts::parse(mountinfo);
        let areas = host.all().map(|mount| {
            let area = match &*mount.fs_type {
                "proc" => Area::Proc,
                "cgroup" | "cgroup2" => Area::Cgroups,
                kind if HOLDING_SETTINGS.contains(&kind) => Area::Settings,
                kind if SHOWING_KERNEL.contains(&kind) => Area::Kernel,
                _ => Area::Ordinary,
            };
            (mount.id.into(), area)
        });
        let areas = areas.collect();
        let mut devices = HashSet::new();
        let first_of_each = host.anchors().iter().filter(|mount| devices.insert(mount.device));
        let principal = first_of_each.map(|mount| mount.id.into()).collect();
        let ignoring_case = host.all().filter(|mount| mount.may_ignore_case());
        let ignoring_case = ignoring_case.map(|mount| mount.id.into()).collect();
        Self { host, areas, principal, ignoring_case }
    }
}
