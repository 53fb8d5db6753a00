//! Requests and answers in each format, and what they cost.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "how a test fails")]

mod answers;
mod calls;
#[path = "../../../policy/tests/suite/fuzzing.rs"]
mod fuzzing;
mod prompts;
