//! Putting versions of files in place, for undo, apply, and a dry run that starts from another.

mod plan;
mod wishes;
mod write;

pub use plan::Conflict;
pub(crate) use plan::{Action, Actions, Planner, look};
pub use wishes::Obstacle;
pub(crate) use wishes::{Wish, to_apply, to_undo};
pub(crate) use write::{Writer, draft_name};
