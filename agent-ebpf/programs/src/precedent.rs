//! Remembering what a table made of a path's classes, so that the next file of the same classes
//! needs no walk through the diagrams.
//!
//! An outcome is kept only if nothing but those classes and the marks led to it.

use cerco_core::table::{Attribute, LANES, Table, header, slot};
use cerco_core::{Action, Outcome, decide, index};

use crate::judge::Judge;

/// Per buffer of the pool.
pub const PRECEDENTS: usize = 64;

const KEYED_GROUPS: u32 =
    Attribute::Path.group() | Attribute::Name.group() | slot::group(slot::MARKS);

/// The lanes of the path and of the name, two to a word.
type Classes = [u64; LANES];

#[repr(C)]
pub struct Precedent {
    /// The run's secret.
    run: u64,
    /// The table's version, the action and the marks.
    question: u64,
    classes: Classes,
    outcome: Outcome,
}

impl Judge {
    /// Leaves the table's word on the request, as it stands, in its `outcome`.
    #[inline(never)]
    pub fn consult(&mut self, action: u32) {
        let work = &mut *self.work;
        let marks = work.marks | work.gained;
        let version = self.table.word(header::VERSION as u32);
        let question = u64::from(version << 4 | action) << 32 | u64::from(marks);
        // SAFETY: the values start a request, which is aligned to words.
        let classes = unsafe { &*work.request.values.as_ptr().cast::<Classes>() };
        let mixed = classes[0].wrapping_add(classes[LANES / 2] << 16).wrapping_add(question >> 8);
        let place = index::<PRECEDENTS>((mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as u32);
        let precedent = &mut work.precedents[place];
        let asked = (precedent.run ^ self.run.secret) | (precedent.question ^ question);
        if classes.iter().zip(&precedent.classes).fold(asked, |all, (a, b)| all | (a ^ b)) == 0 {
            work.request.outcome = precedent.outcome;
            return;
        }
        (precedent.run, precedent.question, precedent.classes) = (self.run.secret, 0, *classes);
        // SAFETY: callers pass the number of an action.
        let action = unsafe { core::mem::transmute::<u8, Action>(action as u8) };
        decide(self.table, action, marks, &mut work.request);
        if work.request.outcome.consulted & !KEYED_GROUPS == 0 {
            (precedent.question, precedent.outcome) = (question, work.request.outcome);
        }
    }
}

const _: () = assert!(Attribute::Name.slot(0) == LANES, "the name's lanes follow the path's");
