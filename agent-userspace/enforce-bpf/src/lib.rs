//! The `lsm` and `fmod-ret` backends, the network rules of `portable`, and every backend's ring.
//!
//! With root, a [`KernelRun`] loads the eBPF programs and keeps one run in their maps. Without it,
//! a [`RunHandle`] adds records and marks, a [`Ring`] gives what happened, and [`BpfEnforcer`] is
//! the supervisor's side.
#![expect(unsafe_code, reason = "system calls that no safe crate wraps")]

mod bpf;
mod enforcer;
mod handle;
pub mod host;
mod kernel_run;
mod load;
mod orphan;
mod preemption;
mod programs;
mod records;
mod rootless_run;
mod runtime;
mod slot;
mod watch;

pub use enforcer::BpfEnforcer;
pub use handle::{RunHandle, Ticket};
pub use kernel_run::{Container, Existing, KernelRun, Plan, Steered, Target};
pub use orphan::Orphan;
pub use records::{Losses, MemoryRing, Ring, RingSource, split_arguments};
pub use rootless_run::RootlessRun;
pub use runtime::{Entry, Runtime};
pub use watch::Watch;
