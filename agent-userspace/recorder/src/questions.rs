//! What the supervisor needs from the trace to ask a person, and what the agent hears of that.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use cerco_core::event::Verdict;
use cerco_trace::{Denial, Filter, Process, Run, Trace, shell_words, unescape};

use crate::protocol::{Caller, Unpermitted};

const MOST_DENIALS: usize = 64;
const MOST_COMMANDS: usize = 3;
const COMMAND_LENGTH: usize = 240;
const MOST_SENTENCES: usize = 10;
/// While a person is present, the supervisor looks for denials far more often than this.
const PRESENCE: Duration = Duration::from_secs(3);

pub(crate) fn unpermitted(trace: &Trace, run: &Run, after: Option<u64>) -> Result<Unpermitted> {
    let filter = Filter { decisions: vec![Verdict::Deny], unpermitted: true, ..Filter::default() };
    let reached = run.totals.events;
    let events = trace.events(run, &filter).after(after.unwrap_or(reached));
    let denials = events
        .take(MOST_DENIALS)
        .map(|event| event.map(|it| (it.pid, it.ruling.action, it.target())));
    Ok(Unpermitted { denials: denials.collect::<Result<_, _>>()?, reached })
}

pub(crate) fn caller(trace: &Trace, run: &Run, pid: u32) -> Result<Caller> {
    let chain = trace.ancestry_of(run, pid)?;
    let line = |process: &Process| {
        // A program chooses its own 0th argument.
        let name = process.program.rsplit('/').next().unwrap_or_default().to_owned();
        let words = [name]
            .into_iter()
            .chain(process.arguments.iter().skip(1).take(COMMAND_LENGTH).cloned());
        let line = shell_words(&Vec::from_iter(words));
        match line.char_indices().nth(COMMAND_LENGTH) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line,
        }
    };
    let mut commands = Vec::from_iter(chain.iter().filter(|it| !it.program.is_empty()).map(line));
    commands.dedup();
    commands.drain(..commands.len().saturating_sub(MOST_COMMANDS));
    let program = chain.last().map(|process| unescape(&process.program).into_owned());
    Ok(Caller { program: program.unwrap_or_default(), commands })
}

pub(crate) fn first_user(
    trace: &Trace,
    run: &Run,
    rules: Vec<String>,
    after: u64,
) -> Result<Option<u32>> {
    let first = |rule| {
        let filter = Filter { rule: Some(rule), ..Filter::default() };
        trace.events(run, &filter).after(after).next()
    };
    Ok(rules.into_iter().find_map(first).transpose()?.map(|event| event.pid))
}

/// What the agent has yet to hear of questions.
#[derive(Default)]
pub(crate) struct News {
    sentences: VecDeque<String>,
    /// When the supervisor last looked for denials, and how far it came.
    looked: Option<(Instant, u64)>,
}

impl News {
    pub(crate) fn note_look(&mut self, reached: u64) {
        self.looked = Some((Instant::now(), reached));
    }

    pub(crate) fn add(&mut self, sentence: String) {
        self.sentences.push_back(sentence);
        self.sentences.drain(..self.sentences.len().saturating_sub(MOST_SENTENCES));
    }

    /// Adds them to `text`, which tells of `denials`.
    pub(crate) fn after(&mut self, mut text: String, denials: &[Denial]) -> String {
        let reached = self.looked.filter(|(at, _)| at.elapsed() < PRESENCE).map(|it| it.1);
        let is_unseen = |Denial { event, .. }: &Denial| {
            event.ruling.rules.is_empty() && reached.is_some_and(|reached| event.seq > reached)
        };
        if self.sentences.is_empty() && denials.iter().any(is_unseen) {
            self.add("The user is present, and is asked about what no rule permits. Wait a few seconds, and try again.".into());
        }
        for sentence in self.sentences.drain(..) {
            text.extend([if text.is_empty() { "" } else { "\n" }, &sentence]);
        }
        text
    }
}
