//! Scrubs the frames that a WebSocket server sends, and keeps their boundaries.

use std::collections::VecDeque;
use std::io;

use crate::secrets::Scrubber;

const FINAL: u8 = 0x80;
/// Set by extensions such as compression, which the proxy keeps the server from choosing.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
const MAX_CONTROL_PAYLOAD: u8 = 125;
/// Frames that may queue behind the possible start of a secret.
const MAX_WAITING: usize = 1024;

/// A frame's head, or a whole control frame, and how much payload follows it.
struct Waiting {
    head: Vec<u8>,
    payload: u64,
}

pub(super) struct FrameScrubber {
    scrubber: Scrubber,
    /// The head that is being read.
    head: Vec<u8>,
    /// What is left to read of the current data frame.
    unread: u64,
    ends_message: bool,
    waiting: VecDeque<Waiting>,
    /// Scrubbed payload of the waiting frames.
    scrubbed: VecDeque<u8>,
}

impl FrameScrubber {
    pub(super) fn new(scrubber: Scrubber) -> Self {
        Self {
            scrubber,
            head: Vec::new(),
            unread: 0,
            ends_message: false,
            waiting: VecDeque::new(),
            scrubbed: VecDeque::new(),
        }
    }

    /// Queues the frame whose head is being read, if the head is complete.
    fn try_start_frame(&mut self) -> io::Result<()> {
        let [flags, size, ref rest @ ..] = self.head[..] else { return Ok(()) };
        let control = flags & CONTROL != 0;
        let unreadable = flags & RESERVED != 0 || size & MASKED != 0;
        if unreadable || control && size > MAX_CONTROL_PAYLOAD || self.waiting.len() > MAX_WAITING {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let expected = match size {
            _ if control => usize::from(size),
            126 => 2,
            127 => 8,
            _ => 0,
        };
        if rest.len() < expected {
            return Ok(());
        }
        let frame = if control {
            Waiting { head: [&[flags, size], &*self.scrubber.whole(rest)].concat(), payload: 0 }
        } else {
            let extended = rest.iter().map(|&byte| u64::from(byte)).reduce(|sum, b| sum << 8 | b);
            self.unread = extended.unwrap_or(size.into());
            self.ends_message = flags & FINAL != 0;
            Waiting { head: self.head.clone(), payload: self.unread }
        };
        self.waiting.push_back(frame);
        self.head.clear();
        Ok(())
    }

    fn release(&mut self, output: &mut Vec<u8>) {
        while let Some(frame) = self.waiting.front_mut() {
            let ready = frame.payload.min(self.scrubbed.len() as u64);
            output.append(&mut frame.head);
            output.extend(self.scrubbed.drain(..ready as usize));
            frame.payload -= ready;
            if frame.payload > 0 {
                break;
            }
            self.waiting.pop_front();
        }
    }

    /// Replaces `chunk` with the scrubbed bytes that are ready to be sent.
    pub(super) fn apply(&mut self, chunk: &mut Vec<u8>) -> io::Result<()> {
        let mut output = Vec::with_capacity(chunk.len());
        let mut input = &chunk[..];
        while let Some(&byte) = input.first() {
            let taken = if self.unread == 0 {
                self.head.push(byte);
                self.try_start_frame()?;
                1
            } else {
                let payload = &input[..self.unread.min(input.len() as u64) as usize];
                self.unread -= payload.len() as u64;
                self.scrubbed.extend(self.scrubber.push(payload));
                payload.len()
            };
            input = &input[taken..];
            if self.unread == 0 && std::mem::take(&mut self.ends_message) {
                self.scrubbed.extend(self.scrubber.finish());
            }
            self.release(&mut output);
        }
        chunk.clear();
        chunk.append(&mut output);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
