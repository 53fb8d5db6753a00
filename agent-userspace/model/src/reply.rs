//! An answer on its way to the agent.
//!
//! Usually it is only read. Under rules on tools, its text passes as it comes, and everything from its
//! first call on is held until it has ended and all its calls are judged.

use std::mem;

use serde_json::Value;

use crate::answer::{Answer, Part, RawCall};
use crate::api::Api;
use crate::events::{Data, Events, Framing};
use crate::notice::{Notice, frame};

const MOST_HELD: usize = 64 << 20;

/// What is done to an answer besides reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    pub holds_calls: bool,
    /// Whether it was cerco that asked for the count of tokens, which the agent may not expect.
    pub drops_usage: bool,
}

/// Why an answer whose calls must be judged can't be passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable(pub &'static str);

pub struct Reply {
    edits: Edits,
    /// If it goes on from an answer that was denied: how many blocks or items the agent has had.
    passed: Option<u64>,
    /// The id under which the agent knows it, if that is an earlier answer's.
    shown_id: Option<String>,
    events: Events,
    pub answer: Answer,
    /// The bytes of the event that is coming.
    event: Vec<u8>,
    held: Vec<Vec<u8>>,
    held_bytes: usize,
    /// The last event that was held, and was JSON.
    last: Value,
}

impl Reply {
    /// For the body of an HTTP response.
    pub fn new(api: Api, edits: Edits) -> Self {
        let (event, held, held_bytes, last, passed, shown_id) = Default::default();
        let (events, answer) = (Events::new(Framing::Unknown), Answer::new(api));
        Self { edits, passed, shown_id, events, answer, event, held, held_bytes, last }
    }

    /// For the messages of a WebSocket. Give it each whole.
    pub fn in_messages(self) -> Self {
        Self { events: Events::new(Framing::Messages), ..self }
    }

    /// Makes it go on where `notice` left off, so that the agent sees one answer.
    pub fn after(self, notice: &Notice) -> Self {
        Self { passed: notice.passed(), shown_id: notice.shown_id.clone(), ..self }
    }

    /// The id that the agent has for it and the server's own, if they differ.
    pub fn alias(&self) -> Option<[String; 2]> {
        Some([self.shown_id.clone()?, self.answer.id.clone()])
    }

    /// Whether what it gives can differ from what it takes.
    pub fn is_edited(&self) -> bool {
        self.edits != Edits::default()
    }

    /// Takes the next bytes, and gives the events that may go on. Unless it
    /// [is edited](Self::is_edited), it gives none, and the bytes themselves go on.
    pub fn push(&mut self, mut input: &[u8]) -> Result<Vec<Vec<u8>>, Unreadable> {
        let mut ready = Vec::new();
        while !input.is_empty() {
            let before = input;
            let data = self.events.next(&mut input);
            if self.is_edited() {
                self.event.extend_from_slice(&before[..before.len() - input.len()]);
                if self.event.len() + self.held_bytes > MOST_HELD {
                    return Err(Unreadable("the answer is too large to hold"));
                }
            }
            ready.extend(data.map(|data| self.take_event(data)).transpose()?.flatten());
        }
        Ok(ready)
    }

    /// Call it when no more bytes will come. It gives what [`Self::push`] would.
    pub fn end(&mut self) -> Result<Option<Vec<u8>>, Unreadable> {
        let rest = self.events.rest();
        let ready = self.take_event(rest);
        self.answer.close_all();
        self.check_size().and(ready)
    }

    /// The calls that have become complete since it was last asked.
    pub fn take_calls(&mut self) -> Vec<RawCall> {
        mem::take(&mut self.answer.calls)
    }

    /// What was held, for when no call is denied.
    pub fn release(&mut self) -> Vec<Vec<u8>> {
        mem::take(&mut self.held)
    }

    /// What takes the place of all that was held, for when one is.
    pub fn replace(&mut self, text: String) -> Notice {
        let index = self.passed.unwrap_or(0) + self.answer.first_call.unwrap_or(0);
        let last = mem::take(&mut self.last);
        let mut notice = Notice::new(&self.answer, self.events.framing, index, last, text);
        notice.shown_id = self.shown_id.take().or(notice.shown_id);
        notice
    }

    fn check_size(&self) -> Result<(), Unreadable> {
        match self.answer.is_too_large && self.edits.holds_calls {
            true => Err(Unreadable("the answer has too many calls, or too long a one")),
            false => Ok(()),
        }
    }

    fn take_event(&mut self, data: Data) -> Result<Option<Vec<u8>>, Unreadable> {
        let parsed = match data.as_deref() {
            Some(b"" | b"[DONE]") => Some(Value::Null),
            other => other.and_then(|json| serde_json::from_slice(json).ok()),
        };
        if parsed.is_none() && self.edits.holds_calls {
            return Err(Unreadable("part of the answer is not JSON, or is too large to read"));
        }
        let mut event = parsed.unwrap_or_default();
        let is_comment = data.is_some_and(|data| data.is_empty()) && self.event.starts_with(b":");
        let part = if is_comment { Part::Ping } else { self.answer.read(&event) };
        self.check_size()?;
        let (mut bytes, framing) = (mem::take(&mut self.event), self.events.framing);
        let is_stream = matches!(framing, Framing::Events | Framing::Messages);
        if let Some(passed) = self.passed.filter(|_| is_stream) {
            let place = ["index", "output_index"].into_iter().find(|key| event[key].is_u64());
            if let Some(place) = place {
                event[place] =
                    event[place].as_u64().map(|index| index.saturating_add(passed)).into();
                bytes = frame(framing, &event);
            }
        }
        if let Some((id, shown)) = event.pointer_mut("/response/id").zip(self.shown_id.clone()) {
            *id = shown.into();
            bytes = frame(framing, &event);
        }
        let is_dropped = match part {
            Part::Opening => is_stream && self.passed.is_some(),
            Part::Usage => is_stream && self.edits.drops_usage,
            _ => false,
        };
        let is_due = is_stream && (self.answer.first_call.is_none() || part == Part::Ping);
        if is_dropped || bytes.is_empty() {
            return Ok(None);
        } else if is_due || !self.edits.holds_calls {
            return Ok(Some(bytes));
        }
        self.held_bytes += bytes.len() + size_of_val(&bytes);
        self.held.push(bytes);
        if event.is_object() {
            self.last = event;
        }
        Ok(None)
    }
}
