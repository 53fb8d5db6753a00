//! Making Internet sockets and listening on them, and what is kept with each.
//!
//! All but `socket_listen` are cgroup programs, attached to each run's cgroup.

use aya_ebpf::bindings::{
    BPF_F_CLONE, BPF_F_NO_PREALLOC, BPF_SK_STORAGE_GET_F_CREATE, bpf_map_type, bpf_sock,
};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{btf_map, cgroup_sock};
use aya_ebpf::programs::SockContext;
use cerco_core::kernel::{Attempt, Origin, Run, flag};
use cerco_core::table::slot;
use cerco_core::{Action, Address, Builtin, Protocol};

use super::hook;
use crate::authorizer::{Authorizer, FIRST, Fault, fail};
use crate::maps::{RUNS, found};
use crate::memory::{offset, volatile};
use crate::ring::refuse;
use crate::scratch::Endpoint;
use crate::task::{self, Caller};
use crate::{credentials, run};

pub const ALLOW: i32 = 1;
pub const DENY: i32 = 0;
pub const IPPROTO_TCP: u32 = 6;
pub const IPPROTO_UDP: u32 = 17;
const AF_INET: u16 = 2;

/// What is kept with each socket of a run.
#[repr(C)]
pub struct Socket {
    /// Its run's cgroup id and slot.
    pub cgroup: u64,
    pub slot: u64,
    pub owner: Caller,
    /// The run's [`epoch`] when `endpoint` was last judged, and whether that cut the connection.
    pub epoch: u64,
    pub cut: u64,
    /// Digests of the last datagram or visitor that was allowed, and of the last visitor that wasn't.
    pub allowed: u64,
    pub refused: u64,
    /// The peer or, for a server, the bound address; and the action to judge it by, or 0.
    pub endpoint: Endpoint,
    pub action: u32,
    /// Where it was headed when it was steered to the resolver or the proxy. The port is 0 if not.
    pub origin: Origin,
    /// Whether the resolver or the proxy has yet to be told of `origin`.
    pub unannounced: u64,
    /// For [`crate::memory::Typed::untyped`].
    pub sock: u64,
}

/// aya's `SkStorage` can't ask for accepted sockets to inherit their listener's value.
#[repr(C)]
pub struct InheritedStorage {
    r#type: *const [i32; bpf_map_type::BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const Socket,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; (BPF_F_NO_PREALLOC | BPF_F_CLONE) as usize],
}

// SAFETY: the pointers only carry types to the loader, and are never followed.
unsafe impl Sync for InheritedStorage {}

#[btf_map]
pub static SOCKETS: InheritedStorage = InheritedStorage {
    r#type: core::ptr::null(),
    key: core::ptr::null(),
    value: core::ptr::null(),
    max_entries: core::ptr::null(),
    map_flags: core::ptr::null(),
};

/// Changes whenever a verdict could.
#[inline(always)]
pub fn epoch(run: &Run) -> u64 {
    volatile(&run.version) << 32 | volatile(&run.marks)
}

#[inline(always)]
pub fn storage(sock: *mut bpf_sock, flags: u32) -> Option<&'static mut Socket> {
    let map = (&raw const SOCKETS).cast_mut().cast();
    // SAFETY: the verifier checks the map and the socket, and the value lives as long as the socket.
    unsafe {
        helper::bpf_sk_storage_get(map, sock.cast(), core::ptr::null_mut(), flags.into())
            .cast::<Socket>()
            .as_mut()
    }
}

/// The run of a socket, and the process to answer for it.
///
/// On the portable backend the supervisor may act for a process, so the current task isn't enough.
#[inline(always)]
fn update_owner(socket: &mut Socket) -> Option<&'static mut Run> {
    if let Some(run) = run::containing_current() {
        (socket.cgroup, socket.slot, socket.owner) = (run.cgroup, run.slot, Caller::current(run));
        return (!run::is_entering(run, task::current)).then_some(run);
    }
    found(RUNS.get_ptr_mut(socket.slot as u32))
        .filter(|run| run.cgroup == socket.cgroup && socket.cgroup != 0)
}

/// Whether the current task is in `run`, and too privileged for it.
#[inline(always)]
pub fn refuses_caller(run: &mut Run) -> bool {
    run.flags & flag::NO_PRIVILEGE != 0
        && run::holds_task(run, task::current())
        && credentials::refuses_current(run)
}

/// Runs `body` on a socket of a run.
#[inline(always)]
pub fn with_socket(
    sock: *mut bpf_sock,
    body: impl FnOnce(&'static mut Run, &mut Socket) -> i32,
) -> i32 {
    match storage(sock, BPF_SK_STORAGE_GET_F_CREATE) {
        Some(socket) => {
            let Some(run) = update_owner(socket) else { return ALLOW };
            if refuses_caller(run) { DENY } else { body(run, socket) }
        }
        None => run::current().map_or(ALLOW, |run| verdict(fail(run, Fault::NoSocket))),
    }
}

#[inline(always)]
pub fn verdict(error: u32) -> i32 {
    if error == 0 { ALLOW } else { DENY }
}

#[inline(always)]
pub fn deny_with(error: i32) -> i32 {
    // SAFETY: the helper has no conditions.
    unsafe { helper::bpf_set_retval(-error) };
    DENY
}

#[cgroup_sock(sock_create)]
pub fn sock_create(context: SockContext) -> i32 {
    const EPROTONOSUPPORT: i32 = 93;
    const STREAM: u32 = 1;
    const DATAGRAM: u32 = 2;
    const RAW: u32 = 3;
    const ICMP: u32 = 1;
    const ICMPV6: u32 = 58;
    // SAFETY: the kernel passes a socket.
    let sock = unsafe { &*context.sock };
    let (family, kind, protocol) = (sock.family, sock.type_, sock.protocol);
    bounded(with_socket(context.sock, |run, _| match (kind, protocol) {
        (STREAM, IPPROTO_TCP) | (DATAGRAM, IPPROTO_UDP | ICMP | ICMPV6) => ALLOW,
        (RAW, _) => verdict(refuse(run, Builtin::RawSocket, Attempt::Socket, family, kind)),
        // Programs that try MPTCP or SCTP fall back on this error.
        _ => {
            refuse(run, Builtin::Protocol, Attempt::Socket, family, kind);
            deny_with(EPROTONOSUPPORT)
        }
    }))
}

/// VERIFIER: a cgroup program's result must be visibly 0 or 1.
#[inline(always)]
pub fn bounded(result: i32) -> i32 {
    cerco_core::index::<2>(result as u32) as i32
}

#[inline(always)]
pub fn read_address([a, b, c, d]: &[u32; 4]) -> Address {
    Address([volatile(a), volatile(b), volatile(c), volatile(d)])
}

/// Keeps a TCP server's address, so that new marks can cut the connections that it accepts.
#[inline(always)]
fn note_binding(context: &SockContext, address: impl FnOnce(&bpf_sock) -> Address) -> i32 {
    // SAFETY: the kernel passes a socket.
    let sock = unsafe { &*context.sock };
    if sock.protocol != IPPROTO_TCP {
        return ALLOW;
    }
    let (address, port) = (address(sock), volatile(&sock.src_port) as u16);
    bounded(with_socket(context.sock, |run, socket| {
        socket.endpoint = Endpoint { address, port, protocol: Protocol::Tcp, same_run: false };
        (socket.action, socket.epoch) = (Action::Listen as u32, epoch(run));
        ALLOW
    }))
}

#[cgroup_sock(post_bind4)]
pub fn post_bind4(context: SockContext) -> i32 {
    note_binding(&context, |sock| Address::v4(volatile(&sock.src_ip4)))
}

#[cgroup_sock(post_bind6)]
pub fn post_bind6(context: SockContext) -> i32 {
    note_binding(&context, |sock| read_address(&sock.src_ip6))
}

hook! {
    fn socket_listen(run, socket) {
        let sock = socket.follow(offset!(socket_sock));
        if u32::from(sock.u16(offset!(sock_protocol))) != IPPROTO_TCP {
            return 0;
        }
        let caller = Caller::current(run);
        Authorizer::with(run, caller, |authorizer| {
            let endpoint = &mut authorizer.scratch.choice.endpoint;
            let address = Address::v4(sock.u32(offset!(sock_address_v4)));
            let port = sock.u16(offset!(sock_port));
            *endpoint = Endpoint { address, port, protocol: Protocol::Tcp, same_run: false };
            if sock.u16(offset!(sock_family)) != AF_INET {
                sock.at(offset!(sock_address_v6)).copy_to((&raw mut endpoint.address).cast(), 16);
            }
            authorizer.decide_endpoint(Action::Listen);
            // The kernel picks an unbound socket's port only after this hook.
            if port == 0 && authorizer.scratch.request.outcome.consulted & slot::group(slot::PORT) != 0 {
                authorizer.refuse_unless_audit(FIRST, Action::Listen, Builtin::UnboundListen);
            } else {
                authorizer.add_decision(FIRST, Action::Listen as u32);
            }
        })
    }
}
