//! Making, binding and connecting Internet sockets.
//!
//! All but `socket_listen` are cgroup programs, attached to each run's cgroup.

use aya_ebpf::bindings::{BPF_SK_STORAGE_GET_F_CREATE, bpf_sock, bpf_sock_addr};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{cgroup_sock, cgroup_sock_addr};
use aya_ebpf::programs::{SockAddrContext, SockContext};
use cerco_core::kernel::{Attempt, Origin, Run, flag};
use cerco_core::table::slot;
use cerco_core::{Action, Address, Builtin, Protocol};

use super::hook;
use super::listeners::{self, Listener};
use crate::endpoint::Endpoint;
use crate::judge::{FIRST, Fault, Judge, fail};
use crate::maps::{RUNS, SOCKETS, found};
use crate::memory::{offset, volatile};
use crate::ring::refuse;
use crate::run;
use crate::task::{self, Caller};

pub const ALLOW: i32 = 1;
pub const DENY: i32 = 0;
pub const IPPROTO_TCP: u32 = 6;
pub const IPPROTO_UDP: u32 = 17;
const AF_INET: u16 = 2;
const DNS_PORT: u16 = 53;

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
    /// A digest of the last datagram that was allowed.
    pub sent: u64,
    /// The peer or, for a server, the bound address; and the action to judge it by, or 0.
    pub endpoint: Endpoint,
    pub action: u32,
    /// Where it was headed when it was steered to the resolver or the proxy. The port is 0 if not.
    pub origin: Origin,
    /// Whether the resolver or the proxy has yet to be told of `origin`.
    pub unannounced: u64,
}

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
fn adopt(socket: &mut Socket) -> Option<&'static mut Run> {
    if let Some(run) = run::containing_current() {
        (socket.cgroup, socket.slot, socket.owner) = (run.cgroup, run.slot, Caller::current(run));
        return (!run::is_entering(run, task::current)).then_some(run);
    }
    found(RUNS.get_ptr_mut(socket.slot as u32))
        .filter(|run| run.cgroup == socket.cgroup && socket.cgroup != 0)
}

/// Runs `body` on a socket of a run.
#[inline(always)]
fn with_socket(
    sock: *mut bpf_sock,
    body: impl FnOnce(&'static mut Run, &mut Socket) -> i32,
) -> i32 {
    match storage(sock, BPF_SK_STORAGE_GET_F_CREATE) {
        Some(socket) => adopt(socket).map_or(ALLOW, |run| body(run, socket)),
        None => run::current().map_or(ALLOW, |run| verdict(fail(run, Fault::NoSocket))),
    }
}

#[inline(always)]
pub fn verdict(error: u32) -> i32 {
    if error == 0 { ALLOW } else { DENY }
}

#[inline(always)]
fn deny_with(error: i32) -> i32 {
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

/// The address in a call, for IPv6 if `V6`.
#[derive(Clone, Copy)]
struct Call<const V6: bool>(*mut bpf_sock_addr);

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    fn fields(self) -> &'static mut bpf_sock_addr {
        // SAFETY: the kernel passes a valid context.
        unsafe { &mut *self.0 }
    }

    #[inline(always)]
    fn sock(self) -> *mut bpf_sock {
        // SAFETY: the union has this one field.
        unsafe { self.fields().__bindgen_anon_1.sk }
    }

    #[inline(always)]
    fn port(self) -> u16 {
        u16::from_be(volatile(&self.fields().user_port) as u16)
    }

    #[inline(always)]
    fn address(self) -> Address {
        let fields = self.fields();
        if V6 { read_address(&fields.user_ip6) } else { Address::v4(volatile(&fields.user_ip4)) }
    }

    /// VERIFIER: the context is written a word at a time, at constant offsets.
    #[inline(always)]
    fn redirect(self, address: &Address, port: u16) {
        let fields = self.fields();
        // SAFETY: a reference is valid and aligned.
        let put = |field: &mut u32, value| unsafe { core::ptr::write_volatile(field, value) };
        put(&mut fields.user_port, port.to_be().into());
        if V6 {
            let [a, b, c, d] = &mut fields.user_ip6;
            put(a, address.0[0]);
            put(b, address.0[1]);
            put(c, address.0[2]);
            put(d, address.0[3]);
        } else {
            put(&mut fields.user_ip4, address.0[3]);
        }
    }

    /// Whether the resolver and the proxy can be reached from this socket's network namespace.
    #[inline(always)]
    fn can_steer(self, run: &Run) -> bool {
        // SAFETY: the helper takes this context.
        run.resolver_port != 0
            && unsafe { helper::bpf_get_netns_cookie(self.0.cast()) } == run.net_cookie
    }

    #[inline(always)]
    fn steer(self, socket: &mut Socket, port: u64) {
        let address = self.address();
        let Caller { started, pid } = socket.owner;
        socket.origin = Origin { started, pid, port: self.port(), address, ..socket.origin };
        socket.unannounced = 1;
        self.redirect(&listeners::loopback_like(&address), port as u16);
    }

    #[inline(always)]
    fn steer_lookups(self, run: &Run, socket: &mut Socket) -> bool {
        let is_lookup = self.port() == DNS_PORT && self.can_steer(run);
        if is_lookup {
            self.steer(socket, run.resolver_port);
        }
        is_lookup
    }

    /// UDP is judged when it sends.
    #[inline(always)]
    fn connect(self) -> i32 {
        bounded(with_socket(self.sock(), |run, socket| {
            (socket.action, socket.cut, socket.origin) = (0, 0, bytemuck::zeroed());
            if self.steer_lookups(run, socket) || volatile(&self.fields().protocol) != IPPROTO_TCP {
                return ALLOW;
            }
            self.connect_stream(run, socket)
        }))
    }

    #[inline(always)]
    fn connect_stream(self, run: &'static mut Run, socket: &mut Socket) -> i32 {
        const ECONNREFUSED: i32 = 111;
        (socket.action, socket.epoch) = (Action::Connect as u32, epoch(run));
        let error = Judge::sit(run, socket.owner, |judge| {
            let (address, port) = (listeners::real_destination(self.address()), self.port());
            judge.work.choice.endpoint =
                Endpoint { address, port, protocol: Protocol::Tcp, same_run: false };
            let listener = judge.find_listener(self.0.cast(), &Address([0; 4]), 0);
            judge.decide_endpoint(Action::Connect);
            socket.endpoint = judge.work.choice.endpoint;
            match listener {
                Listener::Dashboard => {
                    judge.refuse(FIRST, Action::Connect as u32, Builtin::Dashboard)
                }
                Listener::Absent if !judge.work.request.outcome.allowed() => {
                    judge.work.error = ECONNREFUSED as u32
                }
                _ => judge.answer(FIRST, Action::Connect as u32),
            }
            let choice = &judge.work.choice;
            let checks_name = choice.needs_no_name == 0 || judge.run.flags & flag::INSPECT_WEB != 0;
            let is_web = (port == 80 || port == 443) && checks_name && !choice.endpoint.same_run;
            let inspected = choice.inspected != 0 && !choice.endpoint.same_run;
            if judge.denied() || !(is_web || inspected) {
                return;
            }
            socket.origin.name = choice.name as u16;
            if self.can_steer(judge.run) {
                self.steer(socket, judge.run.proxy_port);
            } else {
                judge.object(FIRST, Action::Connect, Builtin::ProxyOnly);
            }
        });
        if error == ECONNREFUSED as u32 { deny_with(ECONNREFUSED) } else { verdict(error) }
    }

    #[inline(always)]
    fn send(self) -> i32 {
        bounded(with_socket(self.sock(), |run, socket| {
            self.steer_lookups(run, socket);
            ALLOW
        }))
    }

    /// Shows a steered socket the address that it asked for.
    #[inline(always)]
    fn restore(self) -> i32 {
        let Some(socket) = storage(self.sock(), 0).filter(|socket| socket.origin.port != 0) else {
            return ALLOW;
        };
        let Some(run) = RUNS.get(socket.slot as u32) else { return ALLOW };
        let port = u64::from(self.port());
        if (port == run.resolver_port || port == run.proxy_port)
            && listeners::is_loopback(&self.address())
        {
            self.redirect(&socket.origin.address, socket.origin.port);
        }
        ALLOW
    }

    /// A UDP socket that asks for a port means to accept traffic there.
    #[inline(always)]
    fn bind(self) -> i32 {
        if volatile(&self.fields().protocol) != IPPROTO_UDP || self.port() == 0 {
            return ALLOW;
        }
        bounded(with_socket(self.sock(), |run, socket| {
            verdict(Judge::sit(run, socket.owner, |judge| {
                let (address, port) = (self.address(), self.port());
                judge.work.choice.endpoint =
                    Endpoint { address, port, protocol: Protocol::Udp, same_run: false };
                judge.decide_endpoint(Action::Listen);
                judge.answer(FIRST, Action::Listen as u32);
            }))
        }))
    }
}

#[inline(always)]
fn read_address([a, b, c, d]: &[u32; 4]) -> Address {
    Address([volatile(a), volatile(b), volatile(c), volatile(d)])
}

macro_rules! address_hooks {
    ($($method:ident: $v4:ident, $v6:ident;)*) => {$(
        #[cgroup_sock_addr($v4)]
        pub fn $v4(context: SockAddrContext) -> i32 {
            Call::<false>(context.sock_addr).$method()
        }

        #[cgroup_sock_addr($v6)]
        pub fn $v6(context: SockAddrContext) -> i32 {
            Call::<true>(context.sock_addr).$method()
        }
    )*};
}

address_hooks! {
    connect: connect4, connect6;
    send: sendmsg4, sendmsg6;
    bind: bind4, bind6;
    restore: recvmsg4, recvmsg6;
    restore: getpeername4, getpeername6;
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
        Judge::sit(run, caller, |judge| {
            let endpoint = &mut judge.work.choice.endpoint;
            let address = Address::v4(sock.u32(offset!(sock_address_v4)));
            let port = sock.u16(offset!(sock_port));
            *endpoint = Endpoint { address, port, protocol: Protocol::Tcp, same_run: false };
            if sock.u16(offset!(sock_family)) != AF_INET {
                sock.at(offset!(sock_address_v6)).copy_to((&raw mut endpoint.address).cast(), 16);
            }
            judge.decide_endpoint(Action::Listen);
            // The kernel picks an unbound socket's port only after this hook.
            if port == 0 && judge.work.request.outcome.consulted & slot::group(slot::PORT) != 0 {
                judge.object(FIRST, Action::Listen, Builtin::UnboundListen);
            } else {
                judge.answer(FIRST, Action::Listen as u32);
            }
        })
    }
}
