//! Reads runs.

mod events;
mod filter;
mod processes;
mod sql;
mod steps;
mod trace;

pub use self::events::{Events, Page};
pub use self::filter::Filter;
pub use self::processes::Process;
pub use self::sql::Cell;
pub use self::steps::Told;
pub use self::trace::{RunFilter, Trace};
