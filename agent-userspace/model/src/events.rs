//! Splits an answer's bytes into events: server-sent ones, or JSON texts alone or in an array.

use crate::abridge::Abridger;
use crate::answer::LONGEST_STRING;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Nothing but blanks has come. Servers' content types can't be relied on.
    #[default]
    Unknown,
    Events,
    Object,
    Array,
    /// Each message of a WebSocket is one event.
    Messages,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    /// So far it has this many bytes of `data:`.
    Start(usize),
    Data,
    Other,
}

pub(crate) struct Events {
    pub(crate) framing: Framing,
    line: Line,
    /// Whether the last byte was a CR, which an LF may follow.
    is_after_return: bool,
    is_in_text: bool,
    abridger: Abridger,
}

/// An event's data, abridged. None if it was too large.
pub(crate) type Data = Option<Vec<u8>>;

impl Events {
    pub(crate) fn new(framing: Framing) -> Self {
        let abridger = Abridger::new(LONGEST_STRING);
        Self { framing, line: Line::Start(0), is_after_return: false, is_in_text: false, abridger }
    }

    /// Takes `input` up to the end of an event, if one ends in it.
    pub(crate) fn next(&mut self, input: &mut &[u8]) -> Option<Data> {
        while let Some((&byte, rest)) = input.split_first() {
            match self.framing {
                // Blanks, or a byte-order mark.
                Framing::Unknown if byte.is_ascii_whitespace() || !byte.is_ascii() => *input = rest,
                Framing::Unknown if byte == b'{' => self.framing = Framing::Object,
                Framing::Unknown if byte == b'[' => self.framing = Framing::Array,
                Framing::Unknown => self.framing = Framing::Events,
                Framing::Events => {
                    if self.ends_event(input) {
                        return Some(self.abridger.take());
                    }
                }
                Framing::Messages => {
                    self.abridger.push(std::mem::take(input));
                    return Some(self.abridger.take());
                }
                _ if !self.is_in_text && byte != b'{' => *input = rest,
                _ => {
                    *input = self.abridger.push(input);
                    self.is_in_text = !self.abridger.is_complete();
                    if !self.is_in_text {
                        return Some(self.abridger.take());
                    }
                }
            }
        }
        None
    }

    /// The event that the stream ended in the middle of. Some clients take it.
    pub(crate) fn rest(&mut self) -> Data {
        self.abridger.take()
    }

    /// Takes some of a line, and says whether it was a blank one.
    fn ends_event(&mut self, input: &mut &[u8]) -> bool {
        const FIELD: &[u8] = b"data:";
        let (byte, before) = (input[0], self.line);
        let is_second_half =
            std::mem::replace(&mut self.is_after_return, byte == b'\r') && byte == b'\n';
        let mut taken = 1;
        match before {
            _ if byte == b'\r' || byte == b'\n' => self.line = Line::Start(0),
            Line::Start(4) if byte == b':' => self.line = Line::Data,
            Line::Start(length) if FIELD[length] == byte => self.line = Line::Start(length + 1),
            Line::Start(_) => self.line = Line::Other,
            Line::Data | Line::Other => {
                taken = memchr::memchr2(b'\r', b'\n', input).unwrap_or(input.len());
                if before == Line::Data {
                    self.abridger.push(&input[..taken]);
                }
            }
        }
        if input.starts_with(b"\r\n") {
            (taken, self.is_after_return) = (2, false);
        }
        *input = &input[taken..];
        (byte == b'\r' || byte == b'\n') && before == Line::Start(0) && !is_second_half
    }
}
