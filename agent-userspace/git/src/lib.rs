//! What git would run or obey in a workspace's repositories: where it is before a run, whether a new
//! config adds to it, and what a run left of it.
#![forbid(unsafe_code)]

mod config;
mod files;
mod harmless;
mod leftovers;
mod repository;
mod survey;
mod user;

pub use files::MOST_BYTES;
pub use harmless::{is_config, is_harmless_change};
pub use leftovers::{Leftovers, SetAside};
pub use repository::Repository;
pub use survey::{HOOKS, Survey};
pub use user::{Variables, includes, speaks_of_signing, variables};
