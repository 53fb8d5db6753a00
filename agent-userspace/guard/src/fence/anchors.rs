//! Telling the kernel through which mounts files get their names.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result, ensure};
use cerco_core::kernel::AnchorRole;
use cerco_policy::{HostMounts, Mount};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};

use super::{Fence, field};
use crate::bpf;

/// A runtime binds these from its own folders, but to the container they are its own.
const RUNTIME_FILES: [&str; 3] = ["/etc/hosts", "/etc/resolv.conf", "/etc/hostname"];

/// A container, as seen through one of its processes.
pub struct Container {
    pub pid: u32,
    root: OwnedFd,
}

impl Container {
    /// `None` if the process has the same root as we do.
    pub fn of_process(pid: u32) -> Result<Option<Self>> {
        let open =
            |path: &str| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let root = open(&format!("/proc/{pid}/root"))
            .with_context(|| format!("can't open the root of process {pid}"))?;
        let (theirs, ours) = (rustix::fs::fstat(&root)?, rustix::fs::fstat(open("/")?)?);
        Ok(((theirs.st_dev, theirs.st_ino) != (ours.st_dev, ours.st_ino))
            .then_some(Self { pid, root }))
    }

    pub fn mount_table(&self) -> PathBuf {
        format!("/proc/{}/mountinfo", self.pid).into()
    }

    /// A small text file of the container's, found as it would find it. Empty if there is none.
    pub fn read(&self, path: &str) -> String {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = open_beneath(&self.root, Path::new(path), flags).map(std::fs::File::from);
        let file = file.ok().filter(|file| file.metadata().is_ok_and(|status| status.is_file()));
        file.and_then(|file| std::io::read_to_string(std::io::Read::take(file, 1 << 20)).ok())
            .unwrap_or_default()
    }
}

fn open_beneath(root: &OwnedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(
        root,
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
    )
}

fn host_root() -> Result<OwnedFd> {
    Ok(rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

impl Fence {
    fn learn(&self, top: &OwnedFd, role: AnchorRole) -> Result<()> {
        let arguments = [self.slot.number.into(), bpf::number(top).into(), role as u64];
        ensure!(
            self.slot.programs.learn_anchor.succeeds(arguments)?,
            "the kernel has no room for this host's mounts"
        );
        Ok(())
    }

    /// A mount that another one hides can't be opened. Nor can its files, through it.
    fn learn_mount(&self, root: &OwnedFd, mount: &Mount) -> Result<()> {
        let Ok(top) = open_beneath(root, &mount.mount_point, OFlags::PATH | OFlags::NOFOLLOW)
        else {
            return Ok(());
        };
        let status = rustix::fs::statx(
            &top,
            "",
            AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC,
            StatxFlags::MNT_ID,
        );
        // A FUSE mount may refuse even root its status.
        let visible = status.map_or(true, |status| status.stx_mnt_id == u64::from(mount.id));
        if visible && mount.mount_point != Path::new("/") {
            self.learn(&top, AnchorRole::Mount)
        } else {
            Ok(())
        }
    }

    pub(super) fn learn_host_root(&self) -> Result<()> {
        self.learn(&host_root()?, AnchorRole::HostRoot)
    }

    /// From now on, the container's own files are named as it sees them.
    pub fn enter(&self, container: &Container) -> Result<()> {
        self.learn(&container.root, AnchorRole::ContainerRoot)?;
        self.learn_mounts(Some(container))
    }

    /// Call it again whenever the host's mounts change. The kernel ignores anchors that are gone.
    pub fn learn_mounts(&self, container: Option<&Container>) -> Result<()> {
        let (host, root) =
            (HostMounts::read().context("can't read /proc/self/mountinfo")?, host_root()?);
        host.anchors().iter().try_for_each(|mount| self.learn_mount(&root, mount))?;
        // A mount may have moved, with folders that the hooks remember.
        field!(self.slot, secret).fetch_add(1, Release);
        let Some(container) = container else { return Ok(()) };
        let is_own = |mount: &&Mount| {
            let from_host = host
                .anchors()
                .iter()
                .any(|known| known.device == mount.device && mount.root.starts_with(&known.root));
            !from_host || RUNTIME_FILES.iter().any(|file| mount.mount_point == Path::new(file))
        };
        let inside = HostMounts::parse(&std::fs::read(container.mount_table()).unwrap_or_default());
        inside.all().filter(is_own).try_for_each(|mount| self.learn_mount(&container.root, mount))
    }

    /// A container's first process, which the kernel has stopped before its first instruction.
    pub fn take_waiting_process(&self) -> Option<u32> {
        let waiting = field!(self.slot, waiting);
        let pid = waiting.load(Acquire) as u32;
        let stopped = || {
            std::fs::read_to_string(format!("/proc/{pid}/status"))
                .is_ok_and(|status| status.contains("\nState:\tT"))
        };
        (pid != 0 && stopped()).then(|| waiting.store(0, Release)).map(|()| pid)
    }
}
