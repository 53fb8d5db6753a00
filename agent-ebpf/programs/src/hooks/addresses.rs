//! Calls that carry an Internet address: judging them, and steering them to the resolver or the proxy.

use aya_ebpf::bindings::{bpf_sock, bpf_sock_addr};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::cgroup_sock_addr;
use aya_ebpf::programs::SockAddrContext;
use cerco_core::kernel::{Origin, Run, flag};
use cerco_core::{Action, Address, Builtin, Protocol};

use super::inet::{
    ALLOW, IPPROTO_TCP, IPPROTO_UDP, Socket, bounded, deny_with, epoch, read_address, storage,
    verdict, with_socket,
};
use super::listeners::{self, Listener};
use crate::authorizer::{Authorizer, FIRST};
use crate::maps::RUNS;
use crate::memory::volatile;
use crate::scratch::Endpoint;
use crate::task::Caller;

const DNS_PORT: u16 = 53;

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
        let error = Authorizer::with(run, socket.owner, |authorizer| {
            let (address, port) = (listeners::real_destination(self.address()), self.port());
            authorizer.scratch.choice.endpoint =
                Endpoint { address, port, protocol: Protocol::Tcp, same_run: false };
            let listener = authorizer.find_listener(self.0.cast(), &Address([0; 4]), 0);
            authorizer.decide_endpoint(Action::Connect);
            socket.endpoint = authorizer.scratch.choice.endpoint;
            if authorizer.run.flags & flag::ASKING != 0
                && authorizer.scratch.request.outcome.flags == 0
                && listener == Listener::Other
                && !socket.endpoint.same_run
                && self.can_steer(authorizer.run)
            {
                socket.action = 0;
                socket.origin.name = authorizer.scratch.choice.name as u16 | Origin::UNDECIDED;
                return self.steer(socket, authorizer.run.proxy_port);
            }
            if listener == Listener::Dashboard {
                authorizer.refuse(FIRST, Action::Connect as u32, Builtin::Dashboard);
            } else {
                authorizer.add_decision(FIRST, Action::Connect as u32);
            }
            // A program that waits for its own server tries again only after this error.
            if listener == Listener::Absent && authorizer.denied() {
                authorizer.scratch.error = ECONNREFUSED as u32;
            }
            let choice = &authorizer.scratch.choice;
            let checks_name =
                choice.needs_no_name == 0 || authorizer.run.flags & flag::INSPECT_WEB != 0;
            let is_web = (port == 80 || port == 443) && checks_name && !choice.endpoint.same_run;
            let inspected = choice.inspected != 0 && !choice.endpoint.same_run;
            if authorizer.denied() || !(is_web || inspected) {
                return;
            }
            socket.origin.name = choice.name as u16;
            if self.can_steer(authorizer.run) {
                self.steer(socket, authorizer.run.proxy_port);
            } else {
                authorizer.refuse_unless_audit(FIRST, Action::Connect, Builtin::ProxyOnly);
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

    #[inline(always)]
    fn shares_ports(self) -> bool {
        const SOL_SOCKET: i32 = 1;
        const SO_REUSEPORT: i32 = 15;
        let mut value = 1_i32;
        // SAFETY: the helper takes this context, and writes four bytes.
        unsafe {
            helper::bpf_getsockopt(
                self.0.cast(),
                SOL_SOCKET,
                SO_REUSEPORT,
                (&raw mut value).cast(),
                4,
            )
        };
        value != 0
    }

    /// Sharing an outside server's port would take its connections, and make it pass for the run's own.
    #[inline(always)]
    fn share_port(self, run: &'static mut Run, socket: &Socket) -> i32 {
        verdict(Authorizer::with(run, socket.owner, |authorizer| {
            let (address, port) = (listeners::real_destination(self.address()), self.port());
            authorizer.scratch.choice.endpoint =
                Endpoint { address, port, protocol: Protocol::Tcp, same_run: false };
            let listener = authorizer.find_listener(self.0.cast(), &Address([0; 4]), 0);
            let is_outside =
                listener != Listener::Absent && !authorizer.scratch.choice.endpoint.same_run;
            if is_outside && listeners::is_loopback(&address) {
                authorizer.decide_endpoint(Action::Listen);
                authorizer.refuse(FIRST, Action::Listen as u32, Builtin::OutsideProcess);
            }
        }))
    }

    /// A UDP socket that asks for a port means to accept traffic there.
    #[inline(always)]
    fn bind(self) -> i32 {
        let protocol = volatile(&self.fields().protocol);
        if protocol == IPPROTO_TCP && self.port() != 0 && self.shares_ports() {
            return bounded(with_socket(self.sock(), |run, socket| self.share_port(run, socket)));
        }
        if protocol != IPPROTO_UDP || self.port() == 0 {
            return ALLOW;
        }
        bounded(with_socket(self.sock(), |run, socket| {
            verdict(Authorizer::with(run, socket.owner, |authorizer| {
                let (address, port) = (self.address(), self.port());
                authorizer.scratch.choice.endpoint =
                    Endpoint { address, port, protocol: Protocol::Udp, same_run: false };
                authorizer.decide_endpoint(Action::Listen);
                authorizer.add_decision(FIRST, Action::Listen as u32);
            }))
        }))
    }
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
