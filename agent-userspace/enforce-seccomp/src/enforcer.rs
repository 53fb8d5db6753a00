//! Starting the backend.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use cerco_enforce::{Enforcer, Privileged, RunState};
use rustix::thread::CapabilitySet;

use crate::confine::Confinement;
use crate::pool::{self, Pool};
use crate::run::Run;
use crate::{caller, landlock, listener, procfs};

/// Whether this host can run the backend. If not, the error says why and what to change.
pub fn check_host() -> Result<()> {
    ensure!(
        listener::is_supported(),
        "this kernel lacks seccomp user notification with killable waits; \
         use Linux 6.1 or later, built with CONFIG_SECCOMP_FILTER"
    );
    landlock::version()?;
    // A root command can change its credentials, and the workers must follow.
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::SETPCAP
        | CapabilitySet::SYS_PTRACE
        | CapabilitySet::SYS_ADMIN;
    let (missing, is_root) =
        (needed - rustix::thread::capabilities(None)?.permitted, cerco_linux::is_root());
    ensure!(
        missing.is_empty() || !is_root,
        "root lacks the capabilities {missing:?} here; run cerco on the host, or grant them"
    );
    let yama = procfs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    ensure!(
        procfs::parse(yama.trim_ascii()).unwrap_or(0) <= 1 + u8::from(is_root),
        "Yama keeps cerco from reading the command's system calls; set kernel.yama.ptrace_scope to 1"
    );
    caller::probe().context(
        "cerco can't read other processes' memory; use a kernel built with CONFIG_CROSS_MEMORY_ATTACH",
    )?;
    let ours = std::fs::read_link("/proc/self").ok();
    ensure!(
        ours.is_some_and(|pid| pid.as_os_str() == std::process::id().to_string().as_str()),
        "/proc is missing or shows another PID namespace; mount a procfs of this one there"
    );
    Ok(())
}

/// Judges files, programs and Unix sockets in this process, and leaves the network to another
/// enforcer. Once it is dropped, every guarded operation fails.
pub struct SeccompEnforcer {
    run: Arc<Run>,
    network: Box<dyn Enforcer>,
    confinement: Confinement,
    _pool: pool::Handle,
}

impl SeccompEnforcer {
    /// Starts waiting for the first process of the run in `cgroup`, which must descend from this one.
    pub fn start(
        network: Box<dyn Enforcer>,
        state: Arc<dyn RunState>,
        helper: Arc<dyn Privileged>,
        cgroup: PathBuf,
    ) -> Result<Self> {
        let run =
            Arc::new(Run::new(state, helper, cgroup).context("can't read the host's mounts")?);
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let confinement = Confinement::new(&ours, theirs, run.signals_scoped)?;
        let pool =
            Pool::start(Arc::clone(&run), ours).context("can't start the backend's threads")?;
        Ok(Self { run, network, confinement, _pool: pool })
    }
}

impl Enforcer for SeccompEnforcer {
    fn set_table(&self, table: &[u32]) -> Result<()> {
        self.network.set_table(table).map(|()| self.run.set_table(table))
    }

    fn confine(&self) -> io::Result<()> {
        self.network.confine().and_then(|()| Ok(self.confinement.apply()?))
    }

    fn admit(&self, pid: u32) -> Result<()> {
        self.network.admit(pid)
    }

    fn end_proof(&self, pid: u32) -> Result<()> {
        self.network.end_proof(pid).map(|()| self.run.proving.store(false, SeqCst))
    }

    fn adopt(&self, paths: &[PathBuf]) -> Result<()> {
        paths
            .iter()
            .for_each(|path| self.run.namer.made.adopt(path.as_os_str().as_encoded_bytes()));
        Ok(())
    }

    fn made_among(&self, mut paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        paths.retain(|path| self.run.namer.made.is_own_path(path.as_os_str().as_encoded_bytes()));
        Ok(paths)
    }

    fn has_made_repository(&self) -> Result<bool> {
        Ok(self.run.namer.made.has_repository())
    }
}
