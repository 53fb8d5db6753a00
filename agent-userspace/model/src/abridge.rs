//! Makes a short JSON text of a long one as it passes: strings are cut, and so is the conversation.
//!
//! It only follows the nesting. Whether the result is JSON is for its parser to say.

use std::collections::VecDeque;
use std::mem;

/// The most that is kept of a text, or of one of its messages.
const MOST_BYTES: usize = 8 << 20;
/// About how much is kept of the conversation's end.
const LAST_BYTES: usize = 256 << 10;
/// What a message takes in memory besides its text.
const MESSAGE_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Abridger {
    longest_string: usize,
    /// The text before the array of messages, such as `"messages":`. Empty once that has begun.
    before_messages: Vec<u8>,
    messages_within: usize,
    out: Vec<u8>,
    depth: usize,
    is_complete: bool,
    has_overflowed: bool,
    string: Option<OpenString>,
    /// Inside the array of messages: its depth, and all that came before.
    around: Option<(usize, Vec<u8>)>,
    pub(crate) messages: Messages,
}

struct OpenString {
    /// Where it starts in the output.
    start: usize,
    is_cut: bool,
    /// Whether its last byte so far begins an escape.
    is_escaping: bool,
}

/// The two ends of a conversation, each message as JSON.
#[derive(Default)]
pub(crate) struct Messages {
    pub(crate) first: Vec<u8>,
    pub(crate) last: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl Messages {
    fn push(&mut self, message: Vec<u8>) {
        if self.last.is_empty() {
            self.first.clone_from(&message);
        }
        while self.bytes > LAST_BYTES
            && let Some(oldest) = self.last.pop_front()
        {
            self.bytes -= oldest.len() + MESSAGE_BYTES;
        }
        self.bytes += message.len() + MESSAGE_BYTES;
        self.last.push_back(message);
    }
}

impl Abridger {
    pub(crate) fn new(longest_string: usize) -> Self {
        Self { longest_string, ..Self::default() }
    }

    /// Takes the array at `key`, no deeper than `depth`, out of the text and into `messages`.
    pub(crate) fn with_messages(self, key: &str, depth: usize) -> Self {
        Self { before_messages: format!("\"{key}\":").into(), messages_within: depth, ..self }
    }

    /// Whether the outermost object or array has closed.
    pub(crate) fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Takes `input` up to where the text is complete, and gives the rest.
    pub(crate) fn push<'a>(&mut self, mut input: &'a [u8]) -> &'a [u8] {
        while let Some((&byte, rest)) = input.split_first().filter(|_| !self.is_complete) {
            input = match self.string.take() {
                Some(string) => self.in_string(string, input),
                None => {
                    self.outside_strings(byte);
                    rest
                }
            };
            if self.out.len() > MOST_BYTES {
                self.has_overflowed = true;
                self.out.clear();
                self.string.iter_mut().for_each(|string| string.start = 0);
            }
        }
        input
    }

    /// The text so far, after which it is ready for another. None if there was too much to keep.
    pub(crate) fn take(&mut self) -> Option<Vec<u8>> {
        let (messages, fresh) = (mem::take(&mut self.messages), Self::new(self.longest_string));
        let taken = mem::replace(self, Self { messages, ..fresh });
        (!taken.has_overflowed).then_some(taken.out)
    }

    fn outside_strings(&mut self, byte: u8) {
        let is_between_messages = self.around.as_ref().is_some_and(|it| it.0 == self.depth);
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b',' if is_between_messages => self.end_message(),
            b']' | b'}' => {
                if is_between_messages {
                    self.end_message();
                    self.out = self.around.take().unwrap_or_default().1;
                }
                self.out.push(byte);
                self.depth = self.depth.saturating_sub(1);
                self.is_complete = self.depth == 0;
            }
            b'[' | b'{' => {
                let has_messages = byte == b'['
                    && self.depth <= self.messages_within
                    && !self.before_messages.is_empty()
                    && self.out.ends_with(&self.before_messages);
                self.out.push(byte);
                self.depth += 1;
                if has_messages {
                    self.before_messages.clear();
                    self.around = Some((self.depth, mem::take(&mut self.out)));
                }
            }
            b'"' => {
                self.out.push(byte);
                let start = self.out.len();
                self.string = Some(OpenString { start, is_cut: false, is_escaping: false });
            }
            _ => self.out.push(byte),
        }
    }

    fn end_message(&mut self) {
        if !self.out.is_empty() {
            self.messages.push(self.out.clone());
            self.out.clear();
        }
    }

    fn in_string<'a>(&mut self, mut string: OpenString, input: &'a [u8]) -> &'a [u8] {
        let is_escaped = |at: usize| {
            let run = backslashes(&input[..at]);
            (run % 2 == 1) != (run == at && string.is_escaping)
        };
        let end = memchr::memchr_iter(b'"', input).find(|&at| !is_escaped(at));
        let content = &input[..end.unwrap_or(input.len())];
        let room = self.longest_string.saturating_sub(self.out.len() - string.start);
        self.out.extend_from_slice(&content[..content.len().min(room)]);
        string.is_cut |= content.len() > room;
        let Some(end) = end else {
            let is_escaping = is_escaped(input.len());
            self.string = Some(OpenString { is_escaping, ..string });
            return &[];
        };
        if string.is_cut {
            self.out.truncate(string.start + whole_part(&self.out[string.start..]));
        }
        self.out.push(b'"');
        &input[end + 1..]
    }
}

/// How many `bytes` ends in.
fn backslashes(bytes: &[u8]) -> usize {
    bytes.iter().rev().take_while(|&&byte| byte == b'\\').count()
}

/// How much of a string that was cut ends with a whole character.
fn whole_part(mut string: &[u8]) -> usize {
    if string.last().is_some_and(|byte| !byte.is_ascii()) {
        string = &string[..string.iter().rposition(|byte| byte & 0xc0 != 0x80).unwrap_or(0)];
    }
    let last_escape = |string: &[u8]| {
        let recent = string.len().saturating_sub(6)..string.len();
        recent.rev().find(|&at| backslashes(&string[..=at]) % 2 == 1)
    };
    string = &string[..last_escape(string).unwrap_or(string.len())];
    // The first half of a surrogate pair.
    let is_half = |&at: &usize| {
        matches!(
            string[at..],
            [_, b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _]
        )
    };
    last_escape(string).filter(is_half).unwrap_or(string.len())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_string_cut_anywhere_and_sent_in_any_pieces_stays_json() {
        let text = r#"{"a": "é\\\"\ud83d\ude00😀\n\\\\x\u00e9}]\\", "b": [1, {}]} rest"#;
        let whole = "é\\\"😀😀\n\\\\xé}]\\";
        for (longest, size) in (1..50).flat_map(|longest| [1, 2, 3, 100].map(|it| (longest, it))) {
            let mut abridger = Abridger::new(longest);
            let rest = text.as_bytes().chunks(size).flat_map(|piece| abridger.push(piece).to_vec());
            assert_eq!(Vec::from_iter(rest), b" rest");
            let read: Value = serde_json::from_slice(&abridger.take().unwrap()).unwrap();
            let kept = read["a"].as_str().unwrap();
            assert!(whole.starts_with(kept) && (longest < 40 || kept == whole), "{kept}");
            assert_eq!(read["b"], json!([1, {}]));
        }
    }

    #[test]
    fn only_the_ends_of_a_conversation_are_kept() {
        let messages = Vec::from_iter((0..20_000).map(|n| json!({"n": n, "messages": [1, 2]})));
        let text = json!({"x": {"messages": [1]}, "messages": messages, "model": "m"}).to_string();
        let mut abridger = Abridger::new(100).with_messages("messages", 1);
        abridger.push(text.as_bytes());
        assert_eq!(
            abridger.take().unwrap(),
            br#"{"x":{"messages":[1]},"messages":[],"model":"m"}"#
        );
        let Messages { first, last, bytes } = abridger.messages;
        assert_eq!(first, br#"{"n":0,"messages":[1,2]}"#);
        assert_eq!(last.back().unwrap(), br#"{"n":19999,"messages":[1,2]}"#);
        assert!(bytes < 2 * LAST_BYTES && last.len() > 1000);
    }
}
