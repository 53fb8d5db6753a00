//! The few things that need root: loading the eBPF programs, making cgroups, and signing.
//!
//! One helper process serves one run. Its caller is the run's supervisor, which it doesn't trust:
//!
//! - `protocol` is all that can be asked. It holds tables, numbers and descriptors. Only a caller
//!   with root's own authority may name a path.
//! - `caller` says who is asking, and what is theirs.
//! - `server` answers, and the other files do the work.
//!
//! Where there is no way to root, the user starts a helper of their own. It serves only the
//! `rootless` backend, and signs with the user's key.
//!
//! A [`Helper`] is the supervisor's end.

mod caller;
mod client;
mod container;
mod datagram;
mod orphans;
mod process;
pub mod protocol;
mod recorder;
mod run;
mod server;
mod sudo;

pub use client::{EXECUTABLE, Helper};
pub use orphans::tend;
pub use process::{is_set_user_id, main};
pub use sudo::has_rights as has_sudo_rights;
