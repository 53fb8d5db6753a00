//! What a block of events may contain, so that a search can skip it. It stands in for indexes,
//! which would double both the size of an event and the time to store it.

use std::sync::Arc;

use cerco_core::Action;
use cerco_core::event::Verdict;

use crate::Event;
use crate::text::fingerprint;

/// Events per block.
pub(crate) const BLOCK: u64 = 1024;

/// Two Bloom filters: one for callers and rules, then one for pieces of resources. Two fit a page.
pub(crate) const BYTES: usize = 1920;
const CALLER_BITS: u64 = 384 * 8;
const RESOURCE_BITS: u64 = BYTES as u64 * 8 - CALLER_BITS;

/// Something that events can be searched by.
#[derive(Clone, Copy)]
pub(crate) enum Term<'a> {
    Pid(u32),
    Process(u64),
    Rule(&'a str),
    InProgram(&'a [u8]),
    InResource(&'a [u8]),
}

impl Term<'_> {
    /// Calls `bit` with each bit that is set in a block that has the term.
    pub(crate) fn bits(self, mut bit: impl FnMut(usize)) {
        let spread =
            |key: u64, size: u64| ((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * size) >> 32;
        let mut whole = |key: u64| {
            bit(spread(key, CALLER_BITS) as usize);
            bit(spread(key.wrapping_mul(0xff51_afd7_ed55_8ccd) >> 7, CALLER_BITS) as usize);
        };
        let (text, first, size) = match self {
            Self::Pid(pid) => return whole(u64::from(pid) << 1),
            Self::Process(process) => return whole(process << 1 | 1),
            Self::Rule(id) => return whole(fingerprint(id)),
            Self::InProgram(text) => (text, 0, CALLER_BITS),
            Self::InResource(text) => (text, CALLER_BITS, RESOURCE_BITS),
        };
        // Every run of three bytes, and in a resource every run of five too.
        let mut window = 0_u64;
        for (index, &byte) in text.iter().enumerate() {
            window = window << 8 | u64::from(byte);
            if index >= 2 {
                bit((first + spread(window & 0xff_ffff, size)) as usize);
            }
            if index >= 4 && first != 0 {
                bit((first + spread(window & 0xff_ffff_ffff, size)) as usize);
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
        let bits = &mut self.bits;
        let mut set = |term: Term<'_>| term.bits(|bit| bits[bit / 8] |= 1 << (bit % 8));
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
        let resource = event.resource.as_bytes();
        let words = resource.as_chunks::<8>().0.iter().zip(self.resource.as_chunks::<8>().0);
        let shared = words.take_while(|(new, old)| new == old).count() * 8;
        set(Term::InResource(&resource[shared.saturating_sub(4)..]));
        self.resource.clear();
        self.resource.extend_from_slice(resource);
    }
}
