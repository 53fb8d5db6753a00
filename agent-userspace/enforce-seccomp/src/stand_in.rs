//! A short-lived process that takes a caller's place in its namespaces.
//!
//! A thread can't join a user namespace, and some calls mean something else inside one. The
//! stand-in shares our memory and descriptors, and the thread that starts it waits, as for `vfork`.
//! It gets no capability that the caller lacks, so the kernel still decides what the caller may do.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::errno::{Result, checked};
use crate::procfs;

const STACK: usize = 96 << 10;

pub(crate) struct StandIn<'a> {
    /// In the order in which they are joined.
    namespaces: Vec<OwnedFd>,
    /// Only a child can be in a pid namespace that was joined.
    joins_pids: bool,
    root: Option<BorrowedFd<'a>>,
    pub(crate) capabilities: CapabilitySet,
}

impl<'a> StandIn<'a> {
    /// For thread `tid`: in its user namespace, in those of the `other` kinds, and beneath `root`.
    pub(crate) fn new(tid: u32, other: &[&str], root: Option<BorrowedFd<'a>>) -> Result<Self> {
        let capabilities = CapabilitySet::from_bits_retain(procfs::status(tid)?.capeff);
        let mut stand_in = Self { namespaces: Vec::new(), joins_pids: false, root, capabilities };
        for &kind in ["user"].iter().chain(other) {
            if !procfs::shares_namespace(tid, kind)? {
                stand_in.namespaces.push(procfs::namespace(tid, kind)?);
                stand_in.joins_pids |= kind == "pid";
            }
        }
        Ok(stand_in)
    }

    /// `work` should make system calls and little else: a lock that it held could stay held.
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        in_child(|| {
            hold(CapabilitySet::all())?;
            for namespace in &self.namespaces {
                thread::move_into_link_name_space(namespace.as_fd(), None)?;
            }
            if let Some(root) = self.root {
                process::fchdir(root)?;
                process::chroot(c".")?;
            }
            hold(self.capabilities)?;
            // It must not keep our descriptors open if we die.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if self.joins_pids { in_child(work) } else { work() }
        })
    }
}

fn hold(wanted: CapabilitySet) -> Result<()> {
    let sets = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: wanted & sets.permitted, ..sets })
}

fn in_child<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    extern "C" fn start(job: *mut c_void) -> c_int {
        // SAFETY: it points to the job below, whose owner waits.
        let job = unsafe { &mut *job.cast::<&mut dyn FnMut()>() };
        catch_unwind(AssertUnwindSafe(job)).is_err().into()
    }
    let (mut work, mut result) = (Some(work), None);
    let mut job: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK / size_of::<u128>());
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    // SAFETY: the child has a stack of its own, and this thread sleeps until it has ended, so the
    // child alone uses what the job borrows, and this thread's local storage.
    let child = checked(unsafe {
        libc::clone(start, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut job).cast())
    })?;
    // SAFETY: the call writes one `int`.
    retry_on_intr(|| checked(unsafe { libc::waitpid(child as i32, &mut 0, libc::__WALL) }))?;
    result.unwrap_or(Err(Errno::IO))
}
