//! The database: connections, the format version and the layout of its tables.

pub(crate) mod block;
pub(crate) mod chain;
pub(crate) mod documents;
mod ids;
pub(crate) mod key;
pub(crate) mod ledger;
mod locks;
mod open;
pub(crate) mod pack;
pub(crate) mod reserve;
mod run_signatures;
pub(crate) mod signer;

pub(crate) use self::ids::Ids;
pub(crate) use self::locks::{PATIENCE, begin, empty_log};
pub(crate) use self::open::{MIGRATIONS, open_to_read, open_to_write};
