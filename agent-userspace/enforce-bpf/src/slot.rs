//! A run's entries in the shared maps.

use std::collections::BTreeSet;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result, ensure};
use cerco_core::kernel::{LEVELS, Line, MAX_RUNS, MadeKey, Run};
use cerco_linux::cgroup::Cgroup;

use crate::programs::Programs;
use crate::records::{Losses, RingSource};
use crate::runtime::Lock;

/// A field of the slot's [`Run`], which the kernel reads and writes too.
macro_rules! field {
    ($slot:expr, $name:ident) => {
        $slot.word(std::mem::offset_of!(cerco_core::kernel::Run, $name))
    };
}

pub(crate) use field;

pub(crate) struct Slot {
    pub(crate) programs: Programs,
    pub(crate) number: u32,
}

/// A ring that the eBPF programs write.
pub(crate) struct KernelRing {
    pub(crate) ring: OwnedFd,
    pub(crate) size: u32,
    pub(crate) slot: Arc<Slot>,
}

impl RingSource for KernelRing {
    fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.ring.as_fd(); 2]
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn losses(&self) -> Losses {
        Losses {
            count: field!(self.slot, lost).load(Acquire),
            denials: field!(self.slot, lost_denials).load(Acquire),
            last: field!(self.slot, last_loss).load(Acquire),
            first: field!(self.slot, first_loss).load(Acquire),
        }
    }

    fn close_gap(&self) {
        field!(self.slot, first_loss).store(0, Release);
    }
}

impl Slot {
    pub(crate) fn free(programs: Programs, taken: impl Iterator<Item = u32>) -> Result<Self> {
        let taken: BTreeSet<_> = taken.collect();
        // Cgroup ids rise, so this is the slot that has rested longest. The sockets of a run that
        // has just ended still need theirs.
        let last_cgroup =
            |number: &u32| programs.run_word(*number, offset_of!(Run, cgroup)).load(Acquire);
        let number =
            (0..MAX_RUNS as u32).filter(|number| !taken.contains(number)).min_by_key(last_cgroup);
        Ok(Self {
            programs,
            number: number
                .with_context(|| format!("{MAX_RUNS} runs are in progress, which is the limit"))?,
        })
    }

    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        self.programs.run_word(self.number, offset)
    }

    pub(crate) fn reset(&self, cgroup: &Cgroup, ring_size: u32) -> Result<()> {
        let mut random = [[0; 8]; 2];
        rustix::rand::getrandom(random.as_flattened_mut(), rustix::rand::GetRandomFlags::empty())?;
        let [secret, token] = random.map(u64::from_ne_bytes);
        let run = Run {
            cgroup: cgroup.id()?,
            slot: self.number.into(),
            ring_size: ring_size.into(),
            secret,
            token,
            ..Run::default()
        };
        for (index, &value) in bytemuck::cast_slice(&[run]).iter().enumerate() {
            self.word(8 * index).store(value, Release);
        }
        // In a cgroup namespace only the kernel knows how deep the cgroup is.
        let arguments = [self.number.into(), crate::bpf::number(&cgroup.as_fd()).into()];
        ensure!(
            self.programs.learn_host.succeeds(arguments)?,
            "can't find the run's cgroup in the kernel"
        );
        Ok(())
    }

    pub(crate) fn activate(&self, lock: &Lock) -> Result<()> {
        self.programs.slots.insert(&field!(self, cgroup).load(Acquire), &self.number)?;
        self.list_levels(lock)
    }

    pub(crate) fn deactivate(&self, lock: &Lock) -> Result<()> {
        let cgroup = field!(self, cgroup).load(Acquire);
        if self.programs.slots.get(&cgroup)? == Some(self.number) {
            self.programs.slots.remove(&cgroup)?;
        }
        self.list_levels(lock)
    }

    /// Tells the hooks at which depths to look for runs.
    fn list_levels(&self, _: &Lock) -> Result<()> {
        let mut levels = BTreeSet::new();
        for number in self
            .programs
            .slots
            .keys()?
            .iter()
            .filter_map(|cgroup| self.programs.slots.get(cgroup).ok()?)
        {
            let level = self.programs.run_word(number, offset_of!(Run, level));
            levels.insert(u8::try_from(level.load(Acquire)).context("the cgroup is too deep")?);
        }
        ensure!(
            levels.len() <= LEVELS,
            "runs are in progress at {LEVELS} different cgroup depths, which is the limit"
        );
        self.programs
            .levels
            .word(0)
            .store(levels.iter().rfold(0, |word, &level| word << 8 | u64::from(level)), Release);
        Ok(())
    }

    /// Counts as lost the exit of each process that has an entry, and isn't among the `living`.
    pub(crate) fn count_lost_exits(&self, living: impl FnOnce() -> Vec<u32>) -> io::Result<()> {
        let processes = &self.programs.processes;
        let keys = processes.keys()?;
        let living = BTreeSet::from_iter(living());
        for key in keys.iter().filter(|key| u32::from(key.slot) == self.number && key.stage == 0) {
            // A container's runtime moves its own processes in and out.
            let is_guarded = |entry: Line| entry.state & Line::ENTERING == 0;
            if !living.contains(&key.pid)
                && processes.get(key)?.is_some_and(is_guarded)
                && processes.remove(key)?
            {
                self.count_losses(1);
            }
        }
        Ok(())
    }

    /// Adds records that were never made to the run's next gap.
    pub(crate) fn count_losses(&self, count: u64) {
        let now = cerco_linux::time::since_boot();
        let _ = field!(self, first_loss).compare_exchange(0, now, Release, Acquire);
        field!(self, last_loss).store(now, Release);
        field!(self, lost).fetch_add(count, Release);
    }

    /// The names that the run made, of those whose makers are tracked.
    pub(crate) fn made(&self) -> io::Result<Vec<MadeKey>> {
        let (made, cgroup) = (&self.programs.made, field!(self, cgroup).load(Acquire));
        let mut keys = made.keys()?;
        keys.retain(|key| made.get(key).ok().flatten().is_some_and(|it| it.cgroup == cgroup));
        Ok(keys)
    }

    /// Leaves nothing for the slot's next run to find.
    pub(crate) fn empty(&self) -> io::Result<()> {
        let (programs, number) = (&self.programs, self.number);
        field!(self, token).store(0, Release);
        std::thread::scope(|scope| {
            // Each of these waits for every CPU.
            let removals = [&programs.tables, &programs.rings]
                .map(|outer| scope.spawn(move || outer.remove(&number)));
            programs.anchors.remove_where(|key| key.slot == u64::from(number))?;
            programs.processes.remove_where(|key| u32::from(key.slot) == number)?;
            self.made()?.iter().try_for_each(|key| programs.made.remove(key).map(drop))?;
            programs.names.remove_where(|key| u32::from(key.slot) == number)?;
            programs.origins.remove_where(|key| u32::from(key.slot) == number)?;
            removals
                .into_iter()
                .try_for_each(|removal| removal.join().unwrap_or(Ok(false)).map(drop))
        })
    }
}
