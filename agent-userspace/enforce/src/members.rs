//! A run's processes, taken together.

use anyhow::Result;
use cerco_linux::cgroup::{self, Cgroup};

/// Whatever keeps track of a run's processes.
pub trait Members: Send + Sync {
    /// Whether the process or thread `pid` is one of them.
    fn contains(&self, pid: u32) -> bool;

    /// Stops them all, in a way that they can't undo, or lets them go on.
    fn freeze(&self, frozen: bool) -> Result<()>;

    /// Ends them all. False if one is stuck in the kernel.
    fn kill(&self) -> Result<bool>;
}

impl Members for Cgroup {
    fn contains(&self, pid: u32) -> bool {
        cgroup::holds(self.path(), pid)
    }

    fn freeze(&self, frozen: bool) -> Result<()> {
        Cgroup::freeze(self, frozen)
    }

    fn kill(&self) -> Result<bool> {
        Cgroup::kill(self)
    }
}
