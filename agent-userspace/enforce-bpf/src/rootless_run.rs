//! A run with nothing in the kernel: a place in the list of runs, a ring, and a cgroup if it has limits.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cerco_linux::Limits;
use cerco_linux::cgroup::{Cgroup, RUN_PREFIX};

use crate::kernel_run::{Plan, Target};
use crate::records::MemoryRing;
use crate::runtime::{Entry, Lock, Runtime};

const NOT_DELEGATED: &str = "without root, limits need a cgroup that is delegated to you; start cerco \
     with `systemd-run --user --scope`, or leave out --memory, --cpus and --pids";

/// What the helper holds of a run on the `rootless` backend.
pub struct RootlessRun {
    runtime: Runtime,
    entry: Entry,
    _supervised: Lock,
    pub ring: Arc<MemoryRing>,
    pub cgroup: Option<Cgroup>,
}

impl RootlessRun {
    /// Lists the run, and makes its ring.
    pub fn prepare(runtime: &Runtime, plan: Plan<'_>) -> Result<Self> {
        let Plan { id, uid, target: Target::New { limits, caller }, trace, ring_size, .. } = plan
        else {
            bail!("only the kernel can judge a process that is running");
        };
        let ring = MemoryRing::create(ring_size).context("can't make the run's ring")?.into();
        let limited = |parent: PathBuf| parent.join(format!("{RUN_PREFIX}{id}"));
        let limited = limits.are_set().then(|| limits.prepare_parent(caller).map(limited));
        let limited = limited.transpose().context(NOT_DELEGATED)?;
        // Other runs compare cgroups with this, so it must be a path that holds none of theirs.
        let cgroup = limited.clone().unwrap_or_else(|| runtime.run_folder(id));
        let (id, pins) = (id.to_owned(), String::new());
        let entry =
            Entry { id, uid, trace, cgroup, attached: false, pins, layout: 0, slot: 0, ring_size };
        let supervised = runtime.register(&entry, &runtime.lock()?)?;
        let mut run =
            Self { runtime: runtime.clone(), entry, _supervised: supervised, ring, cgroup: None };
        let limit = |path: PathBuf| limits.apply(run.cgroup.insert(Cgroup::create(&path)?), caller);
        let applied = limited.map_or(Ok(()), limit).context(NOT_DELEGATED);
        applied.inspect_err(|_| drop(run.release())).map(|()| run)
    }

    /// Which run it is.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Puts the command's process under the limits, if there are any.
    pub fn admit(&self, pid: u32) -> Result<()> {
        self.cgroup.as_ref().map_or(Ok(()), |it| Limits::admit(it, pid).context(NOT_DELEGATED))
    }

    /// Removes what was made for the run. Its cgroup must be empty.
    pub fn release(&self) -> Result<()> {
        self.cgroup.as_ref().map_or(Ok(()), Cgroup::remove).context("can't remove its cgroup")?;
        Ok(self.runtime.unregister(&self.entry.id)?)
    }
}
