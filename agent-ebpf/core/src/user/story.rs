//! What the proxy tells the recorder of an agent's talk with its model. These types are stored.
//!
//! Prompts, turns and calls are each numbered from 1 within a run.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// One thing that was said.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// An MCP server that the agent's settings name, and the [`command_print`] of what starts it.
    Server {
        name: String,
        command: u64,
    },
    Prompt(Prompt),
    Turn(Turn),
    Call(Call),
    /// The agent has sent the model the result of this call.
    Result {
        call: u64,
    },
}

/// What the person asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prompt {
    pub number: u64,
    /// None where text isn't stored.
    pub text: Option<String>,
    /// Whether the model was offered tools.
    pub has_tools: bool,
}

/// What a turn or a call is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    /// None for a request that the agent makes for itself, such as for a title.
    pub prompt: Option<u64>,
    /// For a subagent, the call that started it.
    pub parent: Option<u64>,
}

/// One request to a model, and its answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Turn {
    pub number: u64,
    pub thread: Thread,
    /// The wire format. Empty if it is none that cerco knows.
    pub api: String,
    pub host: String,
    pub model: String,
    pub microseconds: u64,
    pub outcome: Outcome,
    /// Why it failed, was refused or couldn't be read.
    pub reason: String,
    pub tokens: Tokens,
    /// None if the price is unknown, and under a subscription.
    pub cost: Option<Dollars>,
    pub subscription: bool,
}

/// How much is known of a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The server gave its count of tokens.
    Read,
    /// It gave none, or was cut short, so sizes stand in for the count.
    Estimated,
    /// It was relayed, and not understood.
    #[default]
    Unread,
    /// The server refused it or couldn't be reached, which costs nothing.
    Failed,
    /// cerco didn't pass it on.
    Refused,
}

/// A tool that the model asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub number: u64,
    pub turn: u64,
    pub thread: Thread,
    /// The model's own name for the call, if it gave one.
    pub id: String,
    pub tool: String,
    /// Its MCP server, or "".
    pub server: String,
    /// Those that could be a file's contents give only their size. None where text isn't stored.
    pub arguments: Option<BTreeMap<String, String>>,
    pub fate: Fate,
    pub clues: Clues,
}

impl Call {
    /// The most bytes that a step has of any name or id.
    pub const LONGEST_NAME: usize = 200;
}

/// What became of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// The agent got it.
    #[default]
    Passed,
    Denied,
    /// It was in one answer with a denied call, so the agent got neither.
    Withheld,
    /// The model's provider ran it.
    Hosted,
}

/// How to know a call's work when it happens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Clues {
    /// Each is a [`command_print`].
    pub commands: Vec<u64>,
    /// As the model wrote them.
    pub paths: Vec<String>,
    pub hosts: Vec<String>,
}

/// No token is in two of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

impl Tokens {
    /// All that the model was given.
    pub fn given(self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    pub fn total(self) -> u64 {
        self.given().saturating_add(self.output)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
        self.output = self.output.saturating_add(more.output);
    }
}

/// US dollars, in billionths so that sums are exact. It is written as a number of dollars.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(from = "f64", into = "f64")]
pub struct Dollars(pub u64);

impl From<f64> for Dollars {
    fn from(dollars: f64) -> Self {
        Self((dollars * 1e9 + 0.5) as u64)
    }
}

impl From<Dollars> for f64 {
    fn from(Dollars(billionths): Dollars) -> Self {
        billionths as Self / 1e9
    }
}

impl AddAssign for Dollars {
    fn add_assign(&mut self, more: Self) {
        self.0 = self.0.saturating_add(more.0);
    }
}

impl core::fmt::Display for Dollars {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let places = if (1..10_000_000).contains(&self.0) { 4 } else { 2 };
        write!(out, "${:.places$}", f64::from(*self))
    }
}

/// What some turns came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    pub turns: u64,
    pub tokens: Tokens,
    /// Of the turns that have a price.
    pub cost: Dollars,
    /// How many turns are of each kind that makes these figures less than exact.
    pub unpriced: u64,
    pub subscription: u64,
    pub estimated: u64,
    pub unread: u64,
    pub refused: u64,
}

impl Spending {
    pub fn add(&mut self, turn: &Turn) {
        self.turns += 1;
        self.tokens += turn.tokens;
        self.cost += turn.cost.unwrap_or_default();
        let has_no_cost = turn.cost.is_none() && turn.tokens.total() > 0;
        self.unpriced += u64::from(has_no_cost && !turn.subscription);
        self.subscription += u64::from(has_no_cost && turn.subscription);
        self.estimated += u64::from(turn.outcome == Outcome::Estimated);
        self.unread += u64::from(turn.outcome == Outcome::Unread);
        self.refused += u64::from(turn.outcome == Outcome::Refused);
    }

    pub fn is_empty(&self) -> bool {
        self.turns == 0
    }
}

/// A tool as people see it: `github/merge`, or `Bash`.
pub fn tool_name(server: &str, name: &str) -> String {
    [server, name].join(if server.is_empty() { "" } else { "/" })
}

/// A number for a command, whether it is one script or a list of words, and however it is quoted.
/// Agents also close a command's input in the middle of a pipeline, so that doesn't count.
pub fn command_print(words: impl IntoIterator<Item: AsRef<[u8]>>) -> u64 {
    const NO_INPUT: &[u8] = b"</dev/null";
    const LONGEST: usize = 4096;
    let mut kept = Vec::new();
    for word in words {
        for &byte in word.as_ref().iter().filter(|it| !b" \t\r\n'\"\\".contains(it)) {
            if kept.len() == LONGEST {
                break;
            }
            kept.push(byte);
            kept.truncate(kept.strip_suffix(NO_INPUT).unwrap_or(&kept).len());
        }
    }
    fingerprint(&kept)
}

/// FNV-1a. Stored data depends on it, so it can't be a hasher that may change.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> u64 {
    bytes.as_ref().iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
