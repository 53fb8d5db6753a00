//! Numbers a run's prompts, turns and calls, and finds what each request goes on from.

use std::collections::VecDeque;

use cerco_core::story::{Call, Prompt, Thread, fingerprint};
use serde_json::Value;

use crate::answer::RawCall;
use crate::edit::Editable;
use crate::habits::Habits;
use crate::json::{start, text};
use crate::request::{CallName, Request};

/// More than is stored, so that a credential at the edge is still seen whole.
const LONGEST_PROMPT: usize = 6 << 10;
const MOST_CALLS: usize = 1024;
const MOST_SPEAKERS: usize = 256;
/// How much of a subagent's task is looked for in its first request, and the least that tells.
const TASK_BYTES: std::ops::Range<usize> = 4..200;
/// The arguments that give a subagent its task.
const TASKS: [&str; 5] = ["prompt", "message", "task", "objective", "request"];

/// All of one run's.
pub struct Conversations {
    habits: Habits,
    /// How many prompts, turns and calls there have been.
    counts: [u64; 3],
    /// Oldest first.
    calls: VecDeque<Known>,
    speakers: VecDeque<Speaker>,
    /// Of answers that were asked for again: the id that the agent has, and the server's last.
    aliases: VecDeque<[String; 2]>,
}

struct Known {
    number: u64,
    thread: Thread,
    id: String,
    /// Of its name, and of its name and arguments.
    prints: [u64; 2],
    has_ended: bool,
    /// What it asks of a subagent that hasn't yet been answered.
    task: Option<String>,
}

/// A process that talks to a model.
struct Speaker {
    pid: u32,
    prompt: u64,
    /// The fingerprint of that prompt, until it has been answered. The same again is a retry.
    unanswered: Option<u64>,
}

/// Where a request belongs, and what it tells.
#[derive(Debug, Default)]
pub struct Placed {
    pub thread: Thread,
    pub prompt: Option<Prompt>,
    /// The calls whose results it is the first to carry.
    pub ended: Vec<u64>,
}

fn prints(name: &str, arguments: &Value) -> [u64; 2] {
    let members = arguments.as_object().into_iter().flatten();
    let texts = members.map(|(key, value)| fingerprint([key, start(text(value), 256)].concat()));
    [fingerprint(name), texts.fold(fingerprint(name), u64::wrapping_add)]
}

fn push_bounded<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    list.drain(..(list.len() + 1).saturating_sub(most));
    list.push_back(item);
}

impl Conversations {
    pub fn new(agent: &str) -> Self {
        let (counts, calls, speakers, aliases) = Default::default();
        Self { habits: Habits::of(agent), counts, calls, speakers, aliases }
    }

    fn next(&mut self, kind: usize) -> u64 {
        self.counts[kind] += 1;
        self.counts[kind]
    }

    pub fn next_turn(&mut self) -> u64 {
        self.next(1)
    }

    /// Takes a request of the process `pid`.
    pub fn place(&mut self, pid: u32, request: &Request) -> Placed {
        if self.habits.is_aside(request) {
            return Placed::default();
        }
        let (mut placed, mut resumed) = (Placed::default(), None);
        for result in &request.results {
            for known in self.find(result) {
                resumed = Some(known.thread);
                placed.ended.extend((!known.has_ended).then_some(known.number));
                known.has_ended = true;
            }
        }
        let given = self.thread_given(request.said.iter().flat_map(|said| &said.texts));
        // A subagent may start with a copy of its parent's conversation.
        let resumed = self.thread_given(request.relayed.iter()).or(resumed);
        let latest = self.speakers.iter().rfind(|speaker| speaker.pid == pid);
        let same = Thread { prompt: latest.map(|it| it.prompt), parent: None };
        let is_new = |text: &&str| latest.is_none_or(|it| it.unanswered != Some(fingerprint(text)));
        placed.thread = match (resumed, given, self.habits.prompt(request)) {
            // Nobody types to a subagent.
            (Some(thread), ..) if thread.parent.is_some() => thread,
            (None, Some(thread), _) | (Some(thread), _, None) => thread,
            (.., Some(text)) if is_new(&text) => {
                let (number, unanswered) = (self.next(0), Some(fingerprint(text)));
                self.speakers.retain(|speaker| speaker.pid != pid);
                push_bounded(
                    &mut self.speakers,
                    Speaker { pid, prompt: number, unanswered },
                    MOST_SPEAKERS,
                );
                let text = Some(start(text, LONGEST_PROMPT).into());
                placed.prompt = Some(Prompt { number, text, has_tools: request.has_tools });
                Thread { prompt: Some(number), parent: None }
            }
            _ => same,
        };
        placed
    }

    /// That of the subagent whose task is in one of `texts`.
    fn thread_given<'a>(&self, texts: impl Iterator<Item = &'a String> + Clone) -> Option<Thread> {
        let is_given = |task: &String| texts.clone().any(|text| text.contains(task));
        let parent = self.calls.iter().rfind(|call| call.task.as_ref().is_some_and(is_given))?;
        Some(Thread { parent: Some(parent.number), ..parent.thread })
    }

    /// Notes that the model has answered a request of `thread`.
    pub fn note_answer(&mut self, thread: Thread) {
        for speaker in &mut self.speakers {
            speaker.unanswered.take_if(|_| Some(speaker.prompt) == thread.prompt);
        }
        for call in &mut self.calls {
            call.task.take_if(|_| Some(call.number) == thread.parent);
        }
    }

    /// Notes what [`Reply::alias`](crate::Reply::alias) gave.
    pub fn add_alias(&mut self, alias: [String; 2]) {
        push_bounded(&mut self.aliases, alias, MOST_SPEAKERS);
    }

    /// Has `request` go on from the answer that its agent really got. Says whether that changed it.
    pub fn resolve_alias(&self, request: &mut Editable) -> bool {
        let Some(Value::String(id)) = request.previous_answer() else { return false };
        self.aliases.iter().rfind(|it| it[0] == *id).map(|it| id.clone_from(&it[1])).is_some()
    }

    /// Gives `call` its number, and keeps it until its result comes. It is part of `raw`.
    pub fn add_call(&mut self, call: &mut Call, raw: &RawCall) {
        call.number = self.next(2);
        let task = TASKS.iter().find_map(|key| raw.arguments[key].as_str()).map(str::trim);
        let task =
            task.filter(|it| it.len() >= TASK_BYTES.start).map(|it| start(it, TASK_BYTES.end));
        let known = Known {
            number: call.number,
            thread: call.thread,
            id: call.id.clone(),
            prints: prints(&raw.name, &raw.arguments),
            has_ended: call.fate != cerco_core::story::Fate::Passed,
            task: task.map(String::from),
        };
        push_bounded(&mut self.calls, known, MOST_CALLS);
    }

    /// The calls that `result` is of. A script's calls share one id.
    fn find(&mut self, result: &CallName) -> Vec<&mut Known> {
        let has_id = |known: &Known| {
            !known.id.is_empty() && known.id == start(&result.id, Call::LONGEST_NAME)
        };
        if self.calls.iter().any(has_id) {
            // Some servers number each answer's calls afresh.
            let has_open = self.calls.iter().any(|known| has_id(known) && !known.has_ended);
            return self
                .calls
                .iter_mut()
                .filter(|it| has_id(it) && it.has_ended != has_open)
                .collect();
        }
        let wanted = prints(&result.name, &result.arguments);
        let position = |print: usize, has_ended: bool| {
            let fits = |it: &Known| it.id.is_empty() && it.prints[print] == wanted[print];
            self.calls.iter().rposition(|it| fits(it) && it.has_ended == has_ended)
        };
        let found = position(1, false).or_else(|| position(1, true)).or_else(|| position(0, false));
        Vec::from_iter(found.and_then(|at| self.calls.get_mut(at)))
    }
}
