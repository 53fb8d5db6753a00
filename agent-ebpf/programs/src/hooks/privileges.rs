//! What a run can't do to the machine, even as root.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use cerco_core::Builtin;
use cerco_core::kernel::{Attempt, Run, Syscall, flag};

use super::{hook, in_run};
use crate::errno::EPERM;
use crate::memory::{Pointer, hook_arguments, offset};
use crate::ring::refuse;
use crate::task;

const DAC_READ_SEARCH: u32 = 2;
const NET_ADMIN: u32 = 12;
const SYS_ADMIN: u32 = 21;

/// Asking for one of these means an attempt to use it: immutable files, modules, raw I/O, process
/// accounting, reboot, the clock, audit control and the administration of security modules.
const NEVER: u64 =
    1 << 9 | 1 << 16 | 1 << 17 | 1 << 20 | 1 << 22 | 1 << 25 | 1 << 30 | 1 << 32 | 1 << 33;
/// The kernel often asks for these only to choose between two ways: the three above, raw
/// sockets, terminal hang-ups, `perf`, `bpf` and checkpoints. Root loses no file by the first, since
/// it can override permissions too.
const WITHHELD: u64 = 1 << DAC_READ_SEARCH
    | 1 << NET_ADMIN
    | 1 << SYS_ADMIN
    | 1 << 13
    | 1 << 26
    | 1 << 38
    | 1 << 39
    | 1 << 40;

/// Withholds the capabilities that reach past the run. Those held in a user namespace don't.
#[lsm]
pub fn capable(context: LsmContext) -> i32 {
    let capability: u32 = context.arg(2);
    if (NEVER | WITHHELD) >> (capability & 63) & 1 == 0 {
        return 0;
    }
    in_run(|run| {
        let [credentials, namespace, _, options] = hook_arguments(context.as_ptr());
        judge_capability(run, credentials, namespace, capability, options.0)
    })
}

#[inline(always)]
fn judge_capability(
    run: &mut Run,
    credentials: Pointer,
    namespace: Pointer,
    capability: u32,
    options: u64,
) -> u32 {
    const UNAUDITED: u64 = 2;
    let task = task::current();
    let overlay_at_work =
        task::has_borrowed_credentials() && credentials == task.follow(offset!(task_cred));
    if overlay_at_work && matches!(capability, SYS_ADMIN | DAC_READ_SEARCH) {
        return 0;
    }
    let call = task::syscall();
    let namespaces = task.follow(offset!(task_namespaces));
    let own_mounts = run.flags & flag::OWN_MOUNTS != 0;
    let builtin = match (capability, call) {
        (DAC_READ_SEARCH, Syscall::OpenByHandle) => Builtin::FileHandle,
        _ if namespace.u32(offset!(user_namespace_level)) != 0 => return 0,
        (SYS_ADMIN, Syscall::Unshare) => return 0,
        (SYS_ADMIN, Syscall::Mount) if own_mounts => return 0,
        (SYS_ADMIN, Syscall::Mount) => Builtin::Mount,
        // A sandbox brings up its own loopback. `netlink_send` keeps it to its own namespace.
        (NET_ADMIN, Syscall::Send) if namespaces.u64(offset!(namespaces_net)) != run.host_net => {
            return 0;
        }
        (NET_ADMIN, Syscall::Send | Syscall::Ioctl) | (SYS_ADMIN, Syscall::Administer) => {
            Builtin::Kernel
        }
        _ if NEVER >> (capability & 63) & 1 != 0 && options & UNAUDITED == 0 => Builtin::Kernel,
        _ => return EPERM,
    };
    refuse(run, builtin, Attempt::Capability, capability, task::syscall_number())
}

hook! {
    fn netlink_send(run, sock) {
        let own = task::current().follow(offset!(task_namespaces)).u64(offset!(namespaces_net));
        if own == run.host_net || sock.u64(offset!(sock_net)) != run.host_net {
            return 0;
        }
        refuse(run, Builtin::Kernel, Attempt::Netlink, 0, 0)
    }
}

hook! {
    fn bpf(run, command) {
        refuse(run, Builtin::Kernel, Attempt::Bpf, command.0 as u32, 0)
    }
}

hook! {
    /// Borrowed credentials are how the hooks know overlayfs, so a ring can't lend them at will.
    fn uring_override_creds(run, _) {
        refuse(run, Builtin::Kernel, Attempt::Personality, 0, 0)
    }
}

hook! {
    /// The cgroup programs see only the Internet families.
    fn socket_create(run, family, kind, _, for_kernel) {
        const UNIX: u32 = 1;
        const INET: u32 = 2;
        const INET6: u32 = 10;
        const NETLINK: u32 = 16;
        const PACKET: u32 = 17;
        const ALG: u32 = 38;
        const XDP: u32 = 44;
        const SOCK_RAW: u32 = 3;
        const SOCK_PACKET: u32 = 10;
        let (family, kind) = (family.0 as u32, kind.0 as u32);
        let builtin = match (family, kind) {
            _ if for_kernel.0 as u32 != 0 => return 0,
            (INET | INET6, SOCK_RAW | SOCK_PACKET) | (PACKET | XDP, _) => Builtin::RawSocket,
            (UNIX | INET | INET6 | NETLINK | ALG, _) => return 0,
            _ => Builtin::Protocol,
        };
        refuse(run, builtin, Attempt::Socket, family, kind)
    }
}
