//! What every backend implements, and how a verdict that is reached in user space becomes a record.
#![forbid(unsafe_code)]

mod backend;
pub mod devices;
mod enforcer;
mod privileged;
mod state;

pub use backend::{Backend, Unavailable};
pub use enforcer::Enforcer;
pub use privileged::{Datagram, ExecStage, MadeName, Privileged};
pub use state::{NO_PROCESS, Operation, Refused, RunState};
