//! Summaries, findings, learned policies, reports and exports of a trace.

pub mod words;
