//! Telling the kernel through which mounts files get their names.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result, ensure};
use cerco_core::kernel::AnchorRole;
use cerco_policy::{HostMounts, Mount};
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};

use super::container::{Container, open_beneath};
use super::run::KernelRun;
use crate::bpf;
use crate::slot::field;

/// A runtime binds these from its own folders, but to the container they are its own.
const RUNTIME_FILES: [&str; 3] = ["/etc/hosts", "/etc/resolv.conf", "/etc/hostname"];

fn host_root() -> Result<OwnedFd> {
    Ok(rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

impl KernelRun {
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

    /// Names the files of a mount that only the run has by where it is mounted.
    pub fn learn_overlay(&self, top: &OwnedFd) -> Result<()> {
        self.learn(top, AnchorRole::Mount)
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
        let stopped = || cerco_linux::procfs::stat(pid).is_ok_and(|stat| stat.state == 'T');
        (pid != 0 && stopped()).then(|| waiting.store(0, Release)).map(|()| pid)
    }
}
