//! The resolver and the proxy, against a fake kernel and local servers.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "how a test fails")]

mod client;
mod corporate;
mod environment;
mod fixture;
#[path = "../../../policy/tests/suite/fuzzing.rs"]
mod fuzzing;
mod hostile;
mod http_rules;
mod models;
mod names;
mod resolver;
mod search;
mod secrets;
