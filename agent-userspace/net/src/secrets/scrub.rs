//! Swaps between real values and placeholders, in whole texts and in streams.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::search::Search;

/// A shorter run of Base64 would match by chance.
const MIN_BASE64: usize = 10;

/// With letters and digits, what most values and their encodings are made of.
const WORD_SIGNS: &[u8] = b"-_.~+/=%";

/// A real value and its stand-in, of the same length.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "[Vec<u8>; 2]", into = "[Vec<u8>; 2]")]
pub(crate) struct Swap {
    real: Arc<Search>,
    placeholder: Arc<[u8]>,
    /// Which bytes the real value has.
    bytes: Arc<[bool; 256]>,
}

impl From<[Vec<u8>; 2]> for Swap {
    fn from([real, placeholder]: [Vec<u8>; 2]) -> Self {
        Self::new(&real, &placeholder)
    }
}

impl From<Swap> for [Vec<u8>; 2] {
    fn from(swap: Swap) -> Self {
        [swap.real().to_vec(), swap.placeholder.to_vec()]
    }
}

impl Swap {
    /// Pads the placeholder if it is the shorter.
    pub(super) fn new(real: &[u8], placeholder: &[u8]) -> Self {
        let padded = placeholder.iter().copied().chain(std::iter::repeat(b'_'));
        let (placeholder, mut bytes) = (padded.take(real.len()).collect(), [false; 256]);
        real.iter().for_each(|byte| bytes[usize::from(*byte)] = true);
        Self { real: Search::new(real).into(), placeholder, bytes: bytes.into() }
    }

    pub(super) fn real(&self) -> &[u8] {
        self.real.value()
    }

    pub(super) fn conceal(&self, text: &mut [u8]) {
        overwrite(text, self.real(), &self.placeholder);
    }

    pub(super) fn reveal(&self, text: &mut [u8]) {
        overwrite(text, &self.placeholder, self.real());
    }

    /// This swap, and those for the value as it looks in JSON, in a URL and within Base64.
    pub(super) fn with_encodings(&self) -> Vec<Self> {
        let escaped = [
            escape(self.real(), |byte| b"\"\\".contains(&byte), backslash),
            escape(self.real(), |byte| b"\"\\/".contains(&byte), backslash),
            escape(self.real(), |byte| !crate::is_unreserved(byte), percent),
        ];
        let mut swaps = vec![self.clone()];
        for real in escaped {
            if swaps.iter().all(|swap| swap.real() != real) {
                swaps.push(Self::new(&real, &self.placeholder));
            }
        }
        // A value within Base64 starts at one of three offsets in a group.
        let encoded = (0..3).map(|offset| {
            Self::new(
                &within_base64(self.real(), offset),
                &within_base64(&self.placeholder, offset),
            )
        });
        swaps.extend(encoded.filter(|swap| swap.real().len() >= MIN_BASE64));
        swaps
    }
}

fn overwrite(text: &mut [u8], old: &[u8], new: &[u8]) {
    let mut at = 0;
    // Preparing a search costs the value's length, even in a short text.
    while text.len() - at >= old.len()
        && let Some(index) = memmem::find(&text[at..], old)
    {
        at += index + old.len();
        text[at - old.len()..at].copy_from_slice(new);
    }
}

fn escape(text: &[u8], special: fn(u8) -> bool, escaped: fn(u8) -> Vec<u8>) -> Vec<u8> {
    text.iter().flat_map(|&byte| if special(byte) { escaped(byte) } else { vec![byte] }).collect()
}

fn backslash(byte: u8) -> Vec<u8> {
    vec![b'\\', byte]
}

fn percent(byte: u8) -> Vec<u8> {
    format!("%{byte:02X}").into_bytes()
}

/// The Base64 characters that depend on `value` alone, when `offset` bytes precede it.
fn within_base64(value: &[u8], offset: usize) -> Vec<u8> {
    let encoded = STANDARD.encode([&vec![0; offset], value].concat());
    encoded.as_bytes()[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_vec()
}

/// Hides real values in one response. The output is as long as the input, and doesn't depend on
/// how that is split.
///
/// It holds back the stream's last word, whatever that is. If it held only what starts a real value,
/// a run that can steer an echo would see each right guess, and learn the value byte by byte.
#[derive(Clone, Default)]
pub(crate) struct Scrubber {
    swaps: Vec<Swap>,
    /// Of each swap's search.
    states: Vec<usize>,
    /// The end of the stream's last word so far, shorter than the longest value.
    held: VecDeque<u8>,
}

impl Scrubber {
    /// Where two values end at the same byte, the earlier swap is the one that shows.
    pub(super) fn new(swaps: Vec<Swap>) -> Self {
        Self { states: vec![0; swaps.len()], swaps, held: VecDeque::new() }
    }

    /// What hides `real`, besides all that `scrubber` hides.
    pub(crate) fn also(scrubber: Option<Self>, real: &[u8]) -> Self {
        let known = scrubber.into_iter().flat_map(|scrubber| scrubber.swaps);
        Self::new(known.chain(Swap::new(real, b"").with_encodings()).collect())
    }

    /// Also hides `real`, behind as much of `placeholder` as fits.
    pub(crate) fn hide(&mut self, real: &str, placeholder: &str) {
        let swaps = Swap::new(real.as_bytes(), placeholder.as_bytes()).with_encodings();
        swaps.into_iter().rev().for_each(|swap| self.prefer(swap));
    }

    /// Adds a swap before the others.
    pub(super) fn prefer(&mut self, swap: Swap) {
        self.swaps.insert(0, swap);
        self.states.insert(0, 0);
    }

    /// Scrubs a text that is complete, apart from the stream.
    pub(crate) fn whole(&self, text: &[u8]) -> Vec<u8> {
        let mut apart = Self::new(self.swaps.clone());
        [apart.push(text), apart.finish()].concat()
    }

    /// Whether a header's name, whose case is lost, holds a real value.
    pub(crate) fn is_in_name(&self, name: &str) -> bool {
        let (name, real) = (name.to_ascii_lowercase(), self.swaps.iter().map(Swap::real));
        real.filter(|real| real.len() <= name.len())
            .any(|real| memmem::find(name.as_bytes(), &real.to_ascii_lowercase()).is_some())
    }

    /// Takes the stream's next piece, and returns what is safe to pass on.
    pub(crate) fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let (mut found, before) = (Vec::new(), self.held.len());
        for (index, (swap, state)) in self.swaps.iter().zip(&mut self.states).enumerate() {
            swap.real.read(state, piece, |end| found.push((before + end, Reverse(index))));
        }
        self.held.extend(piece);
        // A value that lies within another is found first, and then overwritten with it.
        found.sort();
        for (end, Reverse(index)) in found {
            let placeholder = &self.swaps[index].placeholder;
            let place = self.held.range_mut(end - placeholder.len()..end);
            place.zip(&**placeholder).for_each(|(byte, new)| *byte = *new);
        }
        let longest = self.swaps.iter().map(|swap| swap.real().len()).max().unwrap_or(0);
        let most = longest.saturating_sub(1);
        let word = piece.iter().rev().take(most).take_while(|byte| self.is_in_word(**byte)).count();
        self.release(if word == piece.len() { most.min(before + word) } else { word })
    }

    fn is_in_word(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric()
            || WORD_SIGNS.contains(&byte)
            || self.swaps.iter().any(|swap| swap.bytes[usize::from(byte)])
    }

    /// Ends the stream, and returns what was held back.
    pub(crate) fn finish(&mut self) -> Vec<u8> {
        self.states.fill(0);
        self.release(0)
    }

    fn release(&mut self, kept: usize) -> Vec<u8> {
        let (length, (front, back)) = (self.held.len() - kept, self.held.as_slices());
        let from_front = length.min(front.len());
        let released = [&front[..from_front], &back[..length - from_front]].concat();
        self.held.drain(..length);
        released
    }
}

#[cfg(test)]
impl Scrubber {
    /// For pairs of a real value and its placeholder.
    pub(crate) fn of(pairs: &[(&str, &str)]) -> Self {
        let swaps = pairs.iter().map(|(real, fake)| Swap::new(real.as_bytes(), fake.as_bytes()));
        Self::new(swaps.flat_map(|swap| swap.with_encodings()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    /// Over two letters, values overlap themselves and each other in every way.
    #[test]
    fn fuzz_no_way_of_splitting_a_stream_lets_a_value_through() {
        fuzz::rounds(2000, |random| {
            let [long, short] =
                [14, 4].map(|most| format!("ab{}", fuzz::text(random, &["a", "b"], most)));
            let text = fuzz::text(random, &["a", "b", "b", "-", &long, &long[1..], &short], 20);
            let fakes = ["0123456789012345", "UVWXYZ"];
            let pairs = [(&*long, fakes[0]), (&*short, fakes[1])];
            let pairs = &pairs[..random.usize(1..=2)];
            let mut scrubber = Scrubber::of(pairs);
            let mut output = Vec::new();
            for piece in fuzz::pieces(random, text.as_bytes()) {
                output.extend(scrubber.push(piece));
                assert!(scrubber.held.len() < 2 * long.len().max(short.len()));
            }
            output.extend(scrubber.finish());
            assert_eq!(output, scrubber.whole(text.as_bytes()), "{pairs:?} {text}");
            let output = String::from_utf8(output).unwrap();
            assert_eq!(output.len(), text.len());
            assert!(pairs.iter().all(|(real, _)| !output.contains(real)), "{pairs:?} {text}");
            if let [(real, fake)] = pairs {
                assert_eq!(output, text.replace(real, &fake[..real.len()]));
            }
        });
    }

    #[test]
    fn a_value_within_another_is_replaced_with_it() {
        let scrubber = Scrubber::of(&[("my-secret-key", "ABCDEFGHIJKLM"), ("secret", "123456")]);
        assert_eq!(scrubber.whole(b"my-secret-key my-secret"), b"ABCDEFGHIJKLM my-123456");
    }

    /// The run chooses all of its Basic credentials but the secret. A search that began anew with
    /// each piece would not finish.
    #[test]
    fn a_long_value_that_repeats_itself_is_followed_byte_by_byte() {
        let real = [vec![b'A'; 100_000], vec![b'!']].concat();
        let mut scrubber = Scrubber::new(vec![Swap::new(&real, b"")]);
        let stream = [&real[..50_000], &real].concat();
        let mut output = Vec::from_iter(stream.chunks(1).flat_map(|byte| scrubber.push(byte)));
        output.extend(scrubber.finish());
        assert!(output == [vec![b'A'; 50_000], vec![b'_'; real.len()]].concat());
    }

    #[test]
    fn only_the_last_word_is_held_back() {
        let mut scrubber = Scrubber::of(&[("secret-value", "placeholder!")]);
        assert_eq!(scrubber.push(b"data: one\n\n"), b"data: one\n\n");
        assert_eq!(scrubber.push(br#"{"a":"b"}"#), br#"{"a":"b"}"#);
        assert_eq!(scrubber.push(b"data: secr"), b"data: ");
        assert_eq!(scrubber.push(b"et-value\n\n"), b"placeholder!\n\n");
    }

    #[test]
    fn fuzz_what_is_held_back_tells_nothing_of_the_value() {
        fuzz::rounds(500, |random| {
            let text = fuzz::text(random, &["secret", "sec", "valu", "other", "-", " ", "x"], 12);
            let mut both = ["secret-value0", "other-value10"].map(|it| Scrubber::of(&[(it, "")]));
            for piece in fuzz::pieces(random, text.as_bytes()) {
                let [one, other] = both.each_mut().map(|scrubber| scrubber.push(piece));
                assert_eq!(one, other, "{text}");
            }
        });
    }

    #[test]
    fn common_encodings_are_hidden() {
        let scrubber = Scrubber::of(&[("wJalr/K7MDENG+bPx", "aaaaaaaaaaaaaaaaa")]);
        assert_eq!(scrubber.whole(br"wJalr\/K7MDENG+bPx"), b"aaaaaaaaaaaaaaaaa_");
        assert_eq!(scrubber.whole(b"wJalr%2FK7MDENG%2BbPx"), b"aaaaaaaaaaaaaaaaa____");
        for user in ["u:", "us:", "use:"] {
            let encoded = STANDARD.encode(format!("{user}wJalr/K7MDENG+bPx and more"));
            let decoded = STANDARD.decode(scrubber.whole(encoded.as_bytes())).unwrap();
            assert!(memmem::find(&decoded, b"aaaaaaaaaaaaaaa").is_some());
        }
    }
}
