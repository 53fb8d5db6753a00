//! Hands a run to other systems.

mod collector;
mod logs;
mod ocsf;
mod otlp;
mod protobuf;
mod spans;

pub use ocsf::ocsf;
pub use otlp::{Otlp, Sent};
