//! Presets, findings and `learn` agree on every entry of the catalog, a made-up one included.
//!
//! A process has one catalog, so these tests have a program of their own.
#![expect(clippy::unwrap_used, reason = "helpers of tests fail the test")]

mod every_entry;
#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "../review/judged.rs"]
mod judged;
mod new_entry;
#[expect(dead_code, reason = "the trace's own tests use the rest")]
#[path = "../../../trace/tests/trace/script.rs"]
mod script;
mod views;

use cerco_review::summarizer;
