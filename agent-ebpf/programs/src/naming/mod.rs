//! Finding a file's real path on the host.

mod context;
mod folders;
mod location;
pub mod magic;
mod mounts;
mod state;
mod text;
mod trail;
mod walk;

pub use context::{OWN_NAME, TRACKED};
pub use location::Location;
pub use state::{FolderKey, Naming, Owner, Walk};
