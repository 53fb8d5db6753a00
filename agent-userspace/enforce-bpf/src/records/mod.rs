//! From the bytes in a run's ring to [`cerco_core::event::Record`]s, and back.

mod decode;
mod encoded;
#[cfg(test)]
mod fuzz;
mod memory;
mod pieces;
mod ring;
mod system;

pub(crate) use decode::decode_decision;
pub use decode::split_arguments;
pub(crate) use encoded::encode;
pub use memory::MemoryRing;
pub use ring::{Losses, Ring, RingSource};
