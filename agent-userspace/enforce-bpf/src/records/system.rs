//! Words for the refusals that have no path or address.

use cerco_core::kernel::{Attempt, Tail};

pub(super) fn describe(tail: &Tail) -> String {
    let [first, second] = tail.numbers;
    match Attempt::ALL.get(usize::from(tail.attempt)).unwrap_or(&Attempt::Unknown) {
        Attempt::Unknown => format!("an operation that met internal error {first}"),
        Attempt::Signal => format!("signal {second} to process {first}"),
        Attempt::Inspect => format!("trace or inspect process {first}"),
        Attempt::SetLimit => format!("set a limit of process {first}"),
        Attempt::SetOwner => "send a descriptor's signals to another process".to_owned(),
        Attempt::Capability => format!("{} in system call {second}", capability(first)),
        Attempt::Bpf => format!("bpf command {first}"),
        Attempt::Socket => format!("socket of family {first} and type {second}"),
        Attempt::Ioctl => format!("ioctl {first:#x}"),
        Attempt::Mount => {
            let name = String::from_utf8_lossy(bytemuck::bytes_of(&tail.numbers));
            format!("mount {}", name.trim_end_matches('\0'))
        }
        Attempt::Remount => "remount or force off a filesystem of the host".to_owned(),
        Attempt::CloneIntoCgroup => "start a process in another cgroup".to_owned(),
        Attempt::Netlink => "netlink message to the host's network".to_owned(),
        Attempt::Personality => "io_uring request with other credentials".to_owned(),
        Attempt::Route => "packet with IP options".to_owned(),
        Attempt::Privileged => "run as root or set-id".to_owned(),
    }
}

fn capability(number: u32) -> String {
    let name = match number {
        2 => "DAC_READ_SEARCH",
        12 => "NET_ADMIN",
        16 => "SYS_MODULE",
        17 => "SYS_RAWIO",
        21 => "SYS_ADMIN",
        22 => "SYS_BOOT",
        25 => "SYS_TIME",
        _ => return format!("capability {number}"),
    };
    format!("CAP_{name}")
}
