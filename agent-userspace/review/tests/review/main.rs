//! Tests of what is made from a trace, on scripted runs that a real policy judged.
#![expect(clippy::unwrap_used, reason = "helpers of tests fail the test")]

mod export;
mod findings;
#[path = "../../../policy/tests/suite/fuzzing.rs"]
mod fuzzing;
mod judged;
mod learn;
mod learn_exactly;
mod overview;
mod replay;
mod report;
#[expect(dead_code, reason = "the trace's own tests use the rest")]
#[path = "../../../trace/tests/trace/script.rs"]
mod script;

use cerco_review::summarizer;
