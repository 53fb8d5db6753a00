//! The supervisor's side of the eBPF programs.

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cerco_enforce::{Backend, Enforcer, Privileged};
use rustix::mount::MountPropagationFlags;

/// Leaves to the kernel all that a backend's programs judge. The cgroup confines the run.
pub struct BpfEnforcer {
    helper: Arc<dyn Privileged>,
    judges_files: bool,
}

impl BpfEnforcer {
    /// For a run that `helper` has prepared with the programs of `backend`.
    pub fn new(helper: Arc<dyn Privileged>, backend: Backend) -> Self {
        Self { helper, judges_files: backend.in_kernel() }
    }
}

impl Enforcer for BpfEnforcer {
    fn set_table(&self, table: &[u32]) -> Result<()> {
        self.helper.set_table(table)
    }

    fn confine(&self) -> io::Result<()> {
        // Root could otherwise mount where the host would see it.
        if self.judges_files && cerco_linux::is_root() {
            // SAFETY: it doesn't unshare the descriptor table.
            unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS)? };
            let flags = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
            rustix::mount::mount_change(c"/", flags)?;
        }
        Ok(())
    }

    fn admit(&self, pid: u32) -> Result<()> {
        self.helper.admit(pid)
    }

    fn end_proof(&self, pid: u32) -> Result<()> {
        ensure!(
            self.helper.end_proof(pid)? > u64::from(self.judges_files),
            "the test process was denied, but not by cerco's programs"
        );
        Ok(())
    }
}
