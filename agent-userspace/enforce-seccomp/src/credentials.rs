//! Whose rights a worker acts with.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::umask;
use rustix::thread::{
    self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets, Gid, Uid, UnshareFlags,
};

use crate::errno::Result;
use crate::procfs;

/// What a root command keeps: its power over files and users, and none over the kernel. Landlock
/// and the filter hold `KILL` and `SYS_PTRACE` inside the run.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::IPC_LOCK)
    .union(CapabilitySet::LEASE)
    .union(CapabilitySet::AUDIT_WRITE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SYS_PTRACE);

/// Drops what a run may not hold; under `no_new_privs` no `exec` brings it back. Returns whether
/// the process is still able to change its credentials.
pub(crate) fn shed_capabilities() -> Result<bool> {
    let (mut uids, mut gids) = ([0; 3], [0; 3]);
    let ([real, effective, saved], [real_group, effective_group, saved_group]) =
        (&mut uids, &mut gids);
    // SAFETY: each pointer leads to an id.
    unsafe {
        libc::getresuid(real, effective, saved);
        libc::getresgid(real_group, effective_group, saved_group);
    }
    let root = uids.contains(&0);
    let kept =
        if root { thread::capabilities(None)?.permitted & KEPT } else { CapabilitySet::empty() };
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable },
    )?;
    Ok(root || !uniform(&uids) || !uniform(&gids))
}

fn uniform(ids: &[u32]) -> bool {
    ids.windows(2).all(|pair| pair[0] == pair[1])
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Credentials {
    /// Real, effective, saved and filesystem.
    pub(crate) uids: [u32; 4],
    pub(crate) gids: [u32; 4],
    groups: Vec<u32>,
    capabilities: CapabilitySet,
}

impl Credentials {
    fn of(tid: u32) -> Result<Self> {
        let status = procfs::status(tid)?;
        // Those held in a user namespace are for a stand-in to use.
        let is_here = procfs::shares_namespace(tid, "user").or_else(|_| {
            // In a container we may lack the capability to look, but anyone can read the map.
            let [ours, theirs] =
                [std::process::id(), tid].map(|id| procfs::read(format!("/proc/{id}/uid_map")));
            Ok::<_, Errno>(ours? == theirs?)
        })?;
        let kept = if is_here { KEPT } else { CapabilitySet::empty() };
        Ok(Self {
            uids: [status.ruid, status.euid, status.suid, status.fuid],
            gids: [status.rgid, status.egid, status.sgid, status.fgid],
            capabilities: CapabilitySet::from_bits_retain(status.capeff) & kept,
            groups: status.groups,
        })
    }

    /// Whether it has one user and one group.
    pub(crate) fn is_uniform(&self) -> bool {
        uniform(&self.uids) && uniform(&self.gids)
    }

    pub(crate) fn file_user(&self) -> u32 {
        self.uids[3]
    }
}

/// The credentials of the run's threads. All have those of the first, until one asks for others.
#[derive(Default)]
pub(crate) struct Identity {
    first: OnceLock<Arc<Credentials>>,
    varied: AtomicBool,
}

impl Identity {
    pub(crate) fn learn(&self, first_process: u32) -> Result<()> {
        let first = Credentials::of(first_process)?;
        if !first.is_uniform() {
            self.vary();
        }
        self.first.set(Arc::new(first)).map_err(|_| Errno::EXIST)
    }

    /// Must be called before a thread's credentials change.
    pub(crate) fn vary(&self) {
        self.varied.store(true, Ordering::SeqCst);
    }

    pub(crate) fn has_varied(&self) -> bool {
        self.varied.load(Ordering::SeqCst)
    }

    pub(crate) fn of(&self, tid: u32) -> Result<Arc<Credentials>> {
        match self.first.get() {
            Some(first) if !self.varied.load(Ordering::SeqCst) => Ok(Arc::clone(first)),
            _ => Credentials::of(tid).map(Arc::new),
        }
    }
}

/// One worker thread's credentials.
///
/// In a run of any user but root it has no capability, and the caller's ids never change. In root's
/// it follows the caller, and holds `CAP_SYS_PTRACE` too, to read the caller's memory. That matters
/// to files only in procfs, where it is put down.
pub(crate) struct Rights {
    permitted: CapabilitySet,
    current: RefCell<Option<Arc<Credentials>>>,
    /// Docker denies `unshare`, and then the workers take turns with the process's umask.
    shares_umask: bool,
    turn: RefCell<Option<(MutexGuard<'static, ()>, Mode)>>,
}

impl Rights {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: only the working folder and the umask become this thread's own.
        let shares_umask = unsafe { thread::unshare_unsafe(UnshareFlags::FS) }.is_err();
        let permitted = thread::capabilities(None)?.permitted;
        let (bits, wanted) =
            (thread::capabilities_secure_bits()?, CapabilitiesSecureBits::NO_SETUID_FIXUP);
        if !permitted.is_empty() && !bits.contains(wanted) {
            thread::set_capabilities_secure_bits(bits | wanted)?;
        }
        Ok(Self { permitted, current: RefCell::new(None), shares_umask, turn: RefCell::new(None) })
    }

    /// Makes the umask this thread's to change, until [`Self::end_call`].
    pub(crate) fn reserve_umask(&self) {
        static UMASK: Mutex<()> = Mutex::new(());
        if self.shares_umask {
            self.turn.borrow_mut().get_or_insert_with(|| {
                (
                    UMASK.lock().unwrap_or_else(PoisonError::into_inner),
                    umask(Mode::RWXG | Mode::RWXO),
                )
            });
        }
    }

    pub(crate) fn end_call(&self) {
        self.turn.take().inspect(|(_, before)| _ = umask(*before));
    }

    pub(crate) fn has(&self, capability: CapabilitySet) -> bool {
        self.permitted.contains(capability)
    }

    /// Whether it has no capability, and so never follows a caller's ids.
    pub(crate) fn is_powerless(&self) -> bool {
        self.permitted.is_empty()
    }

    pub(crate) fn assume(&self, wanted: &Arc<Credentials>) -> Result<()> {
        if self.permitted.is_empty() || self.current.borrow().as_ref() == Some(wanted) {
            return Ok(());
        }
        self.current.replace(None);
        self.hold(self.permitted)?;
        let groups: Vec<_> = wanted.groups.iter().copied().map(Gid::from_raw).collect();
        thread::set_thread_groups(&groups)?;
        // FUSE serves a thread only if all of its ids are the mount's owner's.
        let [real, effective, saved, _] = wanted.gids.map(Gid::from_raw);
        thread::set_thread_res_gid(real, effective, saved)?;
        let [real, effective, saved, _] = wanted.uids.map(Uid::from_raw);
        thread::set_thread_res_uid(real, effective, saved)?;
        // SAFETY: both take a number and change only this thread.
        unsafe {
            libc::setfsgid(wanted.gids[3]);
            libc::setfsuid(wanted.uids[3]);
        }
        self.hold(wanted.capabilities | CapabilitySet::SYS_PTRACE)?;
        self.current.replace(Some(Arc::clone(wanted)));
        Ok(())
    }

    /// Does `work` with exactly the caller's capabilities.
    pub(crate) fn plainly<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.holding(CapabilitySet::empty(), work)
    }

    /// Does `work` as usual and, if it is refused, again with the right to read and search.
    pub(crate) fn insisting<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        match work() {
            Err(Errno::ACCESS) => {
                self.holding(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE, work)
            }
            result => result,
        }
    }

    /// Does `work` with the caller's capabilities and `extra`.
    pub(crate) fn holding<T>(
        &self,
        extra: CapabilitySet,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.permitted.is_empty() {
            return work();
        }
        // If this is cut short, the next call sets everything afresh.
        let current = self.current.take().ok_or(Errno::PERM)?;
        self.hold(current.capabilities | extra)?;
        let result = work();
        self.hold(current.capabilities | CapabilitySet::SYS_PTRACE)?;
        self.current.replace(Some(current));
        result
    }

    fn hold(&self, effective: CapabilitySet) -> Result<()> {
        let (permitted, inheritable) = (self.permitted, CapabilitySet::empty());
        let effective = effective & permitted;
        thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })
    }
}
