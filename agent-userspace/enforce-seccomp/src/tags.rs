//! What a process has asked for, kept where its children inherit it.
//!
//! Forks aren't stopped, so no table of ours could follow them. The kernel copies resource limits,
//! and has long ignored `RLIMIT_LOCKS`. So its hard limit holds the number of the process's Landlock
//! domain, and its soft limit says whether the process has hidden itself. The filter keeps the run
//! from setting either.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;

use crate::errno::{Result, checked};
use crate::procfs;

/// Soft, then hard.
pub(crate) type Limit = [u64; 2];

/// The soft limit of a process that has hidden itself.
const HIDDEN: u64 = 1;

pub(crate) struct Tags {
    /// The hard limit that the run starts with. Domains count down through its upper half.
    start: u64,
    any_hidden: AtomicBool,
    changing: Mutex<()>,
}

impl Tags {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { start: limit(0)?[1], any_hidden: false.into(), changing: Mutex::default() })
    }

    /// 0 for none.
    pub(crate) fn domain(&self, pid: u32) -> Result<u64> {
        Ok(self.start.saturating_sub(limit(pid)?[1]))
    }

    /// `number` must be higher than the one it has.
    pub(crate) fn set_domain(&self, pid: u32, number: u64) -> Result<()> {
        if number >= self.start / 2 {
            return Err(Errno::TOOBIG);
        }
        let hard = self.start - number;
        self.change(pid, |[soft, _]| [soft.min(hard), hard])
    }

    /// Whether any process has ever hidden itself.
    pub(crate) fn any_hidden(&self) -> bool {
        self.any_hidden.load(SeqCst)
    }

    /// Whether the process has turned `PR_SET_DUMPABLE` off since it started its program.
    pub(crate) fn is_hidden(&self, pid: u32) -> bool {
        self.any_hidden() && limit(pid).map(|[soft, _]| soft == HIDDEN) != Ok(false)
    }

    pub(crate) fn hide(&self, pid: u32) -> Result<()> {
        self.any_hidden.store(true, SeqCst);
        self.change(pid, |[_, hard]| [HIDDEN, hard])
    }

    pub(crate) fn show(&self, pid: u32) {
        if self.is_hidden(pid) {
            let _ = self.change(pid, |[_, hard]| [hard, hard]);
        }
    }

    fn change(&self, pid: u32, change: impl FnOnce(Limit) -> Limit) -> Result<()> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        exchange(pid, Some(&change(limit(pid)?))).map(drop)
    }
}

pub(crate) fn limit(pid: u32) -> Result<Limit> {
    match exchange(pid, None) {
        // The call wants all of the process's ids to be ours. The file is anyone's to read.
        Err(Errno::PERM) => {
            let text = procfs::read(format!("/proc/{pid}/limits"))?;
            let mut lines = text.split(|&byte| byte == b'\n');
            let line = lines.find_map(|line| line.strip_prefix(b"Max file locks"));
            let words = line.ok_or(Errno::SRCH)?.split(|&byte| byte == b' ');
            let mut words = words.filter(|word| !word.is_empty());
            Ok([(); 2].map(|()| words.next().and_then(procfs::parse).unwrap_or(u64::MAX)))
        }
        result => result,
    }
}

fn exchange(pid: u32, new: Option<&Limit>) -> Result<Limit> {
    let (new, mut old) = (new.map_or(std::ptr::null(), std::ptr::from_ref), [0; 2]);
    // SAFETY: `new` is null or, like `old`, laid out as an `rlimit64`.
    checked(unsafe {
        libc::syscall(libc::SYS_prlimit64, pid, libc::RLIMIT_LOCKS, new, &raw mut old)
    })?;
    Ok(old)
}
