//! What the workers share.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use cerco_core::{Builtin, machine};
use cerco_enforce::devices::{Majors, storage_majors};
use cerco_enforce::{Asker, Members, Privileged, RunState};
use cerco_linux::cgroup;

use crate::credentials::Identity;
use crate::domains::Domains;
use crate::errno::Result;
use crate::folder_moves::BeforeMove;
use crate::git_calls::GitCalls;
use crate::internet::judge::Internet;
use crate::landlock;
use crate::loans::Loans;
use crate::memory::Memory;
use crate::naming::Namer;
use crate::object::Facts;
use crate::tags::Tags;
use crate::tracing::tree::Tree;

/// How long a driver that has just been loaded can stay out of reach.
const DEVICES_KEPT: Duration = Duration::from_secs(1);

/// What follows the run's processes, and judges its Internet sockets.
pub(crate) enum Means {
    Root { helper: Arc<dyn Privileged>, cgroup: PathBuf },
    Own { tree: Arc<Tree>, internet: Arc<Internet> },
}

pub(crate) struct Run {
    pub(crate) state: Arc<dyn RunState>,
    pub(crate) means: Means,
    table: RwLock<Arc<[u32]>>,
    asker: RwLock<Option<Arc<Asker>>>,
    storage_devices: Mutex<Option<(Instant, Majors)>>,
    /// True until the start-up proof ends: every operation is denied, and none is recorded.
    pub(crate) proving: AtomicBool,
    pub(crate) namer: Namer,
    /// Whether Landlock keeps signals inside the run.
    pub(crate) signals_scoped: bool,
    pub(crate) identity: Identity,
    /// Whether two processes have ever shared a descriptor table.
    pub(crate) tables_shared: AtomicBool,
    /// Whether a process that is traced, and so can't be held, has ever started a program.
    pub(crate) debugged: AtomicBool,
    /// Whether any process has ever changed its root or its namespaces.
    pub(crate) nested: AtomicBool,
    /// Our own root.
    pub(crate) root: Facts,
    pub(crate) tags: Tags,
    pub(crate) domains: Domains,
    pub(crate) memory: Memory,
    pub(crate) loans: Loans,
    pub(crate) before_move: OnceLock<BeforeMove>,
    pub(crate) git: GitCalls,
}

impl Run {
    pub(crate) fn new(state: Arc<dyn RunState>, means: Means) -> Result<Self> {
        Ok(Self {
            state,
            means,
            table: RwLock::new(Arc::new([])),
            asker: RwLock::default(),
            storage_devices: Mutex::default(),
            proving: AtomicBool::new(true),
            namer: Namer::new()?,
            signals_scoped: landlock::scopes_signals(),
            identity: Identity::default(),
            tables_shared: AtomicBool::new(false),
            debugged: AtomicBool::new(false),
            nested: AtomicBool::new(false),
            root: Facts::at(rustix::fs::CWD, b"/")?,
            tags: Tags::new()?,
            domains: Domains::default(),
            memory: Memory::default(),
            loans: Loans::default(),
            before_move: OnceLock::new(),
            git: GitCalls::default(),
        })
    }

    pub(crate) fn helper(&self) -> Option<&dyn Privileged> {
        if let Means::Root { helper, .. } = &self.means { Some(&**helper) } else { None }
    }

    pub(crate) fn tree(&self) -> Option<&Arc<Tree>> {
        if let Means::Own { tree, .. } = &self.means { Some(tree) } else { None }
    }

    pub(crate) fn internet(&self) -> Option<&Internet> {
        if let Means::Own { internet, .. } = &self.means { Some(internet) } else { None }
    }

    pub(crate) fn table(&self) -> Arc<[u32]> {
        Arc::clone(&self.table.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn set_table(&self, table: &[u32]) {
        let table = Arc::from(table);
        // First, since what it permits may be read once it has cut what it forbids.
        self.internet().inspect(|internet| internet.set_table(Arc::clone(&table)));
        *self.table.write().unwrap_or_else(PoisonError::into_inner) = table;
    }

    /// There is one while a person is present.
    pub(crate) fn asker(&self) -> Option<Arc<Asker>> {
        self.asker.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_asker(&self, asker: Option<Asker>) {
        *self.asker.write().unwrap_or_else(PoisonError::into_inner) = asker.map(Arc::new);
    }

    /// Whether the process or thread `pid` belongs to this run.
    pub(crate) fn contains(&self, pid: u32) -> bool {
        match &self.means {
            Means::Root { cgroup, .. } => cgroup::holds(cgroup, pid),
            Means::Own { tree, .. } => tree.contains(pid),
        }
    }

    pub(crate) fn in_another_run(&self, pid: u32) -> bool {
        cgroup::process_is_in_a_run(pid) && !self.contains(pid)
    }

    /// Why the character device with this major and minor number can't be opened, if it can't.
    pub(crate) fn device_refusal(&self, (major, minor): (u32, u32)) -> Option<Builtin> {
        let mut known = self.storage_devices.lock().unwrap_or_else(PoisonError::into_inner);
        if known.is_none_or(|(since, _)| since.elapsed() > DEVICES_KEPT) {
            *known = storage_majors().ok().map(|majors| (Instant::now(), majors));
        }
        let Some((_, storage)) = *known else { return Some(Builtin::InternalError) };
        machine::device_refusal(major, minor, |index| storage[index])
    }
}
