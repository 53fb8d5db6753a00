//! Judging datagrams as they leave and other hosts' packets as they reach a server, and cutting
//! connections that new marks or rules forbid.

use aya_ebpf::bindings::{__sk_buff, BPF_SK_STORAGE_GET_F_CREATE, BPF_TCP_LISTEN, bpf_sock};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use cerco_core::kernel::{Attempt, OriginKey, Run};
use cerco_core::{Action, Address, Builtin, Protocol, index};

use super::inet::{
    ALLOW, DENY, IPPROTO_TCP, IPPROTO_UDP, Socket, bounded, epoch, refuses_caller, storage, verdict,
};
use super::listeners::{Listener, is_loopback};
use crate::authorizer::{Authorizer, FIRST, Fault, fail};
use crate::maps::{ORIGINS, RUNS};
use crate::memory::{Typed, offset, volatile};
use crate::ring::refuse;
use crate::run;
use crate::scratch::Endpoint;
use crate::task::Caller;

/// Drops a packet as a full queue would, which a sender of datagrams isn't told.
const DROP_QUIETLY: i32 = 2;

/// An IPv6 header and the ports after it. Every packet but an IPv4 datagram has as many bytes.
type Header = [u32; 11];

/// Where a packet is from and where it is going.
struct Route {
    source: OriginKey,
    destination: Endpoint,
}

impl Route {
    #[inline(always)]
    fn blank(run: &Run) -> Self {
        let (address, protocol) = (Address([0; 4]), Protocol::Tcp);
        Self {
            source: OriginKey { slot: run.slot as u16, ..bytemuck::zeroed() },
            destination: Endpoint { address, port: 0, protocol, same_run: false },
        }
    }
}

/// `None` if the packet has IP options or extension headers. They can send it by way of another host.
#[inline(always)]
fn read_route(packet: *mut __sk_buff, route: &mut Route) -> Option<()> {
    const ICMP: u32 = 1;
    const ICMPV6: u32 = 58;
    let mut header: Header = [0; 11];
    let words = header.as_mut_ptr().cast();
    // SAFETY: the verifier checks that the bytes fit.
    let load = |length| unsafe { helper::bpf_skb_load_bytes(packet.cast(), 0, words, length) } == 0;
    load(24).then_some(())?;
    let (protocol, ports);
    if header[0] as u8 == 0x45 {
        (protocol, ports) = (header[2] >> 8 & 0xff, header[5]);
        route.source.address = Address::v4(header[3]);
        route.destination.address = Address::v4(header[4]);
    } else {
        (header[0] as u8 >> 4 == 6 && load(44)).then_some(())?;
        (protocol, ports) = (header[1] >> 16 & 0xff, header[10]);
        route.source.address = Address([header[2], header[3], header[4], header[5]]);
        route.destination.address = Address([header[6], header[7], header[8], header[9]]);
    }
    let (protocol, ports) = match protocol {
        IPPROTO_TCP => (Protocol::Tcp, u32::from_be(ports)),
        IPPROTO_UDP => (Protocol::Udp, u32::from_be(ports)),
        ICMP | ICMPV6 => (Protocol::Icmp, 0),
        _ => return None,
    };
    (route.source.protocol, route.source.port) = (protocol as u16, ports >> 16);
    (route.destination.protocol, route.destination.port) = (protocol, ports as u16);
    Some(())
}

#[inline(always)]
fn run_of(packet: *mut __sk_buff) -> Option<&'static mut Run> {
    // SAFETY: the helper takes this context.
    run::find(|level| unsafe { helper::bpf_skb_ancestor_cgroup_id(packet, level as i32) })
}

#[inline(always)]
fn sock_of(packet: *mut __sk_buff) -> *mut bpf_sock {
    // SAFETY: the kernel passes a valid context, and the helper takes its socket.
    unsafe {
        let common = (*packet).__bindgen_anon_2.sk;
        if common.is_null() { common } else { helper::bpf_sk_fullsock(common) }
    }
}

#[inline(always)]
fn socket_of(packet: *mut __sk_buff, flags: u32) -> Option<&'static mut Socket> {
    let sock = sock_of(packet);
    if sock.is_null() { None } else { storage(sock, flags) }
}

#[cgroup_skb(egress)]
pub fn egress(context: SkBuffContext) -> i32 {
    // VERIFIER: the result must be visibly below 4.
    index::<4>(judge_egress(context.skb.skb) as u32) as i32
}

#[inline(always)]
fn judge_egress(packet: *mut __sk_buff) -> i32 {
    let Some(run) = run_of(packet) else { return judge_leftover(packet) };
    let Some(socket) = socket_of(packet, BPF_SK_STORAGE_GET_F_CREATE) else {
        return verdict(fail(run, Fault::NoSocket));
    };
    let mut route = Route::blank(run);
    if read_route(packet, &mut route).is_none() {
        return verdict(refuse(run, Builtin::Protocol, Attempt::Route, 0, 0));
    }
    let Route { source, destination } = &route;
    let to_resolver = socket.origin.port != 0
        && u64::from(destination.port) == run.resolver_port
        && is_loopback(&destination.address);
    let is_stream = destination.protocol == Protocol::Tcp;
    if (is_stream && socket.unannounced != 0) || (!is_stream && to_resolver) {
        socket.unannounced = 0;
        // Without it the resolver and the proxy drop what arrives.
        let _ = ORIGINS.insert(source, &socket.origin, 0);
    }
    if is_stream {
        judge_connection(run, socket)
    } else if to_resolver {
        ALLOW
    } else {
        judge_datagram(packet, run, socket, &route)
    }
}

/// A socket goes on sending what was queued after its run has ended. It may, if it was judged under
/// the run's last marks and policy. Those are known until the slot is used again.
#[inline(always)]
fn judge_leftover(packet: *mut __sk_buff) -> i32 {
    let Some(socket) = socket_of(packet, 0).filter(|socket| socket.action != 0) else {
        return ALLOW;
    };
    let unchanged = |run: &Run| run.cgroup == socket.cgroup && epoch(run) == socket.epoch;
    if socket.cut == 0 && RUNS.get(socket.slot as u32).is_some_and(unchanged) {
        ALLOW
    } else {
        DENY
    }
}

#[cgroup_skb(ingress)]
pub fn ingress(context: SkBuffContext) -> i32 {
    bounded(judge_ingress(context.skb.skb))
}

#[inline(always)]
fn judge_ingress(packet: *mut __sk_buff) -> i32 {
    const LOOPBACK: u32 = 1;
    let sock = sock_of(packet);
    if sock.is_null() {
        return ALLOW;
    }
    let Some(socket) = storage(sock, 0) else { return ALLOW };
    // SAFETY: the kernel passes a valid context, and the socket is not null.
    let (device, state) =
        unsafe { (volatile(&(*packet).ingress_ifindex), volatile(&(*sock).state)) };
    let is_visit =
        device != LOOPBACK && (state == BPF_TCP_LISTEN || socket.action == Action::Listen as u32);
    if socket.action == 0 && !is_visit {
        return ALLOW;
    }
    let Some(run) = run_of(packet) else { return ALLOW };
    // Who can reach another network namespace is up to whoever set it up.
    if is_visit
        && Typed(sock.cast()).untyped(&mut socket.sock).u64(offset!(sock_net)) == run.host_net
    {
        judge_visit(packet, run, socket)
    } else {
        judge_connection(run, socket)
    }
}

/// Another host's packet needs `listen` at the address that it came to, whatever was bound.
#[inline(always)]
fn judge_visit(packet: *mut __sk_buff, run: &'static mut Run, socket: &mut Socket) -> i32 {
    let mut route = Route::blank(run);
    if read_route(packet, &mut route).is_none() {
        return DENY;
    }
    let seed = run.secret ^ epoch(run);
    let digest = digest_of(seed, socket.owner, &route.destination, Listener::Other);
    if digest != socket.allowed && digest != socket.refused {
        let error = Authorizer::with(run, socket.owner, |authorizer| {
            authorizer.scratch.choice.endpoint = route.destination;
            authorizer.decide_endpoint(Action::Listen);
            authorizer.add_decision(FIRST, Action::Listen as u32);
        });
        *if error == 0 { &mut socket.allowed } else { &mut socket.refused } = digest;
        return verdict(error);
    }
    if digest == socket.allowed { ALLOW } else { DENY }
}

/// Judges an open connection again if the marks or the policy have changed. Only a cut is recorded.
#[inline(always)]
fn judge_connection(run: &'static mut Run, socket: &mut Socket) -> i32 {
    let now = epoch(run);
    if socket.action != 0 && socket.cut == 0 && socket.epoch != now {
        let action =
            if socket.action == Action::Listen as u32 { Action::Listen } else { Action::Connect };
        let error = Authorizer::with(run, socket.owner, |authorizer| {
            authorizer.scratch.choice.endpoint = socket.endpoint;
            authorizer.decide_endpoint(action);
            let outcome = &authorizer.scratch.request.outcome;
            if !outcome.allowed() || outcome.gained != 0 {
                authorizer.add_decision(FIRST, action as u32);
            }
        });
        (socket.cut, socket.epoch) = (error.into(), now);
    }
    verdict(socket.cut as u32)
}

#[inline(always)]
fn judge_datagram(
    packet: *mut __sk_buff,
    run: &'static mut Run,
    socket: &mut Socket,
    route: &Route,
) -> i32 {
    if refuses_caller(run) {
        return DENY;
    }
    let caller = if run::holds_task(run, crate::task::current()) {
        Caller::current(run)
    } else {
        socket.owner
    };
    let seed = run.secret ^ epoch(run);
    let (mut digest, mut no_listener) = (0, false);
    let error = Authorizer::with(run, caller, |authorizer| {
        authorizer.scratch.choice.endpoint = route.destination;
        let listener = authorizer.find_listener(
            packet.cast(),
            &route.source.address,
            route.source.port as u16,
        );
        // One word, so that threads sharing the socket can't mix parts of two destinations.
        digest = digest_of(seed, caller, &authorizer.scratch.choice.endpoint, listener);
        if digest == socket.allowed {
            return;
        }
        authorizer.decide_endpoint(Action::Connect);
        let (choice, allowed) =
            (&authorizer.scratch.choice, authorizer.scratch.request.outcome.allowed());
        if allowed && choice.inspected != 0 && !choice.endpoint.same_run {
            authorizer.refuse_unless_audit(FIRST, Action::Connect, Builtin::ProxyOnly);
        } else {
            authorizer.add_decision(FIRST, Action::Connect as u32);
            no_listener = listener == Listener::Absent;
        }
    });
    if error == 0 {
        socket.allowed = digest;
        return ALLOW;
    }
    // A server that answers a client of the run, which has just gone, must not get an error.
    if no_listener { DROP_QUIETLY } else { DENY }
}

#[inline(always)]
fn digest_of(seed: u64, caller: Caller, endpoint: &Endpoint, listener: Listener) -> u64 {
    let [a, b, c, d] = endpoint.address.0;
    let rest =
        u32::from(endpoint.port) << 8 | (listener as u32) << 1 | u32::from(endpoint.same_run);
    [a, b, c, d, rest, caller.pid].into_iter().fold(seed, |digest, word| {
        let mixed = (digest ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 29
    })
}
