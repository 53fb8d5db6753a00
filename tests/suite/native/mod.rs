//! Tests that are too heavy to emulate. They run on this machine, with the `rootless` backend, in
//! private namespaces, and use no eBPF, mounts, limits or built-in refusals.

mod claude_code;
mod corporate;
mod dashboard;
mod findings;
mod git;
mod jobs;
mod logins;
mod models;
mod network;
mod packages;
mod portable;
mod private_home;
mod questions;
mod record;
mod review;
mod set_up;
mod smoke;
mod snapshots;
mod ssh;
mod undo;
