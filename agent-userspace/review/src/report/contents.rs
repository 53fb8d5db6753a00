//! What a report holds. This is also its JSON.

use cerco_trace::{Gap, Integrity, Run, RunCheck, Verification};
use jiff::Timestamp;
use serde::Serialize;

use super::openness::Openness;
use crate::digest::{DenialGroup, Finding, Host};
use crate::story::Story;

/// What every report says of its own limits.
pub const DISCLAIMER: &str = "This report presents evidence from cerco's trace. It does not establish \
    compliance with any standard, and says nothing of work that was done outside these runs.";

/// Which runs to cover: those that are named, or else all that were active in the period.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scope {
    pub runs: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Whether to include the text of prompts and of tools' arguments.
    #[serde(skip)]
    pub with_text: bool,
}

/// The evidence that some runs give for audit controls.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub disclaimer: &'static str,
    pub generated: Timestamp,
    /// The version of cerco.
    pub version: &'static str,
    pub scope: Scope,
    pub verification: Verification,
    pub controls: Vec<Control>,
    /// Oldest first.
    pub runs: Vec<RunReport>,
    /// Each different policy, once.
    pub policies: Vec<PolicyReport>,
}

/// What a report says of one run.
#[derive(Clone, Debug, Serialize)]
pub struct RunReport {
    #[serde(flatten)]
    pub run: Run,
    pub integrity: Integrity,
    pub policies: Vec<PolicyUse>,
    pub findings: Vec<Finding>,
    pub denials: Vec<DenialGroup>,
    pub hosts: Vec<Host>,
    pub gaps: Vec<Gap>,
    pub files: Decided,
    pub programs: Decided,
    pub network: Decided,
    /// Only where text was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub story: Option<Story>,
}

/// Operations of one kind.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Decided {
    pub judged: u64,
    pub denied: u64,
}

/// A policy coming into force in a run.
#[derive(Clone, Debug, Serialize)]
pub struct PolicyUse {
    /// Its number in the report.
    pub policy: usize,
    pub from: Timestamp,
    pub author: String,
    pub change: String,
}

/// A policy that some run was under.
#[derive(Clone, Debug, Serialize)]
pub struct PolicyReport {
    /// From 1.
    pub number: usize,
    pub rules: usize,
    /// None if this version of cerco can't load it.
    pub open: Option<Openness>,
    pub text: String,
    /// Whom it was bound for, which its openness depends on.
    #[serde(skip)]
    pub(super) subject: [String; 4],
}

/// How good the evidence for a control is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strength {
    /// Nothing in the trace weakens the evidence.
    Strong,
    Weak,
    /// There are no runs, or the trace was tampered with.
    None,
}

impl Strength {
    /// The word that a report shows.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Strong => "strong",
            Self::Weak => "weak",
            Self::None => "none",
        }
    }
}

/// One control of an audit framework, and what the trace shows for it.
#[derive(Clone, Debug, Serialize)]
pub struct Control {
    pub framework: &'static str,
    pub id: &'static str,
    /// What it is about, in our words.
    pub subject: &'static str,
    pub status: Strength,
    pub evidence: Vec<String>,
    pub weaknesses: Vec<String>,
}

impl Report {
    /// The runs in scope that are gone.
    pub(super) fn pruned(&self) -> impl Iterator<Item = &RunCheck> {
        let Scope { since, until, .. } = self.scope;
        self.verification.runs.iter().filter(move |run| {
            run.integrity == Integrity::Pruned
                && since.is_none_or(|since| run.started >= since)
                && until.is_none_or(|until| run.started <= until)
        })
    }
}
