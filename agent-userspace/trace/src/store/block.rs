//! What a block of events may contain, so that a search can skip it. It stands in for indexes,
//! which would double both the size of an event and the time to store it.

use std::sync::Arc;

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_core::story::fingerprint;

use crate::Event;

/// Events per block.
pub(crate) const BLOCK: u64 = 1024;

/// One of a block's Bloom filters.
#[derive(Clone, Copy)]
pub(crate) struct Bloom {
    first_byte: u64,
    bytes: u64,
    bits_per_key: u32,
}

/// Processes, programs and rules.
const CALLERS: Bloom = Bloom { first_byte: 0, bytes: 384, bits_per_key: 2 };
/// Runs of three bytes in resources. A short search has few, so each must count.
const TRIPLES: Bloom = Bloom { first_byte: 384, bytes: 1792, bits_per_key: 3 };
/// Runs of five, which tell generated names apart.
const QUINTUPLES: Bloom = Bloom { first_byte: 2176, bytes: 1728, bits_per_key: 1 };

/// With this many, a block's row fills a page.
const BYTES: usize = 3904;

impl Bloom {
    /// The bits of `key`. They differ by block, so that no search is unlucky in all of them.
    #[inline(always)]
    fn bits(self, key: u64, block: u64, mut visit: impl FnMut(usize, u8)) {
        let mixed = (key ^ block << 41).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut hash = (mixed ^ mixed >> 32).wrapping_mul(0xff51_afd7_ed55_8ccd);
        let mut left = self.bits_per_key;
        while left > 0 {
            let bit = ((hash >> 44) * self.bytes * 8) >> 20;
            visit((self.first_byte + bit / 8) as usize, 1 << (bit % 8));
            (hash, left) = (hash << 20, left - 1);
        }
    }

    /// Whether the block numbered `block`, whose filters are `bytes`, may have `key`.
    pub(crate) fn may_have(self, key: u64, block: u64, bytes: &[u8]) -> bool {
        let mut all = true;
        self.bits(key, block, |at, bit| all &= bytes.get(at).is_none_or(|byte| byte & bit != 0));
        all
    }
}

/// Something that events can be searched by.
#[derive(Clone, Copy)]
pub(crate) enum Term<'a> {
    Pid(u32),
    Process(u64),
    Call(u64),
    Rule(&'a str),
    InProgram(&'a [u8]),
    InResource(&'a [u8]),
}

impl Term<'_> {
    /// Calls `key` with each key that a block with this term has.
    #[inline(always)]
    pub(crate) fn keys(self, mut key: impl FnMut(Bloom, u64)) {
        let (text, is_resource) = match self {
            Self::Pid(pid) => return key(CALLERS, 1 << 40 | u64::from(pid)),
            Self::Process(process) => return key(CALLERS, 1 << 39 | process),
            Self::Call(call) => return key(CALLERS, 1 << 41 | call),
            Self::Rule(id) => return key(CALLERS, fingerprint(id)),
            Self::InProgram(text) => (text, false),
            Self::InResource(text) => (text, true),
        };
        let (mut window, mut length, mut digits) = (0_u64, 0, 0);
        for &byte in text {
            (window, length) = (window << 8 | u64::from(byte), length + 1);
            digits = if byte.is_ascii_hexdigit() { digits + 1 } else { 0 };
            // Hashes in names would fill a filter with triples of digits.
            match (length >= 3 && digits < 3, is_resource) {
                (true, true) => key(TRIPLES, window & 0xff_ffff),
                (true, false) => key(CALLERS, window & 0xff_ffff),
                _ => {}
            }
            if length >= 5 && is_resource {
                key(QUINTUPLES, window & 0xff_ffff_ffff);
            }
        }
    }
}

/// The bit of [`Block::kinds`] for events of one action and decision.
pub(crate) fn kind(action: Action, decision: Verdict) -> i64 {
    1 << (action as u32 * 3 + decision as u32)
}

pub(crate) struct Block {
    pub(crate) first: i64,
    pub(crate) last: i64,
    pub(crate) kinds: i64,
    pub(crate) bits: Box<[u8; BYTES]>,
    /// Of the event before: what the next has in common with it is in the filters already.
    resource: Vec<u8>,
    caller: Option<(u64, Arc<str>)>,
    ruling: u64,
}

impl Default for Block {
    fn default() -> Self {
        let bits = Box::new([0; BYTES]);
        Self {
            first: i64::MAX,
            last: i64::MIN,
            kinds: 0,
            bits,
            resource: vec![],
            caller: None,
            ruling: 0,
        }
    }
}

impl Block {
    pub(crate) fn add(&mut self, event: &Event, offset: i64) {
        let (bits, block) = (&mut self.bits, event.seq.div_ceil(BLOCK));
        let mut set = |term: Term<'_>| {
            term.keys(|bloom, key| bloom.bits(key, block, |at, bit| bits[at] |= bit));
        };
        self.first = self.first.min(offset);
        self.last = self.last.max(offset);
        if self.ruling != event.ruling.number {
            self.ruling = event.ruling.number;
            self.kinds |= kind(event.ruling.action, event.ruling.decision);
            event.ruling.rules.iter().for_each(|id| set(Term::Rule(id)));
        }
        let same = |(process, program): &(u64, Arc<str>)| {
            *process == event.process && Arc::ptr_eq(program, &event.program)
        };
        if !self.caller.as_ref().is_some_and(same) {
            self.caller = Some((event.process, event.program.clone()));
            set(Term::Pid(event.pid));
            set(Term::Process(event.process));
            set(Term::InProgram(event.program.as_bytes()));
        }
        event.call.into_iter().for_each(|call| set(Term::Call(call)));
        let resource = event.resource.as_bytes();
        let words = resource.as_chunks::<8>().0.iter().zip(self.resource.as_chunks::<8>().0);
        let shared = words.take_while(|(new, old)| new == old).count() * 8;
        let rest = resource[shared..].iter().zip(&self.resource[shared..]);
        let shared = shared + rest.take_while(|(new, old)| new == old).count();
        set(Term::InResource(&resource[shared.saturating_sub(4)..]));
        self.resource.clear();
        self.resource.extend_from_slice(resource);
    }
}
