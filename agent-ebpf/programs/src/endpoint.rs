//! Judging an address and port, under each name that the run has for the address.

use cerco_core::kernel::{BindingKey, MAX_NAMES, flag};
use cerco_core::table::{Attribute, leaf};
use cerco_core::{Action, MAX_PATH, Outcome, Step, index, repeat};

use crate::authorizer::{Authorizer, Buffer, FIRST};
use crate::maps::{NAMES, found};
use crate::memory::Pointer;

impl Authorizer {
    /// Decides `action` on `scratch.choice.endpoint`. Leaves the outcome in the request, and the
    /// endpoint in the first line. A forbid on any name wins, and then a permit on any.
    #[inline(never)]
    pub fn decide_endpoint(&mut self, action: Action) {
        let scratch = &mut *self.scratch;
        let endpoint = &scratch.choice.endpoint;
        scratch.request.set_endpoint(&endpoint.address, endpoint.port, endpoint.protocol);
        scratch.request.set_same_run(endpoint.same_run);
        let tail = &mut scratch.lines[FIRST as usize].tail;
        (tail.address, tail.context) = (endpoint.address, endpoint.same_run.into());
        tail.numbers = [endpoint.port.into(), endpoint.protocol as u32];
        (scratch.choice.turn, scratch.choice.gained) = (0, 0);
        scratch.choice.inspected = (self.run.flags & flag::INSPECT_ALL) as u32;
        repeat(if action == Action::Connect { 1 + MAX_NAMES } else { 1 }, || {
            if !self.load_name(self.scratch.choice.turn) {
                return Step::Stop;
            }
            let name = &self.scratch.lines[FIRST as usize].name;
            let (text, range) = (Buffer::on(name.text.as_ptr()), (name.start, MAX_PATH as u32));
            self.scratch.request.classify(self.table, Attribute::Host, text, range);
            self.decide(action as u32);
            self.combine_outcomes();
            Step::Next
        });
        self.load_name(self.scratch.choice.name);
        let scratch = &mut *self.scratch;
        scratch.request.outcome = scratch.choice.outcome;
        if scratch.choice.outcome.allowed() {
            scratch.request.outcome.gained = scratch.choice.gained;
        }
    }

    /// Puts the address's name with this number in the first line, if there is one.
    #[inline(never)]
    fn load_name(&mut self, number: u32) -> bool {
        let name = &mut self.scratch.lines[FIRST as usize].name;
        name.start = MAX_PATH as u32;
        if number == 0 {
            return true;
        }
        let address = self.scratch.choice.endpoint.address;
        let key = BindingKey { slot: self.run.slot as u16, index: number as u16 - 1, address };
        let Some(binding) = found(NAMES.get_ptr_mut(key)) else { return false };
        name.start -= u32::from(binding.length);
        let target = name.text.as_mut_ptr().wrapping_add(index::<MAX_PATH>(name.start));
        Pointer::to(&binding.host).copy_to(target, index::<256>(binding.length.into()));
        self.scratch.choice.inspected |= u32::from(binding.inspected);
        true
    }

    #[inline(always)]
    fn combine_outcomes(&mut self) {
        let (outcome, choice) = (&self.scratch.request.outcome, &mut self.scratch.choice);
        // As numbers, the flags put a forbid above a permit, and that above neither.
        let rank = |outcome: &Outcome| outcome.flags.min(leaf::FORBID);
        if choice.turn == 0 {
            choice.needs_no_name = outcome.allowed().into();
        }
        if choice.turn <= 1 {
            choice.gained = 0;
        }
        if choice.turn <= 1 || rank(outcome) >= rank(&choice.outcome) {
            (choice.outcome, choice.name) = (*outcome, choice.turn);
        }
        choice.gained |= outcome.gained;
        choice.turn += 1;
    }
}
