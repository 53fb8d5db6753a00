//! Saving a run's files as it goes, and working out afterwards what it changed.

mod attribute;
mod checkpoint;
mod notices;
mod roots;
mod session;
mod touches;
mod watch;

pub use attribute::Evidence;
pub(crate) use attribute::attribute;
pub(crate) use checkpoint::{Scanner, add_checkpoint, note_rebuilt};
pub use session::{Checkpoints, Options, Session};
