//! The `portable` backend: seccomp user notification over a Landlock floor.
//!
//! A filter stops each system call that names a file, a program or a socket. A worker thread takes
//! the caller's credentials, finds the object, judges it, and acts on that very object. Nothing is
//! judged in the caller's memory and then left for the kernel to read again, except an `execve`,
//! which is confirmed afterwards. See docs/portable.md.

mod caller;
mod calls;
mod confine;
mod credentials;
mod filter;
mod floor;
mod hold;
mod judge;
mod listener;
mod naming;
mod object;
mod pool;
mod procfs;
mod resolve;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, ensure};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use self::confine::Confinement;
use self::pool::Pool;
use crate::session::Session;

/// The error is what the caller's system call returns.
type Result<T, E = Errno> = std::result::Result<T, E>;

/// Whether this host can run the backend. If not, the error says why and what to change.
pub fn check() -> anyhow::Result<()> {
    ensure!(
        listener::is_supported(),
        "this kernel lacks seccomp user notification with killable waits; \
         use Linux 6.1 or later, built with CONFIG_SECCOMP_FILTER"
    );
    floor::version()?;
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::SETPCAP
        | CapabilitySet::SYS_PTRACE
        | CapabilitySet::SYS_ADMIN;
    let missing = needed - rustix::thread::capabilities(None)?.permitted;
    // Anyone else becomes root before a run.
    ensure!(
        missing.is_empty() || !rustix::process::geteuid().is_root(),
        "root lacks the capabilities {missing:?} here; run cerco on the host, or grant them"
    );
    caller::probe().context(
        "cerco can't read other processes' memory; use a kernel built with \
         CONFIG_CROSS_MEMORY_ATTACH, and a kernel.yama.ptrace_scope below 3",
    )?;
    let ours = std::fs::read_link("/proc/self").ok();
    ensure!(
        ours.is_some_and(|pid| pid.as_os_str() == std::process::id().to_string().as_str()),
        "/proc is missing or shows another PID namespace; mount a procfs of this one there"
    );
    Ok(())
}

/// The supervisor's half of the backend. Once it is dropped, every guarded operation fails.
pub struct Portable {
    confinement: Arc<Confinement>,
    _pool: pool::Handle,
}

impl Portable {
    /// Prepares the confinement, and starts waiting for the one process that will take it on.
    pub fn start(session: Arc<dyn Session>) -> anyhow::Result<Self> {
        check()?;
        let run = Run {
            session,
            namer: naming::Namer::new().context("can't read the host's mounts")?,
            signals_scoped: floor::scopes_signals(),
            identity: credentials::Identity::default(),
            tables_shared: AtomicBool::new(false),
            debugged: AtomicBool::new(false),
            memory: calls::Memory::default(),
        };
        let (ours, theirs) = confine::channel()?;
        let signals_scoped = run.signals_scoped;
        let confinement = Confinement::new(&ours, theirs, signals_scoped)?;
        let pool = Pool::start(run, ours).context("can't start the backend's threads")?;
        Ok(Self { confinement: Arc::new(confinement), _pool: pool })
    }

    /// A function that confines the process that calls it, and everything that it starts.
    ///
    /// It is async-signal-safe. Call it once, between `fork` and `exec`, with the final user and
    /// `no_new_privs` set.
    pub fn confinement(&self) -> impl Fn() -> io::Result<()> + Send + Sync + 'static {
        let confinement = Arc::clone(&self.confinement);
        move || confinement.apply().map_err(io::Error::from)
    }
}

/// What the workers share.
struct Run {
    session: Arc<dyn Session>,
    namer: naming::Namer,
    /// Whether Landlock keeps signals inside the run.
    signals_scoped: bool,
    identity: credentials::Identity,
    /// Whether two processes have ever shared a descriptor table.
    tables_shared: AtomicBool,
    /// Whether a process that is traced, and so can't be held, has ever started a program.
    debugged: AtomicBool,
    memory: calls::Memory,
}

/// Turns a C function's -1 into its error.
fn checked(result: impl Into<i64>) -> Result<i64> {
    match result.into() {
        -1 => Err(errno(io::Error::last_os_error())),
        value => Ok(value),
    }
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Takes charge of the descriptor that a system call has just returned.
///
/// # Safety
///
/// `result` is -1, or a descriptor that nothing else owns.
unsafe fn owned(result: i64) -> Result<OwnedFd> {
    // SAFETY: the caller vouches for it.
    checked(result).map(|fd| unsafe { std::os::fd::FromRawFd::from_raw_fd(fd as i32) })
}
