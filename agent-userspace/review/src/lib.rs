//! Summaries, findings, learned policies, reports and exports of a trace.

mod digest;
mod error;
mod explain;
pub mod export;
mod learn;
pub mod places;
mod progress;
mod replay;
pub mod report;
pub mod search;
pub mod story;
mod summary;
pub mod words;

pub use digest::{
    Bucket, CallEffects, Change, Changed, Command, DenialGroup, Denied, Effects, Evidence,
    FileCounts, Files, Finding, FindingKind, Host, MarkGain, Node, Overview, Tally, Target,
    Timeline, denials, overview, summarizer,
};
pub use error::{Error, Result};
pub use explain::{Explanation, RuleHits, explain, rule_hits};
pub use learn::{Learned, Withheld, learn};
pub use progress::Progress;
use progress::each_event;
pub use replay::{Difference, Judgement, Replay, replay, setting_of};
pub use summary::{Activity, FileSummary, Summary, summarize};
