//! One stopped system call, and the thread that waits for it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use cerco_core::event::Decision;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::credentials::{Credentials, Rights};
use crate::domains::Inner;
use crate::errno::Result;
use crate::listener::Listener;
use crate::object::{Facts, Object};
use crate::run::Run;
use crate::{loans, procfs, remote};

const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
const MAX_REMEMBERED_THREADS: usize = 4096;

pub(crate) struct Call<'a> {
    pub(crate) run: &'a Run,
    pub(crate) rights: &'a Rights,
    pub(crate) listener: &'a Listener,
    pub(crate) id: u64,
    pub(crate) tid: u32,
    pub(crate) process: u32,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) arguments: [u64; 6],
    /// One table judges the whole call, even across a reload.
    pub(crate) table: OnceCell<Arc<[u32]>>,
    pub(crate) sandbox: Sandbox,
    /// If the call can wait for a person: takes a denial for want of a permit, in place of the ring.
    pub(crate) unrecorded: Option<&'a OnceCell<Decision>>,
}

/// What has been learnt of the caller's own sandbox during this call.
#[derive(Default)]
pub(crate) struct Sandbox {
    pub(crate) root: OnceCell<Result<Option<Object>>>,
    pub(crate) domain: OnceCell<Result<Inner>>,
}

impl<'a> Call<'a> {
    /// Stands for a process that this thread traces, and takes its rights.
    pub(crate) fn held(
        run: &'a Run,
        rights: &'a Rights,
        listener: &'a Listener,
        pid: u32,
    ) -> Result<Self> {
        let (credentials, (arguments, table, sandbox)) =
            (run.identity.of(pid)?, Default::default());
        rights.assume(&credentials)?;
        let (id, tid, process) = (Listener::HELD, pid, pid);
        Ok(Self {
            run,
            rights,
            listener,
            id,
            tid,
            process,
            credentials,
            arguments,
            table,
            sandbox,
            unrecorded: None,
        })
    }
}

impl Call<'_> {
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.arguments[index]
    }

    pub(crate) fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    pub(crate) fn unsigned(&self, index: usize) -> u32 {
        self.arguments[index] as u32
    }

    /// Passes on what was learnt through the caller's pid, unless that pid may have been reused.
    pub(crate) fn confirm<T>(&self, learnt: Result<T>) -> Result<T> {
        if self.listener.is_waiting(self.id) { learnt } else { Err(Errno::SRCH) }
    }

    pub(crate) fn read_into(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        self.confirm(remote::read(self.tid, address, buffer))
    }

    pub(crate) fn read<T: Pod>(&self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    pub(crate) fn read_bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address, &mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn read_string(&self, address: u64, limit: usize) -> Result<Vec<u8>> {
        remote::read_string(|at, buffer| self.read_into(at, buffer), address, limit)
    }

    pub(crate) fn read_path(&self, address: u64) -> Result<Vec<u8>> {
        self.read_string(address, libc::PATH_MAX as usize)
    }

    pub(crate) fn write<T: Pod>(&self, address: u64, value: T) -> Result<()> {
        self.write_bytes(address, bytemuck::bytes_of(&value))
    }

    pub(crate) fn write_bytes(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.confirm(Ok(()))?;
        remote::write(self.tid, address, bytes)
    }

    /// Opens one of the caller's links in /proc, such as `cwd`, without access to its contents.
    pub(crate) fn follow_link(&self, link: std::fmt::Arguments<'_>) -> Result<OwnedFd> {
        let path = format!("/proc/{}/{link}", self.tid);
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        self.confirm(self.rights.insisting(|| rustix::fs::open(&path, flags, Mode::empty())))
    }

    /// What the caller's `fd` or `AT_FDCWD` leads to.
    pub(crate) fn anchor(&self, fd: i32) -> Result<OwnedFd> {
        if fd == libc::AT_FDCWD {
            return self.follow_link(format_args!("cwd"));
        }
        match self.follow_link(format_args!("fd/{fd}")) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            found => found,
        }
    }

    /// A descriptor of our own for the caller's open file.
    pub(crate) fn duplicate(&self, fd: i32) -> Result<OwnedFd> {
        if let Some(tree) = self.run.tree().filter(|_| loans::are_needed()) {
            let (call, file) =
                ((self.listener, self.id), Facts::at(self.anchor(fd.max(-1))?, b"")?);
            return self.run.loans.copy(call, &tree.orders, (self.tid, fd), &file);
        }
        let open = |id: u32, flags| pidfd_open(Pid::from_raw(id as i32).ok_or(Errno::SRCH)?, flags);
        // Before Linux 6.9, only the main thread's descriptors are in reach.
        let owner =
            open(self.tid, PIDFD_THREAD).or_else(|_| open(self.process, PidfdFlags::empty()))?;
        self.confirm(pidfd_getfd(owner, fd, PidfdGetfdFlags::empty()))
    }

    /// Whether nothing else can change what the caller's descriptors lead to while it waits.
    pub(crate) fn is_alone(&self) -> bool {
        // The folder has two links, and one more for each thread.
        rustix::fs::stat(format!("/proc/{}/task", self.tid)).is_ok_and(|task| task.st_nlink == 3)
            && !self.run.tables_shared.load(Ordering::SeqCst)
    }

    /// Gives this thread the caller's umask.
    pub(crate) fn adopt_umask(&self) -> Result<()> {
        let umask = self.confirm(procfs::status(self.tid))?.umask.ok_or(Errno::IO)?;
        self.rights.reserve_umask();
        rustix::process::umask(Mode::from_bits_retain(umask));
        Ok(())
    }
}

/// Finds the process that a thread belongs to.
#[derive(Default)]
pub(crate) struct Threads(HashMap<u32, u32>);

impl Threads {
    pub(crate) fn process_of(&mut self, tid: u32) -> Result<u32> {
        let guess = self.0.get(&tid).copied().unwrap_or(tid);
        if procfs::is_thread_of(guess, tid) {
            return Ok(guess);
        }
        let process = procfs::status(tid)?.tgid as u32;
        if self.0.len() >= MAX_REMEMBERED_THREADS {
            self.0.clear();
        }
        self.0.insert(tid, process);
        Ok(process)
    }
}
