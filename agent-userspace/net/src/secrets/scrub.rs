//! Swaps between real values and placeholders, in whole texts and in streams.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;

/// A shorter run of Base64 would match by chance.
const MIN_BASE64: usize = 10;

/// A real value and its stand-in, of the same length.
#[derive(Clone)]
pub(crate) struct Swap {
    real: Arc<[u8]>,
    placeholder: Arc<[u8]>,
}

impl Swap {
    /// Pads the placeholder if it is the shorter.
    pub(super) fn new(real: &[u8], placeholder: &[u8]) -> Self {
        let padded = placeholder.iter().copied().chain(std::iter::repeat(b'_'));
        Self { real: real.into(), placeholder: padded.take(real.len()).collect() }
    }

    pub(super) fn real(&self) -> &[u8] {
        &self.real
    }

    pub(super) fn conceal(&self, text: &mut [u8]) {
        overwrite(text, &self.real, &self.placeholder);
    }

    pub(super) fn reveal(&self, text: &mut [u8]) {
        overwrite(text, &self.placeholder, &self.real);
    }

    /// This swap, and those for the value as it looks in JSON, in a URL and within Base64.
    pub(super) fn with_encodings(&self) -> Vec<Self> {
        let escaped = [
            escape(&self.real, |byte| b"\"\\".contains(&byte), backslash),
            escape(&self.real, |byte| b"\"\\/".contains(&byte), backslash),
            escape(&self.real, |byte| !crate::is_unreserved(byte), percent),
        ];
        let mut swaps = vec![self.clone()];
        for real in escaped {
            if swaps.iter().all(|swap| *swap.real != real) {
                swaps.push(Self::new(&real, &self.placeholder));
            }
        }
        // A value within Base64 starts at one of three offsets in a group.
        let encoded = (0..3).map(|offset| {
            Self::new(&within_base64(&self.real, offset), &within_base64(&self.placeholder, offset))
        });
        swaps.extend(encoded.filter(|swap| swap.real.len() >= MIN_BASE64));
        swaps
    }

    /// Where an end of `text` starts that more bytes could complete to the real value.
    fn unfinished(&self, text: &[u8]) -> Option<usize> {
        let from = (text.len() + 1).saturating_sub(self.real.len());
        memchr::memchr_iter(*self.real.first()?, text.get(from..)?)
            .map(|index| from + index)
            .find(|&start| self.real.starts_with(&text[start..]))
    }
}

fn overwrite(text: &mut [u8], old: &[u8], new: &[u8]) {
    let mut at = 0;
    while let Some(index) = memmem::find(&text[at..], old) {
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

/// Hides real values in one response. The output is as long as the input.
pub(crate) struct Scrubber {
    swaps: Vec<Swap>,
    /// The end of the stream so far, if it may be the start of a real value.
    held: Vec<u8>,
}

impl Scrubber {
    pub(super) fn new(swaps: Vec<Swap>) -> Self {
        Self { swaps, held: Vec::new() }
    }

    /// Adds a swap that is tried before the others.
    pub(super) fn prefer(&mut self, swap: Swap) {
        self.swaps.insert(0, swap);
    }

    /// Scrubs a text that is complete, apart from the stream.
    pub(crate) fn whole(&self, text: &[u8]) -> Vec<u8> {
        let mut text = text.to_vec();
        self.swaps.iter().for_each(|swap| swap.conceal(&mut text));
        text
    }

    /// Whether a header's name, whose case is lost, holds a real value.
    pub(crate) fn is_in_name(&self, name: &str) -> bool {
        self.swaps.iter().any(|swap| {
            name.as_bytes().windows(swap.real.len()).any(|w| w.eq_ignore_ascii_case(&swap.real))
        })
    }

    /// Takes the stream's next piece, and returns what is safe to pass on.
    pub(crate) fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(piece);
        // The end stays as it is for now: a short value may lie within an unfinished longer one.
        let cut = self.outside_any_value(&text, self.finished(&text));
        self.swaps.iter().for_each(|swap| swap.conceal(&mut text[..cut]));
        self.held = text.split_off(cut.min(self.finished(&text)));
        text
    }

    /// How much of `text` comes before any value that more bytes could complete.
    fn finished(&self, text: &[u8]) -> usize {
        self.swaps.iter().filter_map(|swap| swap.unfinished(text)).min().unwrap_or(text.len())
    }

    /// Moves a cut forward until it splits no complete value.
    fn outside_any_value(&self, text: &[u8], mut cut: usize) -> usize {
        let end_of_split_value = |cut: usize| {
            self.swaps.iter().find_map(|swap| {
                let from = (cut + 1).saturating_sub(swap.real.len());
                let start = from + memmem::find(&text[from..], &swap.real)?;
                (start < cut).then(|| start + swap.real.len())
            })
        };
        while let Some(end) = end_of_split_value(cut) {
            cut = end;
        }
        cut
    }

    /// Ends the stream, and returns what was held back.
    pub(crate) fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        self.whole(&held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubber(pairs: &[(&str, &str)]) -> Scrubber {
        let swaps = pairs.iter().map(|(real, fake)| Swap::new(real.as_bytes(), fake.as_bytes()));
        Scrubber::new(swaps.flat_map(|swap| swap.with_encodings()).collect())
    }

    #[test]
    fn no_way_of_splitting_a_stream_lets_a_value_through() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut scrubber = scrubber(&[("abaabab", "1234567"), ("bbabba", "UVWXYZ")]);
            let text: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(b'a'..=b'b')).collect();
            let mut output = Vec::new();
            for piece in text.chunks(random.usize(1..12)) {
                output.extend(scrubber.push(piece));
                assert!(scrubber.held.len() < 12);
            }
            output.extend(scrubber.finish());
            let output = String::from_utf8(output).unwrap();
            assert_eq!(output.len(), text.len());
            assert!(!output.contains("abaabab") && !output.contains("bbabba"), "{output}");
        }
    }

    #[test]
    fn only_a_possible_start_is_held_back() {
        let mut scrubber = scrubber(&[("secret-value", "placeholder!")]);
        assert_eq!(scrubber.push(b"data: one\n\n"), b"data: one\n\n");
        assert_eq!(scrubber.push(b"data: secr"), b"data: ");
        assert_eq!(scrubber.push(b"et-value\n\n"), b"placeholder!\n\n");
    }

    #[test]
    fn common_encodings_are_hidden() {
        let scrubber = scrubber(&[("wJalr/K7MDENG+bPx", "aaaaaaaaaaaaaaaaa")]);
        assert_eq!(scrubber.whole(br"wJalr\/K7MDENG+bPx"), b"aaaaaaaaaaaaaaaaa_");
        assert_eq!(scrubber.whole(b"wJalr%2FK7MDENG%2BbPx"), b"aaaaaaaaaaaaaaaaa____");
        for user in ["u:", "us:", "use:"] {
            let encoded = STANDARD.encode(format!("{user}wJalr/K7MDENG+bPx and more"));
            let decoded = STANDARD.decode(scrubber.whole(encoded.as_bytes())).unwrap();
            assert!(memmem::find(&decoded, b"aaaaaaaaaaaaaaa").is_some());
        }
    }
}
