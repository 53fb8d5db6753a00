//! Unix sockets.

use cerco_core::kernel::Run;
use cerco_core::{Action, MAX_PATH, Step, index, repeat};

use super::hook;
use crate::authorizer::{Authorizer, FIRST, just};
use crate::memory::{Pointer, offset};
use crate::naming::Location;
use crate::run;
use crate::task::Caller;

hook! {
    fn unix_stream_connect(run, _, listener) {
        judge_peer(run, listener)
    }
}

hook! {
    fn unix_may_send(run, socket, other) {
        let (own, peer) = (socket.follow(offset!(socket_sock)), other.follow(offset!(socket_sock)));
        // The ends of a pair are each other's peers from birth. A receiver that has connected
        // itself to the sender has asked to hear from it just as well.
        let paired = own.follow(offset!(unix_peer)) == peer && peer.follow(offset!(unix_peer)) == own;
        if paired || peer.follow(offset!(unix_address)).is_null() { 0 } else { judge_peer(run, peer) }
    }
}

#[inline(always)]
fn judge_peer(run: &'static mut Run, peer: Pointer) -> u32 {
    let caller = Caller::current(run);
    let same_run = run::holds_socket(run, peer);
    Authorizer::with(run, caller, |authorizer| {
        authorizer.line(FIRST).tail.context = same_run.into();
        let location = Location::of_path(peer.at(offset!(unix_path)));
        if location.dentry.is_null() {
            authorizer.name_abstract(peer.follow(offset!(unix_address)));
        } else {
            authorizer.name(FIRST, location);
            if !authorizer.passes_builtins(FIRST, just(Action::ConnectUnix)) {
                return;
            }
        }
        authorizer.classify_path(FIRST);
        authorizer.authorize(FIRST, just(Action::ConnectUnix));
    })
}

impl Authorizer {
    /// An abstract address is a family, a NUL and the name. `@` takes the place of the NUL.
    #[inline(always)]
    fn name_abstract(&mut self, address: Pointer) {
        const FAMILY: u32 = 2;
        let length = address.u32(offset!(unix_address_length)).wrapping_sub(FAMILY);
        let name = &mut self.scratch.lines[FIRST as usize].name;
        let start = index::<MAX_PATH>(MAX_PATH as u32 - index::<128>(length) as u32);
        let bytes = address.at(offset!(unix_address_name) + FAMILY);
        bytes.copy_to(name.text.as_mut_ptr().wrapping_add(start), index::<128>(length));
        name.text[start] = b'@';
        (name.start, name.last) = (start as u32, MAX_PATH as u32);
        repeat(128, move || {
            if name.last == name.start || name.text[index::<MAX_PATH>(name.last - 1)] == b'/' {
                return Step::Stop;
            }
            name.last -= 1;
            Step::Next
        });
    }
}
