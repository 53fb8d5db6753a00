//! A run as its prompts, the tool calls that answered each, and what those did and cost.

use std::collections::{BTreeMap, BTreeSet};

use cerco_core::story::{self, Call, Fate, Outcome, Spending, Step, tool_name};
use cerco_trace::{Run, Told, Trace};
use jiff::Timestamp;
use serde::Serialize;

use crate::Result;
use crate::digest::{CallEffects, Effects};
use crate::words;

/// The arguments that say most about a call, best first.
const TELLING: [&str; 13] = [
    "command",
    "cmd",
    "commands",
    "pattern",
    "file_path",
    "filePath",
    "path",
    "url",
    "query",
    "description",
    "task_name",
    "prompt",
    "message",
];
const MOST_PROBLEMS: usize = 20;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Story {
    pub chapters: Vec<Chapter>,
    /// The turns that belong to no prompt, such as for a title.
    pub asides: Spending,
    pub models: BTreeSet<String>,
    /// What no call is known to have caused.
    pub unattributed: Effects,
    /// Why turns were refused or not read, and how many.
    pub problems: BTreeMap<String, u64>,
}

/// One prompt, and all that came of it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Chapter {
    /// None for calls whose prompt wasn't seen.
    pub prompt: Option<Prompt>,
    pub spending: Spending,
    /// A subagent's follow the call that started it.
    pub calls: Vec<Done>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Prompt {
    pub number: u64,
    pub time: Timestamp,
    /// None if it wasn't stored.
    pub text: Option<String>,
    /// If a program that a call started sent it, that call.
    pub parent: Option<u64>,
}

/// A tool call.
#[derive(Clone, Debug, Serialize)]
pub struct Done {
    pub number: u64,
    pub time: Timestamp,
    /// When its result was sent.
    pub ended: Option<Timestamp>,
    pub prompt: Option<u64>,
    /// The call that started the subagent which made it.
    pub parent: Option<u64>,
    /// How many subagents deep that is.
    #[serde(skip)]
    pub depth: usize,
    pub server: String,
    pub tool: String,
    /// None if they weren't stored.
    pub arguments: Option<BTreeMap<String, String>>,
    #[serde(skip)]
    paths: Vec<String>,
    pub fate: Fate,
    /// None if the run had too many to keep this call's. Its events still have them.
    pub effects: Option<Effects>,
}

impl Prompt {
    fn new(prompt: story::Prompt, told: (Timestamp, Option<u64>)) -> Self {
        Self { number: prompt.number, time: told.0, text: prompt.text, parent: told.1 }
    }

    /// Its text on one line.
    pub fn line(&self) -> String {
        self.text.as_deref().map_or("(its text isn't stored)".into(), words::one_line)
    }
}

impl Done {
    fn new(call: Call, time: Timestamp) -> Self {
        let Call { number, thread, tool, server, arguments, fate, clues, .. } = call;
        let (prompt, parent, paths) = (thread.prompt, thread.parent, clues.paths);
        Self {
            number,
            time,
            ended: None,
            prompt,
            parent,
            depth: 0,
            server,
            tool,
            arguments,
            paths,
            fate,
            effects: None,
        }
    }

    pub fn name(&self) -> String {
        tool_name(&self.server, &self.tool)
    }

    /// What it was asked to do, on one line.
    pub fn subject(&self, run: &Run) -> String {
        let Some(arguments) = &self.arguments else { return String::new() };
        let telling =
            TELLING.iter().find_map(|key| arguments.get(*key)).filter(|_| self.server.is_empty());
        let parts = match telling {
            Some(value) => vec![words::path(value, run)],
            None if self.server.is_empty() && !self.paths.is_empty() => {
                self.paths.iter().map(|it| words::path(it, run)).collect()
            }
            None => arguments.iter().map(|(key, value)| format!("{key}={value}")).collect(),
        };
        words::one_line(&parts.join(" "))
    }

    /// A word for a call that the agent didn't get.
    pub fn remark(&self) -> Option<&'static str> {
        match self.fate {
            Fate::Passed => None,
            Fate::Denied => Some("denied"),
            Fate::Withheld => Some("withheld with a denied call"),
            Fate::Hosted => Some("run by the provider"),
        }
    }
}

impl Story {
    /// None for a run in which no request to a model was seen. The time it takes grows with the
    /// run's turns, and not with its events.
    pub fn read(trace: &Trace, run: &Run, mut effects: CallEffects) -> Result<Option<Self>> {
        let (mut story, mut chapters) = (Self::default(), BTreeMap::<Option<u64>, Chapter>::new());
        let mut calls = BTreeMap::new();
        for Told { time, call: parent, step } in trace.steps(run)? {
            match step {
                Step::Prompt(prompt) => {
                    let number = prompt.number;
                    chapters.entry(Some(number)).or_default().prompt =
                        Some(Prompt::new(prompt, (time, parent)));
                }
                Step::Turn(turn) => {
                    let chapter =
                        turn.thread.prompt.map(|prompt| chapters.entry(Some(prompt)).or_default());
                    chapter.map_or(&mut story.asides, |it| &mut it.spending).add(&turn);
                    let is_problem = matches!(turn.outcome, Outcome::Refused | Outcome::Unread);
                    if is_problem
                        && (story.problems.len() < MOST_PROBLEMS
                            || story.problems.contains_key(&turn.reason))
                    {
                        *story.problems.entry(turn.reason).or_default() += 1;
                    }
                    story.models.extend((turn.tokens.total() > 0).then_some(turn.model));
                }
                Step::Call(call) => drop(calls.insert(call.number, Done::new(call, time))),
                Step::Result { call } => {
                    calls.entry(call).and_modify(|it| it.ended = Some(time));
                }
                Step::Server { .. } => {}
            }
        }
        for mut call in nested(calls) {
            let is_kept = call.number > effects.dropped_until;
            call.effects =
                is_kept.then(|| effects.by_call.remove(&call.number).unwrap_or_default());
            chapters.entry(call.prompt).or_default().calls.push(call);
        }
        let is_told = !chapters.is_empty() || !story.asides.is_empty();
        let (chapters, unattributed) = (chapters.into_values().collect(), effects.unattributed);
        Ok(is_told.then_some(Self { chapters, unattributed, ..story }))
    }
}

/// Each call, and then those of the subagent that it started.
fn nested(calls: BTreeMap<u64, Done>) -> Vec<Done> {
    let mut children = BTreeMap::<Option<u64>, Vec<Done>>::new();
    let known = BTreeSet::from_iter(calls.keys().copied());
    for call in calls.into_values().rev() {
        let parent = call.parent.filter(|parent| *parent < call.number && known.contains(parent));
        children.entry(parent).or_default().push(call);
    }
    let (mut ordered, mut pending) = (Vec::new(), children.remove(&None).unwrap_or_default());
    while let Some(call) = pending.pop() {
        let own = children.remove(&Some(call.number)).unwrap_or_default();
        pending.extend(own.into_iter().map(|child| Done { depth: call.depth + 1, ..child }));
        ordered.push(call);
    }
    ordered
}

/// The call `number`, without its effects, and its prompt.
pub(crate) fn origin(
    trace: &Trace,
    run: &Run,
    number: u64,
) -> Result<(Option<Done>, Option<Prompt>)> {
    let Some(Told { time, step: Step::Call(call), .. }) = trace.step(run, "call", number)? else {
        return Ok((None, None));
    };
    let prompt = match call
        .thread
        .prompt
        .map(|number| trace.step(run, "prompt", number))
        .transpose()?
        .flatten()
    {
        Some(Told { time, call, step: Step::Prompt(prompt) }) => {
            Some(Prompt::new(prompt, (time, call)))
        }
        _ => None,
    };
    Ok((Some(Done::new(call, time)), prompt))
}
