//! Finds a value in a stream, at a cost that is linear however the stream is split.

use memchr::memmem::Finder;

/// This much of a value is looked for with vector instructions, and the rest byte by byte.
const START: usize = 8;

/// A Knuth-Morris-Pratt search. Its state is how many bytes of the value the stream ends with.
pub(super) struct Search {
    value: Vec<u8>,
    start: Finder<'static>,
    /// Per state, the next shorter one that also holds.
    fallbacks: Vec<u32>,
}

impl Search {
    /// `value` is not empty.
    pub(super) fn new(value: &[u8]) -> Self {
        let start = Finder::new(&value[..value.len().min(START)]).into_owned();
        let mut search = Self { value: value.into(), start, fallbacks: vec![0, 0] };
        let mut state = 0;
        for &byte in &value[1..] {
            state = search.next(state, byte);
            search.fallbacks.push(state as u32);
        }
        search
    }

    pub(super) fn value(&self) -> &[u8] {
        &self.value
    }

    fn next(&self, mut state: usize, byte: u8) -> usize {
        while state > 0 && self.value[state] != byte {
            state = self.fallbacks[state] as usize;
        }
        state + usize::from(self.value[state] == byte)
    }

    /// Reads `piece` from `state` on, and gives `found` the end of each occurrence. One that
    /// overlaps the last is passed over.
    pub(super) fn read(&self, state: &mut usize, piece: &[u8], mut found: impl FnMut(usize)) {
        let (mut at, start) = (0, self.start.needle().len());
        while at < piece.len() {
            if *state == 0 && piece.len() - at >= start {
                match self.start.find(&piece[at..]) {
                    Some(index) => (at, *state) = (at + index + start, start),
                    None => at = piece.len() + 1 - start,
                }
            } else {
                (at, *state) = (at + 1, self.next(*state, piece[at]));
            }
            if *state == self.value.len() {
                *state = 0;
                found(at);
            }
        }
    }
}
