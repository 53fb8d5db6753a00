//! Setting a run up, and taking it down.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail, ensure};
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type};
use cerco_core::kernel::{Run, flag};
use cerco_core::table::{WORDS, header};
use cerco_enforce::Backend;
use cerco_linux::Limits;
use cerco_linux::cgroup::{Cgroup, RUN_PREFIX};

use super::bindings::Bindings;
use crate::bpf::{self, Map, Mapping};
use crate::handle::Ticket;
use crate::programs::Programs;
use crate::records::RingSource;
use crate::runtime::{self, Entry, Lock, Runtime};
use crate::slot::{KernelRing, Slot, field};
use crate::watch::Watch;

/// The cgroup to guard.
pub enum Target<'a> {
    /// One that is made for a process in the cgroup `caller`.
    New { limits: Limits, caller: &'a Path },
    /// With `no_privilege`, a root or set-user-id process in it is killed.
    Existing { cgroup: Cgroup, container: bool, no_privilege: bool },
}

/// What a run is to be.
pub struct Plan<'a> {
    pub id: &'a str,
    pub uid: u32,
    pub backend: Backend,
    pub target: Target<'a>,
    /// Where the run is recorded, for whoever finds it orphaned.
    pub trace: PathBuf,
    pub audit: bool,
    pub deny_on_overflow: bool,
    /// In bytes, a power of two.
    pub ring_size: u32,
}

/// A run in the kernel. All of it outlives this process: only [`Self::release`] takes it down.
pub struct KernelRun {
    runtime: Runtime,
    entry: Entry,
    _supervised: Lock,
    pub(super) slot: Arc<Slot>,
    cgroup: Cgroup,
    ring: Map<(), ()>,
    /// Putting an inner map in place waits for every CPU, though it takes effect at once.
    placing: Mutex<Vec<JoinHandle<io::Result<()>>>>,
    pub(super) names: Mutex<Bindings>,
}

impl KernelRun {
    /// Takes a slot and a cgroup. Nothing is enforced until [`Self::arm`].
    pub fn prepare(runtime: &Runtime, plan: Plan<'_>) -> Result<Self> {
        let lock = runtime.lock()?;
        let pins = runtime.load(plan.backend, &lock)?;
        let programs = Programs::open(runtime.pins(&pins))?;
        let (cgroup, attached) = match &plan.target {
            Target::New { limits, caller } => {
                (limits.prepare_parent(caller)?.join(format!("{RUN_PREFIX}{}", plan.id)), false)
            }
            Target::Existing { cgroup, .. } => (cgroup.path().to_owned(), true),
        };
        let entries = runtime.entries();
        if let Some(other) = entries
            .iter()
            .find(|other| other.cgroup.starts_with(&cgroup) || cgroup.starts_with(&other.cgroup))
        {
            bail!(
                "{} overlaps the cgroup of run {}; a process can be in only one run",
                cgroup.display(),
                other.id
            );
        }
        let slot = Slot::free(
            programs,
            entries.iter().filter(|other| other.pins == pins).map(|other| other.slot),
        )?;
        let Plan { id, uid, target, trace, ring_size, .. } = plan;
        let (id, layout) = (id.to_owned(), runtime::layout());
        let entry =
            Entry { id, uid, trace, cgroup, attached, pins, layout, slot: slot.number, ring_size };
        let supervised = runtime.register(&entry, &lock)?;
        drop(lock);

        let wanted = |wanted: bool, flag| if wanted { flag } else { 0 };
        let mut flags = wanted(plan.audit, flag::AUDIT)
            | wanted(plan.deny_on_overflow, flag::DENY_ON_OVERFLOW)
            | wanted(log::log_enabled!(log::Level::Debug), flag::VERBOSE);
        let (cgroup, limits) = match target {
            Target::New { limits, caller } => {
                flags |= wanted(plan.backend.in_kernel() && uid == 0, flag::OWN_MOUNTS);
                flags |= wanted(!plan.backend.in_kernel(), flag::NO_HOOKS);
                (Cgroup::create(&entry.cgroup), Some((limits, caller)))
            }
            Target::Existing { cgroup, container, no_privilege } => {
                flags |=
                    wanted(container, flag::CONTAINER) | wanted(no_privilege, flag::NO_PRIVILEGE);
                (Ok(cgroup), None)
            }
        };
        let make = || -> Result<_> {
            let cgroup = cgroup?;
            match Map::create(bpf_map_type::BPF_MAP_TYPE_RINGBUF, ring_size, 0) {
                Ok(ring) => Ok((ring, cgroup)),
                Err(error) => {
                    limits.inspect(|_| drop(cgroup.remove()));
                    Err(error).context("can't make the run's ring buffer")
                }
            }
        };
        let (ring, cgroup) = make().inspect_err(|_| drop(runtime.unregister(&entry.id)))?;
        let run = Self {
            runtime: runtime.clone(),
            entry,
            _supervised: supervised,
            slot: Arc::new(slot),
            cgroup,
            ring,
            placing: Mutex::default(),
            names: Mutex::default(),
        };
        run.set_up(flags, limits).inspect_err(|_| drop(run.release()))?;
        Ok(run)
    }

    fn set_up(&self, flags: u64, limits: Option<(Limits, &Path)>) -> Result<()> {
        self.slot.reset(&self.cgroup, self.entry.ring_size)?;
        self.place(|programs| &programs.rings, &self.ring)?;
        self.set_flag(flags, true);
        limits.map_or(Ok(()), |(limits, caller)| limits.apply(&self.cgroup, caller))?;
        self.learn_devices()?;
        self.learn_host_root()?;
        self.learn_mounts(None)
    }

    /// Notes which drivers the kernel has now. Until then, the devices of a new one may be refused.
    pub fn learn_devices(&self) -> io::Result<()> {
        for (index, word) in cerco_enforce::devices::storage_majors()?.into_iter().enumerate() {
            let offset = std::mem::offset_of!(Run, storage_devices) + 8 * index;
            self.slot.word(offset).store(word, Release);
        }
        Ok(())
    }

    /// Puts `inner` in this run's place in an outer map, without waiting for the other CPUs.
    fn place(&self, outer: fn(&Programs) -> &Map<u32, u32>, inner: &impl AsFd) -> Result<()> {
        let (slot, inner) = (Arc::clone(&self.slot), inner.as_fd().try_clone_to_owned()?);
        let current = || outer(&self.slot.programs).get(&self.slot.number);
        let before = current()?;
        let placing = std::thread::spawn(move || {
            outer(&slot.programs).insert(&slot.number, &bpf::number(&inner))
        });
        while current()? == before && !placing.is_finished() {
            std::thread::yield_now();
        }
        ensure!(current()? != before, "the kernel refused the run's maps");
        self.placing.lock().unwrap_or_else(PoisonError::into_inner).push(placing);
        Ok(())
    }

    /// Puts a policy in force, in one step.
    pub fn set_table(&self, words: &[u32]) -> Result<()> {
        let version = words.get(header::VERSION).filter(|_| words.len() <= WORDS);
        let version = *version.context("that is no table")?;
        let map =
            Map::<u32, [u32; WORDS]>::create(bpf_map_type::BPF_MAP_TYPE_ARRAY, 1, BPF_F_MMAPABLE)
                .context("can't make the run's table")?;
        Mapping::new(&map, 0, size_of_val(words), true)?.write(words);
        self.place(|programs| &programs.tables, &map)?;
        field!(self.slot, version).store(version.into(), Release);
        Ok(())
    }

    /// From here on, every process in the cgroup is under the table.
    pub fn arm(&self) -> Result<()> {
        self.slot.programs.attach(&self.cgroup)?;
        self.slot.activate(&self.runtime.lock()?)
    }

    pub(super) fn set_flag(&self, flag: u64, on: bool) {
        let flags = field!(self.slot, flags);
        if on {
            flags.fetch_or(flag, Release)
        } else {
            flags.fetch_and(!flag, Release)
        };
    }

    pub(super) fn has_flag(&self, flag: u64) -> bool {
        field!(self.slot, flags).load(Acquire) & flag != 0
    }

    /// Which run it is.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// The cgroup that it guards.
    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    /// What a [`crate::RunHandle`] is made of.
    pub fn handle(&self) -> io::Result<(Ticket, [OwnedFd; 2])> {
        let ticket = Ticket {
            place: Some((self.slot.number, field!(self.slot, token).load(Acquire))),
            audit: self.has_flag(flag::AUDIT),
            deny_on_overflow: self.has_flag(flag::DENY_ON_OVERFLOW),
        };
        let program = |name| self.slot.programs.program(name).map(|program| program.0);
        Ok((ticket, [program("submit_record")?, program("update_marks")?]))
    }

    /// Its ring.
    pub fn ring(&self) -> io::Result<Arc<dyn RingSource>> {
        let ring = self.ring.as_fd().try_clone_to_owned()?;
        Ok(Arc::new(KernelRing { ring, size: self.entry.ring_size, slot: Arc::clone(&self.slot) }))
    }

    /// How many operations were denied after an internal error.
    pub fn internal_errors(&self) -> u64 {
        field!(self.slot, internal_errors).load(Relaxed)
    }

    /// Starts watching the programs that it shares with other runs.
    pub fn watch(&self) -> Result<Watch> {
        Watch::new(&self.slot.programs)
    }

    /// Adds operations that may have gone unrecorded to the run's next gap.
    pub fn count_losses(&self, count: u64) {
        self.slot.count_losses(count);
    }

    /// Counts as lost the exits that the kernel skipped. Call it when the run ends.
    pub fn count_lost_exits(&self) -> io::Result<()> {
        self.slot.count_lost_exits(|| self.cgroup.processes())
    }

    /// Lifts the rules from a cgroup that was there before, and stays.
    pub fn disarm(&self) -> Result<()> {
        self.count_lost_exits()?;
        self.slot.programs.detach(&self.cgroup);
        self.slot.deactivate(&self.runtime.lock()?)
    }

    /// Lifts the rules, and removes what was made for the run. Its own cgroup must be empty.
    pub fn release(&self) -> Result<()> {
        if self.entry.attached {
            self.slot.programs.detach(&self.cgroup);
        } else {
            self.cgroup
                .remove()
                .with_context(|| format!("can't remove {}", self.entry.cgroup.display()))?;
        }
        self.slot.deactivate(&self.runtime.lock()?)?;
        self.slot.empty()?;
        let placing =
            std::mem::take(&mut *self.placing.lock().unwrap_or_else(PoisonError::into_inner));
        placing.into_iter().for_each(|thread| drop(thread.join()));
        Ok(self.runtime.unregister(&self.entry.id)?)
    }
}
