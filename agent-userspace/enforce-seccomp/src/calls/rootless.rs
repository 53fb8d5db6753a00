//! The calls that are stopped only where no eBPF program does their part.

use cerco_core::Builtin;
use libc::{BPF_ALU, BPF_AND, BPF_JEQ, BPF_RET, sock_filter};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::numbers::NATIVE_ABI;
use super::reply::Reply;
use super::{accept, receive};
use crate::caller::Call;
use crate::errno::{RESTART, Result};
use crate::instructions::{ABI, NUMBER, high, jump, load, low, statement};
use crate::loans;
use crate::tracing::injection::{HARMLESS, Injected};
use crate::tracing::orders::Order;
use crate::tracing::tree::Tree;

/// Half of an argument, the bits of it that count, and the values that it must have, or must not.
struct Test(sock_filter, u32, bool, &'static [i32]);

const fn is(index: u32, values: &'static [i32]) -> Test {
    Test(low(index), !0, true, values)
}

const INTERNET: Test = is(0, &[libc::AF_INET, libc::AF_INET6]);
const KINDS: &[i32] = &[libc::SOCK_STREAM, libc::SOCK_DGRAM];
const PROTOCOLS: &[i32] =
    &[0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6];

/// The options and control messages that can send a packet by way of another host.
const IPV4_ROUTES: &[i32] = &[libc::IP_OPTIONS];
const IPV6_ROUTES: &[i32] = &[
    libc::IPV6_2292PKTOPTIONS,
    libc::IPV6_FLOWLABEL_MGR,
    libc::IPV6_HOPOPTS,
    libc::IPV6_RTHDRDSTOPTS,
    libc::IPV6_RTHDR,
    libc::IPV6_DSTOPTS,
];

/// A call is stopped if all the tests of one of its rows hold.
const STOPPED: &[(i64, &[Test])] = &[
    (libc::SYS_recvfrom, &[Test(low(4), !0, false, &[0])]),
    (libc::SYS_recvfrom, &[Test(high(4), !0, false, &[0])]),
    (libc::SYS_recvmsg, &[]),
    (libc::SYS_recvmmsg, &[]),
    (libc::SYS_getpeername, &[]),
    (libc::SYS_accept, &[]),
    (libc::SYS_accept4, &[]),
    (libc::SYS_socket, &[INTERNET, Test(low(1), 0xf, false, KINDS)]),
    (libc::SYS_socket, &[INTERNET, Test(low(2), !0, false, PROTOCOLS)]),
    (libc::SYS_setsockopt, &[is(1, &[libc::SOL_IP]), is(2, IPV4_ROUTES)]),
    (libc::SYS_setsockopt, &[is(1, &[libc::SOL_IPV6]), is(2, IPV6_ROUTES)]),
    (libc::SYS_ptrace, &[is(0, &[libc::PTRACE_TRACEME as i32])]),
];

/// How a caller lends us a descriptor.
const LOAN: (i64, &[Test]) = (libc::SYS_sendmsg, &[is(2, &[HARMLESS])]);

/// The start of the filter. Whatever it doesn't stop goes on to the rest.
pub(crate) fn filter() -> Vec<sock_filter> {
    let mut rows = Vec::new();
    let passed = loans::are_needed().then_some((&LOAN, libc::SECCOMP_RET_ALLOW));
    let stopped = STOPPED.iter().map(|row| (row, libc::SECCOMP_RET_USER_NOTIF));
    for ((number, tests), verdict) in stopped.chain(passed) {
        let mut row = vec![statement(BPF_RET, verdict)];
        for &Test(half, mask, is_wanted, values) in tests.iter().rev() {
            let compare = |(index, &value): (usize, &i32)| {
                let left = values.len() - 1 - index;
                match is_wanted {
                    true => {
                        jump(BPF_JEQ, value as u32, left, if left == 0 { row.len() } else { 0 })
                    }
                    false => jump(BPF_JEQ, value as u32, left + row.len(), 0),
                }
            };
            let comparisons = Vec::from_iter(values.iter().enumerate().map(compare));
            row = [&[half, statement(BPF_ALU | BPF_AND, mask)][..], &comparisons, &row].concat();
        }
        rows.extend([load(NUMBER), jump(BPF_JEQ, *number as u32, 0, row.len())]);
        rows.extend(row);
    }
    [vec![load(ABI), jump(BPF_JEQ, NATIVE_ABI, 0, rows.len())], rows].concat()
}

/// `None` if the call is answered as it is with root.
pub(super) fn answer(call: &Call, tree: &Tree, number: i64) -> Option<Result<Reply>> {
    if number != libc::SYS_prctl && is_closed_to_us(call) {
        let is_opened = tree.orders.give(Order::Inject(call.tid, Injected::MakeDumpable));
        return Some(Err(if is_opened { RESTART } else { Errno::ACCESS }));
    }
    Some(match number {
        libc::SYS_recvfrom => receive::recvfrom(call),
        libc::SYS_recvmsg => receive::recvmsg(call),
        libc::SYS_recvmmsg => receive::recvmmsg(call),
        libc::SYS_getpeername => receive::getpeername(call),
        libc::SYS_accept => accept::accept(call, 0),
        libc::SYS_accept4 => accept::accept(call, call.int(3)),
        libc::SYS_socket if INTERNET.3.contains(&call.int(0)) && !is_raw(call.int(1) & 0xf) => {
            let text = format!("socket of family {} and type {}", call.int(0), call.int(1) & 0xf);
            // Programs that try MPTCP or SCTP fall back on this error.
            Err(call.refuse_system(&text, Builtin::Protocol, Errno::PROTONOSUPPORT))
        }
        // With no value, it takes the option away.
        libc::SYS_setsockopt if call.int(4) == 0 => Ok(Reply::Resume),
        libc::SYS_setsockopt => Err(call.refuse_route()),
        libc::SYS_ptrace if call.unsigned(0) == libc::PTRACE_TRACEME => {
            let is_let_go =
                tree.traced(call.tid).is_some() && tree.orders.give(Order::Release(call.tid));
            if is_let_go { Err(RESTART) } else { Ok(Reply::Resume) }
        }
        libc::SYS_ptrace => {
            if let Ok(tid) = call.our_id(call.unsigned(1))
                && !call.run.tags.is_hidden(tid)
            {
                tree.hand_over(tid);
            }
            return None;
        }
        _ => return None,
    })
}

/// In a container root may lack `CAP_SYS_PTRACE`, and a process that has changed its ids is then
/// closed to us. The kernel shows that by giving root its files in /proc.
fn is_closed_to_us(call: &Call) -> bool {
    let is_roots = |ids: [u32; 2]| ids == [0, 0];
    call.run.identity.has_varied()
        && !call.rights.has(CapabilitySet::SYS_PTRACE)
        && call.credentials.is_uniform()
        && !is_roots([call.credentials.uids[0], call.credentials.gids[0]])
        && rustix::fs::stat(format!("/proc/{}/status", call.tid))
            .is_ok_and(|it| is_roots([it.st_uid, it.st_gid]))
}

fn is_raw(kind: i32) -> bool {
    kind == libc::SOCK_RAW || kind as u32 == super::numbers::SOCK_PACKET
}
