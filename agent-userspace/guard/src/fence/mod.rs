//! One run's place in the kernel: its cgroup, its slot in the shared maps, its table and its ring.
//!
//! All of it outlives this process. Only [`Fence::release`] takes it down.

mod anchors;
mod names;
mod processes;
mod slot;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail, ensure};
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type};
use cerco_core::event::{Decision, ProcessId};
use cerco_core::kernel::{Run, flag};
use cerco_core::table::{WORDS, header};
use cerco_core::{Builtin, machine};

use crate::bpf::{self, Map, Mapping};
use crate::cgroup::Cgroup;
use crate::programs::Programs;
use crate::records::{self, Ring};
use crate::runtime::{self, Entry, Lock, Runtime};
use crate::session::{ExecStage, Session};
use crate::{Backend, Limits};
pub use anchors::Container;
pub use names::Steered;
pub(crate) use slot::{Slot, field};

const RING_SIZE: u32 = 8 << 20;

/// The cgroup to guard.
pub enum Target {
    New(Limits),
    Existing { cgroup: PathBuf, container: bool },
}

pub struct Plan {
    pub id: String,
    pub backend: Backend,
    pub target: Target,
    /// Where the run is recorded, for whoever finds it orphaned.
    pub trace: PathBuf,
    pub audit: bool,
    pub deny_on_overflow: bool,
}

pub struct Fence {
    runtime: Runtime,
    entry: Entry,
    _supervised: Lock,
    pub(crate) slot: Arc<Slot>,
    cgroup: Cgroup,
    ring: Map<(), ()>,
    table: RwLock<Arc<[u32]>>,
    /// Putting an inner map in place waits for every CPU, though it takes effect at once.
    placing: Mutex<Vec<JoinHandle<io::Result<()>>>>,
    names: Mutex<names::Bound>,
}

impl Fence {
    /// Takes a slot and a cgroup. Nothing is enforced until [`Self::arm`].
    pub fn prepare(runtime: &Runtime, plan: Plan) -> Result<Self> {
        let ring_size = ring_size()?;
        let lock = runtime.lock()?;
        let pins = runtime.load(plan.backend, &lock)?;
        let programs = Programs::open(runtime.pins(&pins))?;
        let (cgroup, attached) = match &plan.target {
            Target::New(limits) => {
                (limits.prepare_parent()?.join(format!("cerco-{}", plan.id)), false)
            }
            Target::Existing { cgroup, .. } => (cgroup.clone(), true),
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
        let Plan { id, trace, .. } = &plan;
        let (id, trace, layout) = (id.clone(), trace.clone(), runtime::layout());
        let entry =
            Entry { id, trace, cgroup, attached, pins, layout, slot: slot.number, ring_size };
        let supervised = runtime.register(&entry, &lock)?;
        drop(lock);

        let make = || -> Result<_> {
            let ring = Map::create(bpf_map_type::BPF_MAP_TYPE_RINGBUF, ring_size, 0)
                .context("can't make the run's ring buffer")?;
            Ok((
                ring,
                if attached { Cgroup::open(&entry.cgroup) } else { Cgroup::create(&entry.cgroup) }?,
            ))
        };
        let (ring, cgroup) = make().inspect_err(|_| drop(runtime.unregister(&entry.id)))?;
        let fence = Self {
            runtime: runtime.clone(),
            entry,
            _supervised: supervised,
            slot: Arc::new(slot),
            cgroup,
            ring,
            table: RwLock::new(Arc::new([])),
            placing: Mutex::default(),
            names: Mutex::default(),
        };
        fence.set_up(&plan).inspect_err(|_| drop(fence.release()))?;
        Ok(fence)
    }

    fn set_up(&self, plan: &Plan) -> Result<()> {
        self.slot.reset(&self.cgroup, self.entry.ring_size)?;
        self.place(|programs| &programs.rings, &self.ring)?;
        self.set_flag(flag::AUDIT, plan.audit);
        self.set_flag(flag::DENY_ON_OVERFLOW, plan.deny_on_overflow);
        self.set_flag(flag::VERBOSE, log::log_enabled!(log::Level::Debug));
        match plan.target {
            Target::New(limits) => limits.apply(&self.cgroup)?,
            Target::Existing { container, .. } => self.set_flag(flag::CONTAINER, container),
        }
        self.learn_devices()?;
        self.learn_host_root()?;
        self.learn_mounts(None)
    }

    /// Notes which drivers the kernel has now. Until then, the devices of a new one may be refused.
    pub fn learn_devices(&self) -> io::Result<()> {
        let majors = crate::devices::storage_majors(&std::fs::read_to_string("/proc/devices")?);
        for (index, word) in majors.into_iter().enumerate() {
            self.storage_devices(index).store(word, Release);
        }
        Ok(())
    }

    fn storage_devices(&self, index: usize) -> &AtomicU64 {
        self.slot.word(std::mem::offset_of!(Run, storage_devices) + 8 * index)
    }

    /// Puts `inner` in this run's place in an outer map, without waiting for the other CPUs.
    fn place(
        &self,
        outer: fn(&Programs) -> &Map<u32, u32>,
        inner: &impl std::os::fd::AsFd,
    ) -> Result<()> {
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

    /// Puts a policy in force, in one step. Versions count from 1.
    pub fn set_table(&self, words: &[u32], version: u32) -> Result<()> {
        let mut words = words.to_vec();
        words[header::VERSION] = version;
        let map =
            Map::<u32, [u32; WORDS]>::create(bpf_map_type::BPF_MAP_TYPE_ARRAY, 1, BPF_F_MMAPABLE)
                .context("can't make the run's table")?;
        Mapping::new(&map, 0, size_of_val(words.as_slice()), true)?.write(&words);
        self.place(|programs| &programs.tables, &map)?;
        *self.table.write().unwrap_or_else(PoisonError::into_inner) = words.into();
        field!(self.slot, version).store(version.into(), Release);
        Ok(())
    }

    /// From here on, every process in the cgroup is under the table.
    pub fn arm(&self) -> Result<()> {
        self.slot.programs.attach(&self.cgroup)?;
        self.slot.activate(&self.runtime.lock()?)
    }

    pub(crate) fn set_flag(&self, flag: u64, on: bool) {
        let flags = field!(self.slot, flags);
        if on {
            flags.fetch_or(flag, Release)
        } else {
            flags.fetch_and(!flag, Release)
        };
    }

    fn has_flag(&self, flag: u64) -> bool {
        field!(self.slot, flags).load(Acquire) & flag != 0
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    /// The reader of the run's records, from a [`Ring::cursor`] or, given none, from the start.
    pub fn ring(&self, cursor: &[u64]) -> Result<Ring> {
        Ring::open(&self.ring, self.entry.ring_size as usize, Arc::clone(&self.slot), cursor)
    }

    pub fn internal_errors(&self) -> u64 {
        field!(self.slot, internal_errors).load(Relaxed)
    }

    pub fn watch(&self) -> Result<crate::Watch> {
        crate::Watch::new(&self.slot.programs)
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

impl Session for Fence {
    fn table(&self) -> Arc<[u32]> {
        Arc::clone(&self.table.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn audit(&self) -> bool {
        self.has_flag(flag::AUDIT)
    }

    fn marks(&self) -> u32 {
        field!(self.slot, marks).load(Acquire) as u32
    }

    fn add_marks(&self, marks: u32) {
        field!(self.slot, marks).fetch_or(marks.into(), Release);
    }

    fn proving(&self) -> bool {
        self.has_flag(flag::PROVING)
    }

    fn contains(&self, pid: u32) -> bool {
        crate::cgroup::of_process(pid).is_ok_and(|cgroup| cgroup.starts_with(&self.entry.cgroup))
    }

    fn in_another_run(&self, pid: u32) -> bool {
        crate::cgroup::of_process(pid).is_ok_and(|cgroup| {
            !cgroup.starts_with(&self.entry.cgroup)
                && cgroup.iter().any(|part| part.as_encoded_bytes().starts_with(b"cerco-"))
        })
    }

    fn record(&self, decision: &Decision) -> bool {
        let record = records::encode(decision);
        let mut arguments = [0; 12];
        arguments[0] = self.slot.number.into();
        (arguments[1], arguments[2]) = (record.as_ptr() as u64, record.len() as u64);
        arguments[11] = field!(self.slot, token).load(Acquire);
        self.slot.programs.submit_record.succeeds(arguments).unwrap_or(false)
            || !self.has_flag(flag::DENY_ON_OVERFLOW)
    }

    fn expect_exec(&self, tid: u32, stages: &[ExecStage]) -> io::Result<()> {
        self.keep_stages(tid, stages)
    }

    fn confirm_exec(&self, pid: u32) -> io::Result<bool> {
        self.confirm_skipped_exec(pid)
    }

    fn device_refusal(&self, (major, minor): (u32, u32)) -> Option<Builtin> {
        machine::device_refusal(major, minor, |index| self.storage_devices(index).load(Acquire))
    }
}

/// Stands for no process, in a record that cerco itself makes.
pub const NO_PROCESS: ProcessId = ProcessId { pid: 0, started: 0 };

fn ring_size() -> Result<u32> {
    let Ok(chosen) = std::env::var("CERCO_RING_SIZE") else { return Ok(RING_SIZE) };
    let size = chosen
        .parse()
        .ok()
        .filter(|size: &u32| size.is_power_of_two() && (1 << 16..=1 << 30).contains(size));
    size.with_context(|| format!("CERCO_RING_SIZE is {chosen:?}; it must be a number of bytes, a power of two from 65536 to 1073741824"))
}
