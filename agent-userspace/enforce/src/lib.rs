//! What every backend implements, and how a verdict that is reached in user space becomes a record.
#![forbid(unsafe_code)]

mod ask;
mod backend;
pub mod devices;
mod diversion;
mod enforcer;
mod members;
mod privileged;
mod required;
mod state;

pub use ask::{Asker, Retry, Waiter, Waiting, Wish};
pub use backend::{Backend, Unavailable};
pub use diversion::{Diversion, Save};
pub use enforcer::Enforcer;
pub use members::Members;
pub use privileged::{Datagram, ExecStage, MadeName, Privileged};
pub use required::check_required;
pub use state::{NO_PROCESS, Operation, Records, Refused, RunState};
