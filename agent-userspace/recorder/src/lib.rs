//! The process that moves a run's records from its ring into its trace.
//!
//! It reads whatever paths and arguments a run chooses. So the helper starts it, and once it has
//! opened the trace it becomes `nobody`, and can open nothing else. It has no key: the helper signs
//! for it, and only for its own run. The run's user can't reach its memory or its descriptors.
#![forbid(unsafe_code)]

mod helper;
mod pipeline;
mod process;
mod protocol;
mod questions;
mod service;
mod words;

pub use process::main;
pub use protocol::{Caller, Denied, Ending, Facts, Job, Request, Task, ToHelper, Unpermitted};
