//! Snapshots of what a run may change, undo, and dry runs. `docs/undo.md` says what they promise.
//!
//! A [`Session`] saves a run's files in the [`Store`], and a [`Fork`] gives a dry run files of its own.
//! Afterwards the run's [`Work`] can be shown, undone or applied.
#![forbid(unsafe_code)]

mod access;
mod branch;
mod fork;
mod git;
mod item;
mod layer;
mod objects;
mod patch;
mod record;
mod report;
mod restore;
mod run;
mod skipped;
mod snapshot;
mod store;
mod summary;
mod tidy;
mod undo;
mod work;

pub use branch::Committed;
pub use fork::{Fork, Mover};
pub use item::Place;
pub use patch::{Body, Hunk};
pub use record::{Checkpoint, Dry, DryState, Kind, Record};
pub use report::{CheckpointReport, Report, printable_line};
pub use restore::{Conflict, Obstacle};
pub use run::{Checkpoints, Evidence, Options, Session};
pub use snapshot::{DEFAULT_LIMIT, Progress};
pub use store::Store;
pub use tidy::Tidied;
pub use undo::{Order, Restored};
pub use work::{Change, Work};
