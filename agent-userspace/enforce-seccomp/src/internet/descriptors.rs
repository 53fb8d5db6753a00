//! Getting hold of sockets that the run has open. Keeping copies would keep them from closing.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::sockets::Sockets;
use crate::procfs;
use crate::tracing::tree::Tree;

/// The sockets that `pid` has open: their inode numbers and their descriptors.
fn open_in(pid: u32) -> impl Iterator<Item = (u64, i32)> {
    let links = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.filter_map(|link| {
        let target = std::fs::read_link(link.path()).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
        Some((inode, procfs::parse(link.file_name().as_encoded_bytes())?))
    })
}

/// A copy of each socket that has one of these inode numbers, as far as one was kept, or any process
/// of the run or any worker has it open.
pub(super) fn find(tree: &Tree, sockets: &Sockets, mut inodes: HashSet<u64>) -> Vec<OwnedFd> {
    let kept = sockets.known.iter().filter_map(|((inode, _), known)| {
        known.copy.as_ref().filter(|_| inodes.remove(inode))?.try_clone().ok()
    });
    let mut found = Vec::from_iter(kept);
    for pid in [std::process::id()].into_iter().chain(tree.processes()) {
        if inodes.is_empty() {
            break;
        }
        found.extend(open_in(pid).filter_map(|(inode, number)| {
            let owner = Pid::from_raw(pid as i32).filter(|_| inodes.contains(&inode))?;
            let owner = pidfd_open(owner, PidfdFlags::empty()).ok()?;
            let copy = pidfd_getfd(owner, number, PidfdGetfdFlags::empty()).ok()?;
            inodes.remove(&inode).then_some(copy)
        }));
    }
    found
}

/// Lets go of the copies that were kept of sockets which the run has closed.
pub(super) fn release_closed(tree: &Tree, sockets: &mut Sockets) {
    if sockets.known.values().any(|known| known.copy.is_some()) {
        let open: HashSet<_> =
            tree.processes().into_iter().flat_map(open_in).map(|it| it.0).collect();
        let closed = sockets.known.iter_mut().filter(|((inode, _), _)| !open.contains(inode));
        closed.for_each(|(_, known)| known.copy = None);
    }
}
