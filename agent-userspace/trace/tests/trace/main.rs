//! Tests of the recorder and the reader, through their public interface.
#![expect(clippy::unwrap_used, reason = "helpers of tests fail the test")]

mod access;
mod confined;
mod counter;
mod failure;
mod format;
mod limits;
mod reading;
mod recording;
mod script;
mod signing;
mod story;
mod tampering;

use counter::summarizer;
