//! What only the crates in user space share. None of it goes into the eBPF object.

pub(crate) mod describe;
pub mod event;
pub(crate) mod severity;
pub mod story;
pub(crate) mod tokens;
pub mod words;
