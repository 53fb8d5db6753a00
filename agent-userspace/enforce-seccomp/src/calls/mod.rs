//! The system calls that the filter stops.

mod accept;
mod attributes;
mod binary;
mod control;
mod exec;
mod ipc;
mod names;
pub(crate) mod numbers;
mod open;
mod processes;
mod receive;
mod reply;
pub(crate) mod rootless;
mod send;
mod socket;
mod sockets;
mod table;
mod unix;

pub(crate) use reply::Reply;
pub(crate) use table::{MEDIATED, When, dispatch};
