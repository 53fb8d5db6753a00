//! Assembles the seccomp filter from the list of mediated calls.

use libc::{BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET, BPF_RET, sock_filter};

use crate::calls::numbers::{NATIVE_ABI, NEW_NAMESPACES, NEWEST_KNOWN, SOCK_PACKET, X32};
use crate::calls::{MEDIATED, When};
use crate::instructions::{ABI, NUMBER, high, jump, load, low, statement};

const ALLOW: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_ALLOW);
const NOTIFY: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF);
const UNKNOWN: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);

/// What varies between filters.
#[derive(Clone, Copy)]
pub(crate) struct Variant {
    /// Whether the run is able to change its credentials.
    pub(crate) privileged: bool,
    /// If Landlock confines signals: a pid from just before the run's first.
    pub(crate) first_pid: Option<u32>,
}

pub(crate) fn assemble(variant: Variant) -> Vec<sock_filter> {
    let mut program = vec![
        load(ABI),
        jump(BPF_JEQ, NATIVE_ABI, 1, 0),
        NOTIFY,
        load(NUMBER),
        jump(BPF_JGT, NEWEST_KNOWN, 0, 3),
        jump(BPF_JGE, X32, 0, 1),
        NOTIFY,
        UNKNOWN,
    ];
    for call in MEDIATED {
        let test = test(call.when, variant);
        program.push(jump(BPF_JEQ, call.number as u32, 0, test.len()));
        program.extend(test);
    }
    program.push(ALLOW);
    program
}

/// Instructions that return the verdict for one call.
fn test(when: When, variant: Variant) -> Vec<sock_filter> {
    match when {
        When::Always => vec![NOTIFY],
        When::Privileged => vec![if variant.privileged { NOTIFY } else { ALLOW }],
        When::Lacks(index, bits) => vec![low(index), jump(BPF_JSET, bits, 1, 0), NOTIFY, ALLOW],
        When::Has(index, bits) => vec![low(index), jump(BPF_JSET, bits, 0, 1), NOTIFY, ALLOW],
        When::Pointer(index) => vec![
            low(index),
            jump(BPF_JEQ, 0, 0, 2),
            high(index),
            jump(BPF_JEQ, 0, 1, 0),
            NOTIFY,
            ALLOW,
        ],
        When::OneOf(index, values) => {
            [vec![low(index)], any_of(values), vec![ALLOW, NOTIFY]].concat()
        }
        When::OddSocket => {
            let plain = [libc::AF_UNIX, libc::AF_NETLINK, libc::AF_ALG].map(|family| family as u32);
            let internet = [libc::AF_INET, libc::AF_INET6].map(|family| family as u32);
            let raw = [libc::SOCK_RAW as u32, SOCK_PACKET];
            [
                vec![low(0)],
                any_of(&plain),
                vec![jump(BPF_JGE, 0, 1, 1), ALLOW],
                any_of(&internet),
                vec![NOTIFY, low(1), statement(BPF_ALU | BPF_AND, 0xf)],
                any_of(&raw),
                vec![ALLOW, NOTIFY],
            ]
            .concat()
        }
        When::Outsider => match variant.first_pid {
            None => vec![NOTIFY],
            Some(first) => vec![
                low(0),
                jump(BPF_JEQ, 0, 2, 0),
                jump(BPF_JGT, first, 0, 2),
                jump(BPF_JGE, first.wrapping_neg(), 1, 0),
                ALLOW,
                NOTIFY,
            ],
        },
        When::ForeignLimit => vec![
            low(0),
            jump(BPF_JEQ, 0, 0, 2),
            low(1),
            jump(BPF_JEQ, libc::RLIMIT_LOCKS, 0, 1),
            NOTIFY,
            ALLOW,
        ],
        When::UnusualClone => {
            let threads = libc::CLONE_THREAD as u32;
            vec![
                low(0),
                jump(BPF_JSET, NEW_NAMESPACES, 2, 0),
                jump(BPF_JSET, threads, 2, 0),
                jump(BPF_JSET, libc::CLONE_FILES as u32, 0, 1),
                NOTIFY,
                ALLOW,
            ]
        }
    }
}

/// Skips the instruction that follows if the accumulator is one of `values`.
fn any_of(values: &[u32]) -> Vec<sock_filter> {
    let distances = (1..=values.len()).rev();
    values.iter().zip(distances).map(|(&value, skip)| jump(BPF_JEQ, value, skip, 0)).collect()
}
