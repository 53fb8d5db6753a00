//! Black-box tests of the `cerco` binary. `cargo xtask test` runs them against every backend.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "how a test fails")]

mod addresses;
mod aliases;
mod builtin;
mod exec;
mod files;
mod moves;
mod native;
mod unix_sockets;
