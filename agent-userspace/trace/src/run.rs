//! A run, as readers see it.

use std::ops::Deref;

use cerco_core::story::Spending;
use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::Severity;
use crate::text::hex;

/// Twelve random hexadecimal digits.
pub fn new_run_id() -> String {
    let mut bytes = [0; 6];
    if SystemRandom::new().fill(&mut bytes).is_err() {
        fastrand::fill(&mut bytes);
    }
    hex(&bytes)
}

/// What is known of a run when it starts. Its text is in the form of [`crate::escape`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub id: String,
    pub name: Option<String>,
    pub command: Vec<String>,
    pub workspace: String,
    pub home: String,
    pub agent: String,
    pub user: String,
    pub uid: u32,
    pub host: String,
    pub kernel: String,
    pub backend: String,
    pub mode: Mode,
    /// Whether cerco joined a workload that it didn't start.
    pub attached: bool,
    /// The version of cerco.
    pub version: String,
    pub started: Timestamp,
}

/// Whether a run's policy denies, or only records what it would deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Enforce,
    Audit,
}

impl Mode {
    /// Its name in the trace and in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
        }
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Stopped,
    Detached,
    FailedToStart,
    /// Its supervisor died.
    Interrupted,
}

/// That a run is running, or else the kind of its [`Outcome`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    #[default]
    Running,
    Exited,
    Signalled,
    TimedOut,
    Stopped,
    Detached,
    FailedToStart,
    Interrupted,
}

impl Status {
    /// Its name in the trace and in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Exited => "exited",
            Self::Signalled => "signalled",
            Self::TimedOut => "timed-out",
            Self::Stopped => "stopped",
            Self::Detached => "detached",
            Self::FailedToStart => "failed-to-start",
            Self::Interrupted => "interrupted",
        }
    }
}

impl Outcome {
    /// The status, the exit code and the signal.
    pub(crate) const fn parts(self) -> (Status, Option<i32>, Option<i32>) {
        match self {
            Self::Exited(code) => (Status::Exited, Some(code), None),
            Self::Signalled(signal) => (Status::Signalled, None, Some(signal)),
            Self::TimedOut => (Status::TimedOut, None, None),
            Self::Stopped => (Status::Stopped, None, None),
            Self::Detached => (Status::Detached, None, None),
            Self::FailedToStart => (Status::FailedToStart, None, None),
            Self::Interrupted => (Status::Interrupted, None, None),
        }
    }
}

/// What a run consumed, where that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// In bytes.
    pub peak_memory: Option<u64>,
    pub peak_pids: Option<u64>,
    pub cpu_microseconds: Option<u64>,
}

/// Counts over a whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Stored events, which is also the last `seq`.
    pub events: u64,
    /// The sum of their counts.
    pub operations: u64,
    /// Operations denied, apart from routine fall-backs.
    pub denied: u64,
    pub would_deny: u64,
    /// Records that were dropped.
    pub lost: u64,
    /// Those of them that came after the run had reached its [`crate::Limit`].
    #[serde(default)]
    pub lost_past_limit: u64,
    /// Gaps whose number of records is unknown, and so not in `lost`.
    #[serde(default)]
    pub uncounted_gaps: u64,
    pub processes: u64,
    pub worst_finding: Option<Severity>,
    /// What its requests to models came to.
    #[serde(default, skip_serializing_if = "Spending::is_empty")]
    pub model: Spending,
}

impl Totals {
    /// Whether any records were lost.
    pub const fn has_gaps(&self) -> bool {
        self.lost > 0 || self.uncounted_gaps > 0
    }
}

/// A run, as it was when it was read.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub about: About,
    pub status: Status,
    /// False while it runs, and after its supervisor died or found the disk full, until another
    /// cerco closes it.
    pub sealed: bool,
    /// For an interrupted run, the time of its last record.
    pub ended: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(skip)]
    pub(crate) number: i64,
}

impl Run {
    /// How long it ran, or has run so far.
    pub fn duration(&self) -> std::time::Duration {
        let duration = self.ended.unwrap_or_else(Timestamp::now).duration_since(self.started);
        duration.try_into().unwrap_or_default()
    }

    /// Whether it ended on a full disk, and its last records are yet to be stored.
    pub fn awaits_room(&self) -> bool {
        !self.sealed && !matches!(self.status, Status::Running | Status::Interrupted)
    }

    /// The status in words, with the exit code or the signal.
    pub fn outcome(&self) -> String {
        match (self.exit_code, self.signal) {
            (Some(code), _) => format!("exit {code}"),
            (_, Some(signal)) => format!("signal {signal}"),
            _ => self.status.name().replace('-', " "),
        }
    }
}

impl Deref for Run {
    type Target = About;

    fn deref(&self) -> &About {
        &self.about
    }
}
