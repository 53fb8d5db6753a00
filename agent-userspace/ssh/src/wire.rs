//! SSH's encoding of numbers and strings, and the agent protocol's messages.

use std::io::{self, ErrorKind, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use ring::digest::{SHA256, digest};

pub(crate) const FAILURE: u8 = 5;
pub(crate) const SUCCESS: u8 = 6;
pub(crate) const LIST: u8 = 11;
pub(crate) const KEYS: u8 = 12;
pub(crate) const SIGN: u8 = 13;
pub(crate) const SIGNATURE: u8 = 14;
pub(crate) const EXTENSION: u8 = 27;

/// As in OpenSSH's own agent.
const MOST_BYTES: u32 = 256 << 10;

/// What is left of a message.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub(crate) fn number(&mut self) -> Option<u32> {
        self.0.split_off(..4)?.try_into().ok().map(u32::from_be_bytes)
    }

    pub(crate) fn long_number(&mut self) -> Option<u64> {
        Some(u64::from(self.number()?) << 32 | u64::from(self.number()?))
    }

    pub(crate) fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.0.split_off(..length as usize)
    }

    pub(crate) fn strings<const N: usize>(&mut self) -> Option<[&'a [u8]; N]> {
        (0..N).map(|_| self.string()).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// Fails if anything is left.
    pub(crate) fn end(self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}

/// Each part, after its length.
pub(crate) fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat()).collect()
}

/// `InvalidData` is a message that is too long.
pub(crate) fn receive(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = Some(u32::from_be_bytes(length)).filter(|length| *length <= MOST_BYTES);
    let mut message = vec![0; length.ok_or(ErrorKind::InvalidData)? as usize];
    stream.read_exact(&mut message).map(|()| message)
}

pub(crate) fn send(mut stream: impl Write, message: &[u8]) -> io::Result<()> {
    stream.write_all(&strings(&[message]))
}

pub(crate) fn ask(mut stream: impl Read + Write, message: &[u8]) -> io::Result<Vec<u8>> {
    send(&mut stream, message).and_then(|()| receive(stream))
}

/// Each key and its comment, in an answer to [`LIST`].
pub(crate) fn listed(answer: &[u8]) -> Vec<[&[u8]; 2]> {
    let mut reader = Reader(answer);
    let count = reader.byte().filter(|kind| *kind == KEYS).and_then(|_| reader.number());
    (0..count.unwrap_or(0)).map_while(|_| reader.strings()).collect()
}

/// The key in a line that starts `TYPE BASE64`.
pub(crate) fn public_key(line: &str) -> Option<Vec<u8>> {
    let mut words = line.split_whitespace();
    let (kind, key) = (words.next()?, STANDARD.decode(words.next()?).ok()?);
    (Reader(&key).string()? == kind.as_bytes()).then_some(key)
}

/// The inverse of [`public_key`].
pub(crate) fn public_key_line(key: &[u8]) -> String {
    let kind = String::from_utf8_lossy(Reader(key).string().unwrap_or_default());
    format!("{kind} {}\n", STANDARD.encode(key))
}

/// As `ssh-add -l` shows it.
pub(crate) fn fingerprint(key: &[u8]) -> String {
    format!("SHA256:{}", STANDARD_NO_PAD.encode(digest(&SHA256, key)))
}
