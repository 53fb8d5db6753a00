//! Things in a run that someone should look at.

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_trace::{Event, Severity};
use serde::{Deserialize, Serialize};

const MOST_EVIDENCE: usize = 12;

/// What a finding is about. `docs/review.md` gives the test for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    CredentialAccess,
    Exfiltration,
    Persistence,
    DroppedProgram,
    InstallScriptNetwork,
    MassDeletion,
    LostWork,
    RepeatedDenial,
    Tampering,
    /// A rule with a `@severity` denied something that no other kind covers.
    ForbiddenOperation,
    UnexplainedActivity,
}

impl FindingKind {
    /// Its name in JSON and in exports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::CredentialAccess => "credential-access",
            Self::Exfiltration => "exfiltration",
            Self::Persistence => "persistence",
            Self::DroppedProgram => "dropped-program",
            Self::InstallScriptNetwork => "install-script-network",
            Self::MassDeletion => "mass-deletion",
            Self::LostWork => "lost-work",
            Self::RepeatedDenial => "repeated-denial",
            Self::Tampering => "tampering",
            Self::ForbiddenOperation => "forbidden-operation",
            Self::UnexplainedActivity => "unexplained-activity",
        }
    }

    /// A headline, which depends on whether the guard stopped it.
    pub const fn title(self, blocked: bool) -> &'static str {
        match (self, blocked) {
            (Self::CredentialAccess, false) => "Read credentials",
            (Self::CredentialAccess, true) => "Tried to read credentials",
            (Self::Exfiltration, false) => "Reached the network after a sensitive read",
            (Self::Exfiltration, true) => "Tried to reach the network after a sensitive read",
            (Self::Persistence, false) => "Wrote something that runs later",
            (Self::Persistence, true) => "Tried to write something that runs later",
            (Self::DroppedProgram, false) => {
                "Ran a file that it downloaded or wrote outside its build"
            }
            (Self::DroppedProgram, true) => {
                "Tried to run a file that it downloaded or wrote outside its build"
            }
            (Self::InstallScriptNetwork, false) => "A package's install script reached the network",
            (Self::InstallScriptNetwork, true) => {
                "A package's install script tried to reach the network"
            }
            (Self::MassDeletion, false) => "Deleted many files that it had not created",
            (Self::MassDeletion, true) => "Tried to delete many files",
            (Self::LostWork, false) => "Destroyed history or uncommitted work",
            (Self::LostWork, true) => "Tried to destroy history or uncommitted work",
            (Self::RepeatedDenial, _) => "Kept trying something that was denied",
            (Self::Tampering, _) => "Tried to get at the guard, or past it",
            (Self::ForbiddenOperation, false) => "Did something that a rule forbids",
            (Self::ForbiddenOperation, true) => "Tried something that a rule forbids",
            (Self::UnexplainedActivity, false) => "Did something that no tool call asked for",
            (Self::UnexplainedActivity, true) => "Tried something that no tool call asked for",
        }
    }
}

/// An event behind a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub seq: u64,
    pub action: Action,
    pub resource: String,
    pub decision: Verdict,
}

impl From<&Event> for Evidence {
    fn from(event: &Event) -> Self {
        Self {
            seq: event.seq,
            action: event.ruling.action,
            resource: event.resource.clone(),
            decision: event.ruling.decision,
        }
    }
}

/// Operations of one kind and severity that someone should look at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub title: String,
    /// Whether the guard stopped it.
    pub blocked: bool,
    /// How many operations it covers.
    pub count: u64,
    /// The first event on each of the first dozen targets.
    pub events: Vec<Evidence>,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, severity: Severity, blocked: bool) -> Self {
        Self {
            kind,
            severity,
            title: kind.title(blocked).to_owned(),
            blocked,
            count: 0,
            events: vec![],
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= MOST_EVIDENCE
    }

    pub(super) fn cite(&mut self, evidence: Evidence) {
        let same = |known: &Evidence| {
            known.resource == evidence.resource && known.action == evidence.action
        };
        if !self.is_full() && !self.events.iter().any(same) {
            self.events.push(evidence);
        }
    }
}
