//! Getting hold of sockets that the run has open. Keeping copies would keep them from closing.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::procfs;
use crate::tracing::tree::Tree;

/// Gives `take` a copy of each socket that has one of these inode numbers, as far as any process of
/// the run or any worker has it open.
pub(super) fn find(tree: &Tree, mut inodes: HashSet<u64>, mut take: impl FnMut(OwnedFd)) {
    for pid in [std::process::id()].into_iter().chain(tree.processes()) {
        for link in std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
            if inodes.is_empty() {
                return;
            }
            let copy = || {
                let target = std::fs::read_link(link.path()).ok()?;
                let inode =
                    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
                inodes.contains(&inode).then_some(())?;
                let owner = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
                let number = procfs::parse(link.file_name().as_encoded_bytes())?;
                Some((inode, pidfd_getfd(owner, number, PidfdGetfdFlags::empty()).ok()?))
            };
            if let Some((inode, copy)) = copy() {
                inodes.remove(&inode);
                take(copy);
            }
        }
    }
}
