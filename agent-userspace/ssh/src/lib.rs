//! The SSH agent that a run gets in place of the user's keys.
//!
//! It holds no key. It passes two kinds of request on to agents that do: a login to a permitted
//! host, in a session which that host has signed, and a signature in git's namespace.
//!
//! [`Host`] and [`Folder`] read the user's set-up before the run. [`serve`] reads the run's bytes,
//! in a process of its own.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod folder;
mod grant;
mod host;
mod host_key;
mod keys;
mod server;
mod session;
mod wire;

pub use folder::Folder;
pub use grant::Grant;
pub use host::Host;
pub use server::serve;
pub use session::Event;
