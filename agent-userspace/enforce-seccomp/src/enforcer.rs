//! Starting the backend.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use cerco_enforce::{Asker, Backend, Enforcer, Members, Privileged, Records, RunState};
use rustix::thread::CapabilitySet;

use crate::confine::Confinement;
use crate::folder_moves::BeforeMove;
use crate::internet::judge::Internet;
use crate::pool::{self, Pool};
use crate::run::{Means, Run};
use crate::tracing::tree::Tree;
use crate::{landlock, listener, loans, procfs};

/// Whether this host can run the backend. If not, the error says why and what to change.
pub fn check_host(backend: Backend) -> Result<()> {
    ensure!(
        listener::is_supported(),
        "this kernel lacks seccomp user notification with killable waits; \
         use Linux 5.19 or later (on Ubuntu 22.04, linux-generic-hwe-22.04), built with CONFIG_SECCOMP_FILTER"
    );
    landlock::version()?;
    // A root command can change its credentials, and the workers must follow.
    let mut needed = CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::SETPCAP;
    let (held, is_root) = (rustix::thread::capabilities(None)?.permitted, cerco_linux::is_root());
    if backend == Backend::Portable {
        needed |= CapabilitySet::SYS_PTRACE | CapabilitySet::SYS_ADMIN;
    }
    let missing = needed - held;
    ensure!(
        missing.is_empty() || !is_root || (held.is_empty() && backend == Backend::Rootless),
        "root lacks the capabilities {missing:?} here; run cerco on the host, or grant them"
    );
    let yama = procfs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    ensure!(
        procfs::parse(yama.trim_ascii()).unwrap_or(0)
            <= 1 + u8::from(is_root && held.contains(CapabilitySet::SYS_PTRACE)),
        "Yama keeps cerco from reading the command's system calls; set kernel.yama.ptrace_scope to 1"
    );
    ensure!(
        backend != Backend::Rootless || std::fs::exists("/proc/thread-self/children")?,
        "/proc doesn't list a process's children; use a kernel built with CONFIG_PROC_CHILDREN"
    );
    ensure!(
        !loans::are_needed() || (backend == Backend::Rootless && loans::are_possible()),
        "a seccomp filter denies pidfd_getfd here; start the container with --cap-add SYS_PTRACE"
    );
    let ours = std::fs::read_link("/proc/self").ok();
    ensure!(
        ours.is_some_and(|pid| pid.as_os_str() == std::process::id().to_string().as_str()),
        "/proc is missing or shows another PID namespace; mount a procfs of this one there"
    );
    Ok(())
}

/// Judges a run's calls in this process. Once it is dropped, every guarded operation fails.
pub struct SeccompEnforcer {
    run: Arc<Run>,
    /// What judges the network, if this doesn't.
    network: Option<Box<dyn Enforcer>>,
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
        Self::with(Some(network), state, Means::Root { helper, cgroup })
    }

    /// The same with no root. It follows the run's processes itself, and judges its network.
    pub fn rootless(
        records: Arc<dyn Records>,
        audit: bool,
        denies_on_overflow: bool,
    ) -> Result<(Self, Arc<dyn Members>, Arc<Internet>)> {
        let tree = Arc::new(Tree::new(Arc::clone(&records)));
        let internet = Arc::new(Internet::new(tree.clone(), records, audit, denies_on_overflow)?);
        internet.watch_sink()?;
        let members = Arc::new(Followed(tree.clone(), internet.clone()));
        let means = Means::Own { tree, internet: internet.clone() };
        Ok((Self::with(None, internet.clone(), means)?, members, internet))
    }

    fn with(
        network: Option<Box<dyn Enforcer>>,
        state: Arc<dyn RunState>,
        means: Means,
    ) -> Result<Self> {
        let run = Arc::new(Run::new(state, means).context("can't read the host's mounts")?);
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let confinement = Confinement::new(&ours, theirs, &run)?;
        let pool =
            Pool::start(Arc::clone(&run), ours).context("can't start the backend's threads")?;
        Ok(Self { run, network, confinement, _pool: pool })
    }

    /// Has `before_move` called for each folder that the run may rename.
    pub fn telling(self, before_move: Option<BeforeMove>) -> Self {
        before_move.into_iter().for_each(|it| _ = self.run.before_move.set(it));
        self
    }

    fn in_network(&self, step: impl FnOnce(&dyn Enforcer) -> Result<()>) -> Result<()> {
        self.network.as_deref().map_or(Ok(()), step)
    }
}

impl Enforcer for SeccompEnforcer {
    fn set_table(&self, table: &[u32]) -> Result<()> {
        self.in_network(|it| it.set_table(table)).map(|()| self.run.set_table(table))
    }

    fn confine(&self) -> io::Result<()> {
        self.network.iter().try_for_each(|network| network.confine())?;
        Ok(self.confinement.apply()?)
    }

    fn admit(&self, pid: u32) -> Result<()> {
        self.in_network(|it| it.admit(pid))
    }

    fn end_proof(&self, pid: u32) -> Result<()> {
        self.in_network(|it| it.end_proof(pid)).map(|()| self.run.proving.store(false, SeqCst))
    }

    fn ask_through(&self, asker: Option<Asker>) {
        self.run.set_asker(asker);
    }

    fn help_git(&self, guard: Arc<cerco_git::Guard>) {
        self.run.git.guard.get_or_init(|| guard);
    }

    fn divert(&self, diversions: Vec<cerco_enforce::Diversion>) {
        self.run.git.diversions.get_or_init(|| diversions);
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

/// The processes of a run with no root.
struct Followed(Arc<Tree>, Arc<Internet>);

impl Members for Followed {
    fn contains(&self, pid: u32) -> bool {
        self.0.contains(pid)
    }

    fn freeze(&self, frozen: bool) -> Result<()> {
        self.0.freeze(frozen)
    }

    /// What they sent last is recorded by the time that this returns.
    fn kill(&self) -> Result<bool> {
        self.0.kill().inspect(|_| self.1.empty_sink())
    }
}
