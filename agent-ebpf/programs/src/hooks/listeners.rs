//! Finding out who listens at a destination on this machine.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_F_CURRENT_NETNS;
use aya_ebpf::helpers::generated as helper;
use cerco_core::kernel::DASHBOARD_TIMEOUT;
use cerco_core::{Address, Protocol};

use crate::authorizer::Authorizer;
use crate::memory::{Typed, offset};
use crate::run;

const LOOPBACK_V4: Address = Address::v4(0x7f00_0001_u32.to_be());
const LOOPBACK_V6: Address = Address([0, 0, 0, 1_u32.to_be()]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listener {
    /// The address is a loopback one, and nothing listens there.
    Absent,
    Dashboard,
    Other,
}

#[inline(always)]
fn is_v6_with_last(address: &Address, last: u32) -> bool {
    address.0[0] | address.0[1] | address.0[2] | (address.0[3] ^ last) == 0
}

#[inline(always)]
pub fn is_loopback(address: &Address) -> bool {
    if address.is_v4() {
        address.0[3].to_le_bytes()[0] == 127
    } else {
        is_v6_with_last(address, LOOPBACK_V6.0[3])
    }
}

/// The loopback address of the same family.
#[inline(always)]
pub fn loopback_like(address: &Address) -> Address {
    if address.is_v4() { LOOPBACK_V4 } else { LOOPBACK_V6 }
}

/// Linux sends what is meant for 0.0.0.0 or :: to this machine.
#[inline(always)]
pub fn real_destination(address: Address) -> Address {
    let unspecified = address.0[3] == 0 && (address.is_v4() || is_v6_with_last(&address, 0));
    if unspecified { loopback_like(&address) } else { address }
}

impl Authorizer {
    /// Looks up `scratch.choice.endpoint`, and sets its `same_run`.
    ///
    /// A socket on the wildcard address matches every destination, local or not, and one can be
    /// bound to any address. So only a loopback destination can count as the run's own.
    #[inline(never)]
    pub fn find_listener(
        &mut self,
        context: *mut c_void,
        from: &Address,
        from_port: u16,
    ) -> Listener {
        let endpoint = &mut self.scratch.choice.endpoint;
        let (address, loopback) = (endpoint.address, is_loopback(&endpoint.address));
        // A UDP socket that is connected is found only by its peer's address.
        let ports = u32::from(endpoint.port.to_be()) << 16 | u32::from(from_port.to_be());
        let [e, f, g, h] = from.0;
        let [a, b, c, d] = address.0;
        let tuple = &mut self.scratch.tuple;
        *tuple = if address.is_v4() {
            [h, d, ports, 0, 0, 0, 0, 0, 0]
        } else {
            [e, f, g, h, a, b, c, d, ports]
        };
        let size = if address.is_v4() { 12 } else { 36 };
        let (tuple, namespace) = (tuple.as_mut_ptr().cast(), BPF_F_CURRENT_NETNS as u64);
        // SAFETY: the verifier checks the context and the tuple.
        let found = unsafe {
            match endpoint.protocol {
                Protocol::Tcp => helper::bpf_sk_lookup_tcp(context, tuple, size, namespace, 0),
                Protocol::Udp => helper::bpf_sk_lookup_udp(context, tuple, size, namespace, 0),
                Protocol::Icmp => return Listener::Other,
            }
        };
        if found.is_null() {
            return if loopback { Listener::Absent } else { Listener::Other };
        }
        let sock = Typed(found.cast()).untyped(&mut self.scratch.spare);
        // SAFETY: it was just acquired. Socket memory stays valid until the program ends.
        unsafe { helper::bpf_sk_release(found.cast()) };
        let own = run::holds_socket(self.run, sock);
        endpoint.same_run = loopback && own;
        let marked = endpoint.protocol == Protocol::Tcp
            && sock.u32(offset!(sock_user_timeout)) == DASHBOARD_TIMEOUT;
        if marked && !own { Listener::Dashboard } else { Listener::Other }
    }
}
