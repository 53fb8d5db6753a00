//! A project's `cerco.toml`, the user's trust in it, and options as people type them.
//!
//! A [`Project`] is what applies to a workspace. It holds only what the [`Store`] says was trusted.
#![forbid(unsafe_code)]

mod draft;
mod file;
mod insert;
mod item;
mod parse;
mod project;
pub mod quantities;
mod store;
pub mod typed;
mod user;

pub use draft::draft;
pub use file::{NAME, SettingsFile};
pub use item::{Grant, Item, show};
pub use parse::Entry;
pub use project::{Project, nearest};
pub use store::{Record, Store};
pub use user::UserSettings;
