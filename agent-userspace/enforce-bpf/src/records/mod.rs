//! From the bytes in a run's ring to [`cerco_core::event::Record`]s, and back.

mod decode;
mod encoded;
#[cfg(test)]
mod fuzz;
mod ring;
mod system;

pub use decode::split_arguments;
pub(crate) use encoded::encode;
pub use ring::{Losses, Ring};
