//! Translates between our pids and those of a namespace that the run has made.

use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};

use cerco_linux::procfs::processes;

use crate::errno::{Result, owned};
use crate::procfs;

const NS_GET_PARENT: libc::Ioctl = 0xb702;
const MAX_REMEMBERED: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PidNamespace {
    inode: u64,
    /// How far beneath ours it is.
    depth: usize,
}

impl PidNamespace {
    /// That of thread `tid`, unless it is ours.
    pub(crate) fn of(tid: u32) -> Result<Option<Self>> {
        if procfs::shares_namespace(tid, "pid")? {
            return Ok(None);
        }
        let depth = procfs::status(tid)?.nspid.map_or(0, |numbers| numbers.len() - 1);
        Ok(Some(Self { inode: rustix::fs::fstat(procfs::namespace(tid, "pid")?)?.st_ino, depth }))
    }

    /// The numbers that our thread `tid` has here, if it is seen here: its process's and its own.
    pub(crate) fn numbers_of(self, tid: u32) -> Option<(u32, u32)> {
        let status = procfs::status(tid).ok()?;
        let (of_process, of_thread) = (status.nstgid?, status.nspid?);
        let numbers = (*of_process.get(self.depth)? as u32, *of_thread.get(self.depth)? as u32);
        let mut namespace = procfs::namespace(tid, "pid").ok()?;
        for _ in self.depth + 1..of_thread.len() {
            // SAFETY: the request takes no argument, and returns a new descriptor.
            namespace =
                unsafe { owned(libc::ioctl(namespace.as_raw_fd(), NS_GET_PARENT).into()) }.ok()?;
        }
        (rustix::fs::fstat(namespace).ok()?.st_ino == self.inode).then_some(numbers)
    }
}

/// Where threads were last found. Kernels before 6.11 can't be asked, so each takes a search.
#[derive(Default)]
pub(crate) struct Pids(Mutex<HashMap<(PidNamespace, u32), u32>>);

impl Pids {
    /// Our id for the thread that `namespace` calls `number`.
    pub(crate) fn find(&self, namespace: PidNamespace, number: u32) -> Option<u32> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let number_of = |tid| namespace.numbers_of(tid).map(|(_, thread)| thread);
        let last = known.get(&(namespace, number)).copied();
        if last.and_then(number_of) == Some(number) {
            return last;
        }
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        let all: Vec<_> = processes().ok()?.collect();
        let nested = || {
            let newest_first = all.iter().rev().copied();
            newest_first.filter(|&pid| procfs::shares_namespace(pid, "pid") == Ok(false))
        };
        nested().chain(nested().flat_map(procfs::threads)).find(|&tid| {
            number_of(tid).is_some_and(|found| {
                known.insert((namespace, found), tid);
                found == number
            })
        })
    }
}
