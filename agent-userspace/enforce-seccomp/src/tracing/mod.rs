//! Following a run's processes with no eBPF.
//!
//! One thread of the supervisor traces them all, and so hears of each fork, exec and exit before
//! anyone else. A thread can have only one tracer, so it is let go when a debugger in the run wants
//! it. Such *strays* are known from their stopped calls, and their exits from a pidfd.

pub(crate) mod injection;
pub(crate) mod orders;
pub(crate) mod ptrace;
mod restart;
mod strays;
pub(crate) mod substitute;
pub(crate) mod tracer;
pub(crate) mod tree;
