//! Puts a command in a cgroup and enforces decision tables on it.
//!
//! A [`Fence`] is one run's state in the kernel, on any [`Backend`]. A [`Child`] is born inside it,
//! and a [`Ring`] gives what happened there.
#![expect(unsafe_code, reason = "system calls that no safe crate wraps")]

mod backend;
mod bpf;
mod build_id;
pub mod cgroup;
mod devices;
mod fence;
mod front;
mod heap;
mod launch;
mod limits;
mod load;
mod orphan;
pub mod portable;
mod preemption;
mod programs;
mod records;
mod runtime;
pub mod session;
pub mod signals;
mod user;
mod watch;

pub use backend::{Backend, Unavailable};
pub use fence::{Container, Fence, NO_PROCESS, Plan, Steered, Target};
pub use front::{Exit, Front};
pub use heap::trim_heap;
pub use launch::Child;
pub use limits::{Limits, Usage, available_controllers};
pub use orphan::Orphan;
pub use records::{Ring, now};
pub use runtime::{Entry, Runtime};
pub use user::{User, leave_holder};
pub use watch::Watch;
