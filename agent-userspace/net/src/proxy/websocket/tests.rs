use fastrand::Rng;

use super::*;
use crate::fuzz;

const REAL: &str = "ababac";
const PLACEHOLDER: &str = "123456";

/// With its length in the first of three forms, or in a longer one than it needs.
fn frame(flags: u8, form: usize, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u64).to_be_bytes();
    let size = match form {
        0 if payload.len() < 126 => length[7..].to_vec(),
        0 | 1 => [&[126], &length[6..]].concat(),
        _ => [&[127], &length[..]].concat(),
    };
    [&[flags], &size[..], payload].concat()
}

/// What a server sends, and what the run must get: the same frames, of the scrubbed messages.
fn conversation(random: &mut Rng) -> [Vec<u8>; 2] {
    let text = |random: &mut Rng, most| {
        let text = fuzz::text(random, &["a", "ab", "c", "-", REAL], most);
        [text.clone(), text.replace(REAL, PLACEHOLDER)].map(String::into_bytes)
    };
    let mut streams = [Vec::new(), Vec::new()];
    for _ in 0..random.usize(1..4) {
        let (message, mut at, mut ended) = (text(random, 80), 0, false);
        while !ended {
            let end = (at + fuzz::pick(random, &[0, 1, 2, 5, 130])).min(message[0].len());
            ended = end == message[0].len() && random.bool();
            let (flags, form) =
                (if ended { FINAL } else { 0 } | u8::from(at == 0), random.usize(..3));
            let ping = (random.u8(..4) == 0).then(|| text(random, 20));
            for (side, stream) in streams.iter_mut().enumerate() {
                stream.extend(frame(flags, form, &message[side][at..end]));
                stream.extend(ping.iter().flat_map(|ping| frame(FINAL | 9, 0, &ping[side])));
            }
            at = end;
        }
    }
    streams
}

/// None if the connection is cut.
fn relayed(pieces: &[&[u8]]) -> Option<Vec<u8>> {
    let (mut filter, mut output) =
        (FrameScrubber::new(Scrubber::of(&[(REAL, PLACEHOLDER)])), vec![]);
    for piece in pieces {
        let mut chunk = piece.to_vec();
        filter.apply(&mut chunk).ok()?;
        output.extend(chunk);
    }
    Some(output)
}

#[test]
fn fuzz_frames_keep_their_shape_and_lose_the_secret() {
    fuzz::rounds(400, |random| {
        let [mut sent, expected] = conversation(random);
        assert_eq!(relayed(&fuzz::pieces(random, &sent)), Some(expected));

        fuzz::damage(random, &mut sent);
        let whole = relayed(&[&sent]);
        assert_eq!(relayed(&fuzz::pieces(random, &sent)), whole);
        let mut pairs = whole.iter().flatten().zip(&sent);
        assert!(pairs.all(|(got, sent)| got == sent || PLACEHOLDER.as_bytes().contains(got)));
    });
}

#[test]
fn frames_do_not_pile_up_behind_the_start_of_a_secret() {
    let stream = [frame(1, 0, b"aba"), frame(FINAL | 9, 0, b"").repeat(2 * MAX_WAITING)];
    assert_eq!(relayed(&[&stream.concat()]), None);
}
