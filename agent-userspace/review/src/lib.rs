//! Summaries, findings, learned policies, reports and exports of a trace.

mod digest;
mod explain;
pub mod export;
mod learn;
pub mod places;
mod replay;
pub mod report;
mod summary;
pub mod words;

pub use digest::{
    Bucket, Change, Command, DenialGroup, Evidence, FileCounts, Files, Finding, FindingKind, Host,
    MarkGain, Node, Overview, Tally, Target, Timeline, denials, overview, summarizer,
};
pub use explain::{Explanation, RuleHits, explain, rule_hits};
pub use learn::{Learned, Withheld, learn};
pub use replay::{Difference, Judgement, Replay, replay, setting_of};
pub use summary::{Activity, FileSummary, Summary, summarize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] cerco_trace::Error),
    #[error("the run's own policy no longer loads: {0}")]
    Policy(cerco_policy::Error),
    #[error("the learned policy would not load: {0}")]
    Learned(cerco_policy::Error),
    #[error(transparent)]
    Output(#[from] std::io::Error),
    #[error("{0}")]
    Export(String),
}

/// Called now and then with the number of events read since the last call. Returning `false`
/// ends the work early.
pub type Progress<'a> = &'a mut dyn FnMut(u64) -> bool;

/// Calls `visit` with each event of a run. False if `progress` ended it early.
fn each_event(
    trace: &cerco_trace::Trace,
    run: &cerco_trace::Run,
    progress: Progress<'_>,
    mut visit: impl FnMut(cerco_trace::Event) -> Result<()>,
) -> Result<bool> {
    const STEP: u64 = 1024;
    for event in trace.events(run, &cerco_trace::Filter::default()) {
        let event = event?;
        let seq = event.seq;
        visit(event)?;
        if seq.is_multiple_of(STEP) && !progress(STEP) {
            return Ok(false);
        }
    }
    Ok(true)
}
