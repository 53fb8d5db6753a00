//! Runs whose supervisor is gone. Their rules stay in force until somebody releases them.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use cerco_linux::cgroup::Cgroup;

use crate::bpf::Map;
use crate::programs::Programs;
use crate::records::RingSource;
use crate::runtime::{self, Entry, Lock, Runtime};
use crate::slot::{KernelRing, Slot};

/// A run whose supervisor is gone, now in our hands.
pub struct Orphan {
    runtime: Runtime,
    entry: Entry,
    claim: Lock,
}

impl Orphan {
    /// Takes over every such run.
    pub fn claim_all(runtime: &Runtime) -> Result<Vec<Self>> {
        let orphans = runtime.claim_orphans()?.into_iter();
        Ok(orphans.map(|(entry, claim)| Self { runtime: runtime.clone(), entry, claim }).collect())
    }

    /// Which run it is.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Its ring, unless it is gone or another build's programs write it.
    pub fn ring(&self) -> Option<Arc<dyn RingSource>> {
        let slot = self.slot()?;
        if !self.entry.is_alive() {
            slot.count_lost_exits(Vec::new).ok()?;
        }
        let ring = Map::<(), ()>::with_id(slot.programs.rings.get(&slot.number).ok()??).ok()?;
        let ring = ring.as_fd().try_clone_to_owned().ok()?;
        Some(Arc::new(KernelRing { ring, size: self.entry.ring_size, slot: slot.into() }))
    }

    fn slot(&self) -> Option<Slot> {
        let programs = (self.entry.layout == runtime::layout())
            .then(|| Programs::open(self.runtime.pins(&self.entry.pins)));
        Some(Slot { programs: programs?.ok()?, number: self.entry.slot })
    }

    /// Removes all that is left of it. What another build's maps hold goes when they are unloaded.
    pub fn release(self) -> Result<()> {
        let (cgroup, slot) = (Cgroup::open(&self.entry.cgroup).ok(), self.slot());
        match (&cgroup, &slot) {
            (Some(cgroup), _) if !self.entry.attached => cgroup.remove()?,
            (Some(cgroup), Some(slot)) => slot.programs.detach(cgroup),
            _ => {}
        }
        if let Some(slot) = slot {
            slot.deactivate(&self.runtime.lock()?)?;
            slot.empty()?;
        }
        self.runtime.unregister(&self.entry.id)?;
        drop(self.claim);
        Ok(())
    }
}
