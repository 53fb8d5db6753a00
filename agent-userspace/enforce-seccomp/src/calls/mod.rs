//! The system calls that the filter stops.

mod accept;
mod attributes;
mod binary;
mod control;
mod exec;
mod ipc;
mod mounts;
mod names;
mod namespaces;
pub(crate) mod numbers;
mod open;
mod path_only;
mod processes;
mod receive;
mod reply;
mod restrictions;
pub(crate) mod rootless;
mod send;
mod socket;
mod sockets;
mod table;
mod terminals;
mod unix;

pub(crate) use reply::Reply;
pub(crate) use table::{MEDIATED, When, dispatch};
