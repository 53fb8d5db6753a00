//! Questions and answers, as the control protocol carries them.

use serde::{Deserialize, Serialize};

/// What a person can say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Once,
    Run,
    /// For this run, and for the whole folder that the file is in.
    Folder,
    Always,
    No,
}

impl Answer {
    /// As the API has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::Run => "run",
            Self::Folder => "folder",
            Self::Always => "always",
            Self::No => "no",
        }
    }

    /// The key that gives it.
    pub fn key(self) -> &'static str {
        &self.name()[..1]
    }

    /// As it is offered.
    pub fn label(self) -> &'static str {
        match self {
            Self::Run => "for this run",
            Self::Folder => "its folder, for this run",
            Self::Always => "always for this project",
            _ => self.name(),
        }
    }
}

/// Something that no rule permits. All its text is safe to print, and none changes while it is open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    /// Never used twice in a run.
    pub id: u64,
    /// As in `connect to docs.example.com:443`.
    pub wish: String,
    /// The command lines that led to it, with the one that tried it last.
    pub commands: Vec<String>,
    pub choices: Vec<Choice>,
    /// Whether the operation waits. If not, it has failed, and the answer is for the next try.
    pub is_held: bool,
}

/// An answer that a question takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub answer: Answer,
    /// What it permits, where that is more than was tried.
    pub permits: Option<String>,
}

/// A run's open questions, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Questions {
    pub open: Vec<Question>,
    /// How many of the last of them nobody has fetched before.
    pub new: usize,
    /// How many operations came too fast to be asked about, in the whole run.
    pub turned_away: u64,
}
