//! Judging an address and port, under each name that the run has for the address.

use cerco_core::kernel::{BindingKey, MAX_NAMES, flag};
use cerco_core::table::{Attribute, leaf};
use cerco_core::{Action, Address, MAX_PATH, Outcome, Protocol, Step, index, repeat};

use crate::judge::{FIRST, Judge, Window};
use crate::maps::{NAMES, found};
use crate::memory::Pointer;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Endpoint {
    pub address: Address,
    pub port: u16,
    pub protocol: Protocol,
    pub same_run: bool,
}

/// The outcome that counts, among those of an address's names.
#[repr(C)]
pub struct Choice {
    pub endpoint: Endpoint,
    outcome: Outcome,
    gained: u32,
    /// Names count from 1; 0 is the bare address.
    turn: u32,
    pub name: u32,
    /// Whether the bare address is permitted too.
    pub needs_no_name: u32,
    /// Whether it is reached only through the proxy.
    pub inspected: u32,
}

impl Judge {
    /// Decides `action` on `work.choice.endpoint`. Leaves the outcome in the request, and the
    /// endpoint in the first line. A forbid on any name wins, and then a permit on any.
    #[inline(never)]
    pub fn decide_endpoint(&mut self, action: Action) {
        let work = &mut *self.work;
        let endpoint = &work.choice.endpoint;
        work.request.set_endpoint(&endpoint.address, endpoint.port, endpoint.protocol);
        work.request.set_same_run(endpoint.same_run);
        let tail = &mut work.lines[FIRST as usize].tail;
        (tail.address, tail.same_run) = (endpoint.address, endpoint.same_run.into());
        tail.numbers = [endpoint.port.into(), endpoint.protocol as u32];
        (work.choice.turn, work.choice.gained) = (0, 0);
        work.choice.inspected = (self.run.flags & flag::INSPECT_ALL) as u32;
        repeat(if action == Action::Connect { 1 + MAX_NAMES } else { 1 }, || {
            if !self.load_name(self.work.choice.turn) {
                return Step::Stop;
            }
            let name = &self.work.lines[FIRST as usize].name;
            let (text, range) = (Window::on(name.text.as_ptr()), (name.start, MAX_PATH as u32));
            self.work.request.classify(self.table, Attribute::Host, text, range);
            self.decide(action as u32);
            self.weigh();
            Step::Next
        });
        self.load_name(self.work.choice.name);
        let work = &mut *self.work;
        work.request.outcome = work.choice.outcome;
        if work.choice.outcome.allowed() {
            work.request.outcome.gained = work.choice.gained;
        }
    }

    /// Puts the address's name with this number in the first line, if there is one.
    #[inline(never)]
    fn load_name(&mut self, number: u32) -> bool {
        let name = &mut self.work.lines[FIRST as usize].name;
        name.start = MAX_PATH as u32;
        if number == 0 {
            return true;
        }
        let address = self.work.choice.endpoint.address;
        let key = BindingKey { slot: self.run.slot as u16, index: number as u16 - 1, address };
        let Some(binding) = found(NAMES.get_ptr_mut(key)) else { return false };
        name.start -= u32::from(binding.length);
        let target = name.text.as_mut_ptr().wrapping_add(index::<MAX_PATH>(name.start));
        Pointer::to(&binding.host).copy_to(target, index::<256>(binding.length.into()));
        self.work.choice.inspected |= u32::from(binding.inspected);
        true
    }

    #[inline(always)]
    fn weigh(&mut self) {
        let (outcome, choice) = (&self.work.request.outcome, &mut self.work.choice);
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
