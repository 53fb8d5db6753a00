//! The `bpf` system call, for what a run does with programs that are already loaded.
//!
//! aya loads the object. It isn't used here because a run needs what it doesn't offer: a ring that
//! is freed only once its records are stored, mapped arrays, and attachments that outlive us.

mod call;
mod map;
mod mapping;
mod program;

pub(crate) use call::{number, open, open_pin, pin};
pub(crate) use map::Map;
pub(crate) use mapping::Mapping;
pub(crate) use program::Program;
