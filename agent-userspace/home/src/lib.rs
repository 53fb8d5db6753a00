//! The places that a run gets instead of the user's own: a home for each workspace, and a temporary
//! folder for each run.
//!
//! A private home is laid out like the user's, and tools are led there by their own variables. The
//! catalog says what is put in it. Nothing comes back but transcripts and refreshed tokens.
//!
//! Runs write there, and this code works outside the guard. So all that it does there goes through
//! `folder`, which follows no link and opens only regular files.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod additions;
mod authorities;
mod caches;
mod document;
mod folder;
mod follow;
mod glob;
mod home;
mod keys;
mod layout;
mod logins;
mod mcp;
mod mixed;
mod mount_points;
mod programs;
mod project;
mod prune;
mod secret_settings;
mod seed;
mod servers;
mod sourced;
mod temporary;
mod transcripts;
mod tree;
mod values;
mod variables;
mod workspaces;

pub use authorities::authorities;
pub use follow::{BaseUrls, follow};
pub use home::Home;
pub use layout::Start;
pub use logins::LoginFiles;
pub use prune::Kept;
pub use secret_settings::secret_settings;
pub use temporary::temporary_folder;
